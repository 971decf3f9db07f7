"""The PGMA-Net paper's experiments on PASCAL-5i."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from inputs import example, get_model, photos
from measuring import seconds
from torch.utils.flop_counter import FlopCounterMode

import pgma
from pgma.data import LabelledSet, coco20i, pascal5i
from pgma.data.labelled import class_identity
from pgma.tasks import Task

TEXT, VISUAL = ["text"], ["text", "prototype"]


def _row(priors: list[str], *orders: str) -> Task:
    on_support = ["mask", "support_text"] if "prototype" in priors else []
    pairs: list[Any] = [*priors]
    for order in orders:
        pairs += [(prior, f"{order}self") for prior in priors]
        pairs += [(prior, f"{order}cross") for prior in on_support]
    return Task("row", pairs, examples="mask" if on_support else "none")


ORDERS = {"": [], ", A": [""], ", A'": ["high_order_"], ", A and A'": ["", "high_order_"]}
SCORED: dict[str, dict[str, dict[str, Any]]] = {
    "tasks": {
        "1 shot": {},
        "5 shots": {"shots": 5},
        "name alone": {"task": "zss"},
        "box": {"task": "bbox"},
        "co-segmentation": {"task": "coseg"},
    },
    "robustness": {f"masks grown by {n} px": {"grow_masks": n} for n in (-20, -10, -5, 5, 10, 20)}
    | {f"noise of {n}": {"noise": n} for n in (10, 25, 50)},
    "table6": {
        title + suffix: {"task": _row(priors, *orders)}
        for title, priors in (("query", TEXT), ("query and support", VISUAL))
        for suffix, orders in ORDERS.items()
    },
}
# Each is (recipe, changes to it, training settings, task scored).
TRAINED: dict[str, dict[str, tuple[str, dict[str, Any], dict[str, Any], str]]] = {
    "train": {"1 shot": ("pgma-rn50", {}, {}, "fss")},
    "zss": {"retrained for names": ("pgma-rn50", {}, {"tasks": {"zss": 1}}, "zss")},
    "cross-domain": {"COCO to PASCAL": ("pgma-rn50", {}, {}, "fss")},
    "table7": {
        "as published": ("pgma-rn50", {}, {}, "fss"),
        "no channel drop": ("pgma-rn50", {}, {"tasks": {"fss": 1}}, "fss"),
        "no hierarchy": ("pgma-rn50", {"layers": ["stage3.6", "stage4.3"]}, {}, "fss"),
        "no dice": ("pgma-rn50", {}, {"dice": 0, "cross_entropy": 1}, "fss"),
        "no cross-entropy": ("pgma-rn50", {}, {"dice": 1, "cross_entropy": 0}, "fss"),
        "no high order": ("pgma-rn50-lite", {}, {}, "fss"),
    },
}
# What makes the most of a few minutes on a CPU.
SHORT = {"optimizer": "muon", "learning_rate": 2e-3, "schedule": "cosine", "hold_out": 0}
POOL_A_STEP = 2
MIX = [3, 1, 1]
# Smaller objects fall between the 12 x 12 cells of the text prior, and teach timid masks.
LEAST_COCO_AREA = 0.03


def table4() -> None:
    print("| Model | Learnable (M) | Multiply-adds (G) | Episodes a second |\n|---|---|---|---|")
    for name in ("pgma-rn50", "pgma-rn50-lite"):
        model, stream = get_model(name, None, "auto"), photos()

        def episode(model: pgma.Model = model, stream: Any = stream) -> object:
            return model.prompt(pgma.Target("dog", [example(next(stream))]))(next(stream)).labels

        taken = seconds(episode, 4)
        # The counter does not know the packed operators of bf16.
        model.place(model.device, "fp32")
        episode()
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            episode()
        size = sum(each.numel() for each in model.parameters()) / 1e6
        print(
            f"| `{name}` | {size:.2f} | {counter.get_total_flops() / 2e9:.1f} | {1 / taken:.1f} |"
        )


def training_sets(voc: Path, coco: Path | None) -> list[LabelledSet]:
    splits = ("train", "val") if coco else ()
    more = [coco20i(coco, split).larger_than(LEAST_COCO_AREA) for split in splits]
    return [pascal5i(voc, "train"), *more]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=[*TRAINED, *SCORED, "table4"])
    parser.add_argument("voc", type=Path, nargs="?")
    parser.add_argument("--runs", type=Path, default="runs", help="holds fold0, fold1 and so on")
    parser.add_argument("--folds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--split", default="val")
    parser.add_argument("--masks")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--coco", type=Path, help="train on this COCO's images too")
    parser.add_argument("--short", type=int, metavar="STEPS", help="not the paper's schedule")
    parser.add_argument("--cache", type=Path, help="keep features here")
    given = parser.parse_args()
    if given.experiment == "table4":
        return table4()
    if given.voc is None:
        parser.error("this experiment needs the VOC2012 folder")

    crossing = given.experiment == "cross-domain"
    if crossing and given.coco is None:
        parser.error("this experiment needs --coco")

    cache = pgma.FeatureCache(given.cache)
    every = pascal5i(given.voc, given.split, masks=given.masks)
    folded = coco20i(given.coco, "val") if crossing else every
    unseen = {fold: [x for x in folded.classes if folded.folds[x] == fold] for fold in given.folds}
    fold_of = {class_identity(name): fold for fold, names in unseen.items() for name in names}
    folds = {x: fold_of[class_identity(x)] for x in every.classes if class_identity(x) in fold_of}
    scored = replace(every.only(folds), folds=folds)

    def show(title: str, models: dict[int, pgma.Model], **options: Any) -> None:
        report = pgma.evaluate(models, scored, episodes=given.episodes, cache=cache, **options)
        figures = [each["miou"] for each in report.folds.values()] + [report.miou, report.fb_iou]
        print(f"| {title} |", *(f"{each:.1f} |" for each in figures), flush=True)

    columns = [*(f"Fold {fold}" for fold in unseen), "mIoU", "FB-IoU"]
    print("| |", *(f"{each} |" for each in columns), "\n" + "|---" * (len(columns) + 1) + "|")
    if given.experiment in SCORED:
        models = {fold: pgma.load(given.runs / f"fold{fold}") for fold in unseen}
        for title, options in SCORED[given.experiment].items():
            show(title, models, **options)
        return None

    sets = training_sets(given.voc, given.coco)
    first = 1 if crossing else 0
    sets, mix = sets[first:], MIX[first : len(sets)]
    common: dict[str, Any] = {"mix": mix}
    if given.short:
        common |= SHORT | {"steps": given.short, "pool": POOL_A_STEP * given.short, "cache": cache}
    for title, (recipe, changes, settings, task) in TRAINED[given.experiment].items():
        suffix = "" if given.experiment == "train" else "-" + title.replace(" ", "-")
        models = {}
        for fold, classes in unseen.items():
            model, out = pgma.build(recipe, **changes), given.runs / f"fold{fold}{suffix}"
            models[fold] = pgma.train(model, sets, out, unseen=classes, **common | settings)
        show(title, models, task=task)
    return None


if __name__ == "__main__":
    main()
