"""The two papers' experiments on PASCAL-5i.

Each run and each score is kept in `--runs`. So the same command again goes on where it stopped,
and several processes may share the work by `--folds` and `--only`.
"""

import argparse
import json
import math
import statistics
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from paper_runs import FINE_TUNING, POOLED, RUNS, SHIPPED, SHORT, TABLES, Run

import pgma
from pgma.data import LabelledSet, coco20i, pascal5i, read_labelled, splits
from pgma.data.labelled import class_identity
from pgma.models.weights import learnt_weights
from pgma.storage.models import model_header, write_model

# Smaller objects fall between the 12 x 12 cells of the text prior, and teach timid masks.
LEAST_COCO_AREA = 0.03
# In place of a fold's number: every second class, scored on VOC train images that training lacks.
HELD_OUT = "held-out"


class Experiments:
    def __init__(self, given: argparse.Namespace) -> None:
        self.given = given
        self._last: tuple[object, Any] = (None, None)
        self.cache = pgma.FeatureCache(given.cache, gigabytes=1.5)

    @cached_property
    def voc(self) -> list[LabelledSet]:
        return [pascal5i(self.given.voc, "train")]

    @cached_property
    def coco(self) -> list[LabelledSet]:
        if self.given.coco is None:
            return []
        train, val = (coco20i(self.given.coco, split) for split in ("train", "val"))
        return [replace(train + val, name="COCO").larger_than(LEAST_COCO_AREA)]

    @cached_property
    def fields(self) -> list[LabelledSet]:
        folders = sorted(self.given.fields.glob("*/")) if self.given.fields else []
        return [read_labelled(folder) for folder in folders]

    def scored(self, run: Run, fold: str) -> tuple[LabelledSet, list[str]]:
        """The labels that a run is scored on, and the classes that it must not train on."""
        given = self.given
        if fold == HELD_OUT:
            return self.voc[0].only(unseen := self.voc[0].classes[1::2]), list(unseen)
        every = pascal5i(given.voc, given.split, masks=given.masks)
        folded = every if "voc" in run.mix else coco20i(given.coco, "val")
        unseen = [name for name, own in folded.folds.items() if own == int(fold)]
        left_out = set(map(class_identity, unseen))
        return every.only(x for x in every.classes if class_identity(x) in left_out), unseen

    def model(self, name: str, fold: str) -> pgma.Model:
        """A run's model for a fold, or for "all" classes, which is trained now if need be."""
        run, out = RUNS[name], self.given.runs / name / fold
        if not (finished := out / "finished").exists():
            unseen = [] if fold == "all" else self.scored(run, fold)[1]
            sets, settings = self._training(run, unseen if fold == HELD_OUT else [])
            start = (
                self.model(run.start, fold) if run.start else pgma.build(run.recipe, **run.changes)
            )
            pgma.train(start, sets, out, unseen=unseen, workers=self.given.workers, **settings)
            finished.touch()
        return pgma.load(out)

    def _training(self, run: Run, withheld: list[str]) -> tuple[list[LabelledSet], dict[str, Any]]:
        sets, mix = [], []
        for source, weight in run.mix.items():
            own = getattr(self, source)
            sets, mix = [*sets, *own], mix + [weight / len(own) for _ in own]
        sets[0] = sets[0].where(lambda sample: sample.classes.isdisjoint(withheld))
        sets, _ = splits.hold_out(sets, 1 - run.images, 0, ())
        settings = {"mix": mix, **run.settings}
        if self.given.short:
            settings |= {**SHORT, **run.short, "steps": math.ceil(self.given.short * run.steps)}
            if self.given.pool:
                settings |= {**POOLED, "pool": 2 * settings["steps"], "cache": self.cache}
        return sets, settings

    def score(self, table: str, title: str, fold: str) -> float | None:
        """One cell's mIoU, which is measured now unless it is kept or not asked for."""
        given, (name, options) = self.given, TABLES[table][title]
        file = given.runs / "scores" / f"{table} {title} {fold} {given.split}.json"
        if not file.exists() and name in (given.only or RUNS):
            if self._last[0] != (name, fold):
                self._last = (name, fold), self.model(name, fold)
            data, common = self.scored(RUNS[name], fold)[0], {"fit": False, "cache": self.cache}
            pgma.evaluate(self._last[1], data, episodes=given.episodes, **common | options).save(
                file
            )
        return json.loads(file.read_text())["miou"] if file.exists() else None

    def ship(self, name: str) -> None:
        """Write a run's model for all classes, in half precision."""
        model = self.model(name, "all")
        model.recipe = replace(model.recipe, training={**model.recipe.training, **FINE_TUNING})
        weights = {key: each.half() for key, each in learnt_weights(model).items()}
        write_model(self.given.runs / f"{name}.safetensors", model_header(model), weights)

    def show(self, table: str) -> None:
        folds = self.given.folds
        cells = {(x, fold): self.score(table, x, fold) for fold in folds for x in TABLES[table]}
        print(f"\n| {table} |", *(f"{fold} |" for fold in folds), "mIoU |")
        print("|---" * (len(folds) + 2) + "|")
        for title in TABLES[table]:
            row = [cells[title, fold] for fold in folds]
            row.append(None if None in row else statistics.fmean(filter(None, row)))
            print(f"| {title} |", *("|" if x is None else f"{x:.1f} |" for x in row), flush=True)


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=[*TABLES, "ship"])
    parser.add_argument("voc", type=Path)
    parser.add_argument("--runs", type=Path, default="runs")
    parser.add_argument("--folds", nargs="+", default=[*"0123"], choices=[*"0123", HELD_OUT])
    parser.add_argument("--only", nargs="+", choices=RUNS, metavar="RUN", help="skip other runs")
    parser.add_argument("--split", default="val")
    parser.add_argument("--masks")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--coco", type=Path, help="train on this COCO's images too")
    parser.add_argument("--fields", type=Path, help="and on each set of labels in this folder")
    parser.add_argument(
        "--short", type=float, nargs="?", const=1, metavar="SHARE", help="of a short run's steps"
    )
    parser.add_argument("--pool", action="store_true", help="with --short: far faster on a CPU")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="keep features here")
    return parser


def main() -> None:
    experiments = Experiments(given := arguments().parse_args())
    for name in given.experiments:
        if name in TABLES:
            experiments.show(name)
        else:
            for run in given.only or SHIPPED:
                experiments.ship(run)


if __name__ == "__main__":
    main()
