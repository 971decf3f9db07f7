"""Make `large` from `base`, by fitting how far SAM's outlines count: train_large.py DATA --work DIR

DATA holds VOC2012/, coco/ and fields/. The same command resumes.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice, product
from pathlib import Path
from typing import NamedTuple

import torch
from sources import LEAST_AREA
from torch import Tensor

import pgma
from pgma.data import LabelledSet, coco20i, pascal5i, read_labelled
from pgma.data.labelled import Sample
from pgma.data.masks import VOID
from pgma.data.regions import shrink
from pgma.files import atomic_path
from pgma.maps import resize
from pgma.models import RECIPES
from pgma.predict.crops import CELLS
from pgma.predict.prompting import needed_zoom
from pgma.predict.redrawing import Readings, ask_sam, sam_vote

SOURCES = ("VOC", "COCO", "fields")
GROUP = 3
STEPS, BATCH, RATE, SHARPNESS = 150, 16, 0.1, 2.0


class Case(NamedTuple):
    """The decoder's logits for one episode, and its truth, on SAM's grid."""

    source: str
    logits: Tensor
    truth: Tensor
    known: Tensor
    readings: Readings


def groups(root: Path) -> Iterator[tuple[str, LabelledSet, str, list[Sample]]]:
    """Endless groups of a few images of one class, from each source in turn."""
    voc, rng = pascal5i(root / "VOC2012", "train"), random.Random(0)
    sets = [[voc], [coco20i(root / "coco", "train").larger_than(LEAST_AREA)]]
    sets.append([read_labelled(each) for each in sorted(root.glob("fields/*/"))])
    classes = [
        [(data, name) for data in own for name, held in data.by_class.items() if len(held) >= GROUP]
        for own in sets
    ]
    for own in classes:
        rng.shuffle(own)
    for source, own in cycle(zip(SOURCES, map(cycle, classes), strict=True)):
        data, name = next(own)
        yield source, data, name, rng.sample(data.by_class[name], GROUP)


def gather(model: pgma.Model, root: Path, work: Path, count: int) -> Iterator[list[Case]]:
    """Each group's cases, in which an image is the next one's example."""
    for index, (source, data, name, samples) in enumerate(islice(groups(root), count)):
        if not (file := work / f"group-{index}.pt").exists():
            cases, cache = [], pgma.FeatureCache()
            text = data.text(name) if source != "fields" and index % 2 else None
            for shown, query in zip([samples[-1], *samples[:-1]], samples, strict=True):
                target = pgma.Target(name, [pgma.Example.of_sample(shown, name)], text)
                if needed_zoom(model, target, model.tasks["fss"]) > 1:
                    continue
                segmenter = model.prompt(target, assume_present=True, fit=False, cache=cache)
                result = segmenter(query.image)
                logits = resize(result._logits[0], (CELLS, CELLS))
                if readings := ask_sam(model, result.picture, logits):
                    labels = query.mask_on(result.picture, name)
                    maps = (shrink(x, CELLS) for x in (labels == 1, labels != VOID))
                    cases.append(Case(source, logits, *maps, readings))
            with atomic_path(file) as scratch:
                torch.save(cases, scratch)
        with torch.serialization.safe_globals([Case, Readings, slice]):
            yield torch.load(file)


def iou(case: Case, weights: Tensor | None, sharpness: float = 1e4) -> Tensor:
    logits = case.logits.clone()
    if weights is not None:
        logits[case.readings.window] += sam_vote(case.readings, weights)
    found = (sharpness * logits).sigmoid()
    both = (found * case.truth).sum()
    return both / ((found * case.known + case.truth).sum() - both)


def fit(cases: Sequence[Case]) -> Tensor:
    weights, rng = torch.tensor(RECIPES["large"].redrawing, requires_grad=True), random.Random(0)
    optimizer = torch.optim.Adam([weights], RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        for case in rng.choices(cases, k=BATCH):
            (-iou(case, weights, SHARPNESS)).backward()
        optimizer.step()
        schedule.step()
    return weights.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--groups", type=int, default=42, help=f"of {GROUP} episodes")
    given = parser.parse_args()
    model = pgma.load("base")
    found = list(gather(model, given.data, given.work, given.groups))

    first, second = (
        list(chain(*each)) for each in (found[: len(found) // 2], found[len(found) // 2 :])
    )
    scored = [*product(first, [fit(second)]), *product(second, [fit(first)])]
    for source in SOURCES:
        rows = [[iou(x, None), iou(x, weights)] for x, weights in scored if x.source == source]
        before, after = 100 * torch.tensor(rows).mean(dim=0)
        print(f"{source}: {len(rows)} held-out episodes go from {before:.1f} to {after:.1f}")

    weights = [round(each, 3) for each in fit(first + second).tolist()]
    model.recipe = replace(model.recipe, name="large", redrawing=weights)
    model.save(given.work / "large.safetensors")


if __name__ == "__main__":
    main()
