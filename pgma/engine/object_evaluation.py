"""Scoring objects: F1, COCO's mask AP, and the error of their count."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pgma import processes
from pgma.data.labelled import LabelledSet, Sample, class_identity
from pgma.data.masks import VOID
from pgma.data.object_maps import Ids, in_order
from pgma.data.sources import as_labelled
from pgma.engine.evaluation import _trained_classes
from pgma.errors import PgmaError
from pgma.files import atomic_path
from pgma.limits import MAX_EXAMPLES
from pgma.models import Model
from pgma.predict import Example, FeatureCache, Target
from pgma.predict.fit_choice import Fit
from pgma.progress import progress_bar
from pgma.registry import Spec
from pgma.tasks import Task

THRESHOLDS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
OVER_HALF = 0.5 + 1e-9
MEANS = ("f1", "ap", "ap50", "count_error")


class Matches(NamedTuple):
    """One class on one query. The arrays have an entry for each object that was found.

    `ious` are with the true object that each overlaps best. One is `excused` if that object is too
    small to count. `negligible` is its share on a crowd or on void, or 1 if it is itself too small.
    """

    scores: NDArray[Any]
    ious: NDArray[Any]
    excused: NDArray[np.bool_]
    negligible: NDArray[Any]
    actual: int

    @classmethod
    def of(
        cls, found: Ids, scores: Sequence[float], truth: Ids, mask: NDArray[np.uint8], least: int
    ) -> Matches:
        """`scores` are for the ids from 1 that `found` holds, and `mask` is the class's."""
        truth, valid = in_order(truth), mask != VOID
        held = np.flatnonzero(
            areas := np.bincount(found.ravel()) * (np.arange(found.max() + 1) > 0)
        )
        shape = (len(areas), truth.max() + 1)
        shared = sparse.coo_array((np.ones(valid.sum()), (found[valid], truth[valid])), shape)
        shared.sum_duplicates()
        rows, columns, true_areas = shared.row, shared.col, shared.sum(axis=0)
        unions = shared.sum(axis=1)[rows] + true_areas[columns] - shared.data
        ious = sparse.csr_array((shared.data / unions * (columns > 0), (rows, columns)), shape)[
            held
        ]
        unsaid = np.bincount(found[(mask > 0) & (truth == 0)], minlength=len(areas))
        return cls(
            np.asarray(scores)[held - 1],
            ious.max(axis=1).toarray(),
            true_areas[ious.argmax(axis=1)] <= least,
            np.where(areas <= least, 1, unsaid / areas.clip(min=1))[held],
            int((true_areas[1:] > least).sum()),
        )

    def judged(self, threshold: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which count at all, as in COCO; and for each of those, whether it is a hit."""
        hit = self.ious >= threshold
        counted = np.where(hit, ~self.excused, self.negligible < threshold)
        return counted, hit[counted]


def _average_precision(pooled: Matches, threshold: float) -> float:
    counted, hit = pooled.judged(threshold)
    hits = hit[np.argsort(-pooled.scores[counted], kind="stable")].cumsum()
    precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best_from_here[np.searchsorted(hits / pooled.actual, RECALLS)].mean())


def class_scores(queries: Sequence[Matches]) -> dict[str, float]:
    """F1 and AP pool the queries. The count's error is a mean over those that hold an object."""
    *arrays, actual = zip(*queries, strict=True)
    pooled = Matches(*map(np.concatenate, arrays), sum(actual))  # type: ignore[call-arg, arg-type]
    counts = [len(each.judged(OVER_HALF)[1]) for each in queries]
    hits = int(pooled.judged(OVER_HALF)[1].sum())
    precisions = [_average_precision(pooled, each) for each in THRESHOLDS]
    errors = [abs(count / true - 1) for count, true in zip(counts, actual, strict=True) if true]
    return {
        "f1": 2 * hits / (sum(counts) + pooled.actual),
        "ap": float(np.mean(precisions)),
        "ap50": precisions[0],
        "count_error": float(np.mean(errors)),
        "hits": hits,
        "found": sum(counts),
        "actual": pooled.actual,
    }


@dataclass(frozen=True)
class ObjectReport:
    """`classes` holds each class's scores, in [0, 1]. `means` are over the classes."""

    classes: dict[str, dict[str, float]]
    protocol: dict[str, Any]

    @cached_property
    def means(self) -> dict[str, float]:
        return {key: float(np.mean([x[key] for x in self.classes.values()])) for key in MEANS}

    def save(self, path: str | os.PathLike[str]) -> None:
        content = {"protocol": self.protocol, **self.means, "classes": self.classes}
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(content, indent=2, default=str))

    def __str__(self) -> str:
        def line(name: str, x: dict[str, float]) -> str:
            counts = f"  found {x['found']} of {x['actual']}" if "found" in x else ""
            return (
                f"{name:20} F1 {x['f1']:.3f}  mask AP {x['ap']:.3f}  AP50 {x['ap50']:.3f}  "
                f"count error {x['count_error']:.1%}{counts}"
            )

        rows = [*self.classes.items(), ("Mean", self.means)]
        facts = [f"{key.replace('_', ' ')}: {value}" for key, value in self.protocol.items()]
        return "\n".join([*(line(*row) for row in rows), "", *facts])


def evaluate_objects(
    model: Model,
    data: LabelledSet | str | os.PathLike[str],
    *,
    shots: int = 3,
    queries: int | None = None,
    task: Task | str = "fss",
    text: bool | str = True,
    objects: Spec | bool = True,
    ignore_area: int = 0,
    assume_present: bool = True,
    zoom: int | None = None,
    fit: Fit = "auto",
    cache: FeatureCache | None = None,
    progress: bool = True,
) -> ObjectReport:
    """Score the objects that a model finds, against labels that tell objects apart.

    A class's first `shots` images, by name, are its examples, and the next `queries` are scored:
    by default all the rest. Objects of at most `ignore_area` pixels count neither way. The other
    options are as for `evaluate` and `model.prompt`.
    """
    data, task = as_labelled(data, "val"), Task.of(task)
    if not 0 <= shots <= MAX_EXAMPLES or (queries is not None and queries < 1) or ignore_area < 0:
        raise PgmaError(
            f"Give 0 to {MAX_EXAMPLES} shots, at least one query, and no negative area."
        )
    shots, cache = 0 if task.examples == "none" else shots, cache or FeatureCache()

    def score(name: str, samples: list[Sample]) -> list[Matches]:
        asked = samples[shots:][:queries]
        if all(each.objects(name) is None for each in asked):
            return []
        examples = [Example.of_sample(each, name) for each in samples[:shots]]
        segmenter = model.prompt(
            Target(name, examples, data.text(name) if text is True else text or None),
            task=task, objects=objects, assume_present=assume_present,
            zoom=zoom, fit=fit, cache=cache, progress=False,
        )  # fmt: skip
        matches = []
        for sample in bar.track(asked, description=f"Scoring {name}"):
            if (truth := sample.objects_on(picture := sample.picture(), name)) is not None:
                result, mask = segmenter(picture), sample.mask_on(picture, name)
                assert result.objects is not None
                matches.append(
                    Matches.of(result.objects, result.object_scores, truth, mask, ignore_area)
                )
        return matches

    with progress_bar(progress and processes.join()[0] == 0) as bar:
        own = [
            (name, score(name, sorted(data.by_class[name], key=lambda x: (x.image.name, x.page))))
            for name in processes.own_share(list(data.classes))
        ]
    scored = {name: x for name, x in processes.gather(own) if any(each.actual for each in x)}
    if not scored:
        raise PgmaError(
            f"{data.name} has no object to score after each class's {shots} examples: give more "
            f"images, with id masks, an objects/ folder or a shape for each object."
        )
    protocol = {
        "model": model.name,
        "precision": str(model.compute_dtype).removeprefix("torch."),
        "data": data.name,
        "task": task.name,
        "examples": f"each class's first {shots} images",
        "queries": sum(map(len, scored.values())),
        "text": text,
        "objects": objects,
        "ignore_area": ignore_area,
        "assume_present": assume_present,
        "zoom": zoom,
        "fit": fit,
        "classes_trained_on": [x for x in scored if class_identity(x) in _trained_classes(model)],
        "classes_skipped": [name for name in data.classes if name not in scored],
    }
    return ObjectReport({x: class_scores(scored[x]) for x in data.classes if x in scored}, protocol)
