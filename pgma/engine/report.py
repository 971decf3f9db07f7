"""Scores, with the protocol that gave them."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgma.data.masks import VOID
from pgma.files import atomic_path

FALSE_ALARM_AREA = 0.005
RESAMPLES = 1000


class Outcome(NamedTuple):
    """One class on one query, in pixels that are not void."""

    name: str
    query: str
    supports: tuple[str, ...]
    overlap: int
    predicted: int
    actual: int
    pixels: int
    has_void: bool

    @classmethod
    def measure(
        cls,
        name: str,
        query: str,
        supports: tuple[str, ...],
        found: NDArray[np.bool_],
        truth: NDArray[np.uint8],
    ) -> Outcome:
        valid, actual = truth != VOID, truth == 1
        counts = [int(np.count_nonzero(x)) for x in (found & actual, found & valid, actual, valid)]
        return cls(name, query, supports, *counts, has_void=counts[-1] < truth.size)  # type: ignore[arg-type, misc]

    @property
    def union(self) -> int:
        return self.predicted + self.actual - self.overlap


def _iou(outcomes: Sequence[Outcome]) -> float:
    return 100 * sum(x.overlap for x in outcomes) / max(sum(x.union for x in outcomes), 1)


def _fb_iou(outcomes: Sequence[Outcome]) -> float:
    both_out = sum(x.pixels - x.union for x in outcomes)
    either_out = sum(x.pixels - x.overlap for x in outcomes)
    return (_iou(outcomes) + 100 * both_out / max(either_out, 1)) / 2


@dataclass(frozen=True)
class Report:
    """Scores in percent. A class's IoU sums over its episodes; mIoU is the mean over classes."""

    outcomes: Sequence[Outcome]
    class_folds: Mapping[str, int]
    protocol: Mapping[str, Any]

    @cached_property
    def _by_class(self) -> dict[str, list[Outcome]]:
        grouped = defaultdict(list)
        for outcome in self.outcomes:
            grouped[outcome.name].append(outcome)
        return dict(grouped)

    @property
    def classes(self) -> dict[str, float]:
        """Each class's IoU."""
        return {name: _iou(outcomes) for name, outcomes in self._by_class.items()}

    @property
    def miou(self) -> float:
        return float(np.mean(list(self.classes.values())))

    @property
    def folds(self) -> dict[int, dict[str, float]]:
        """Each fold's mIoU and FB-IoU."""
        members = defaultdict(list)
        for name in self._by_class.keys() & self.class_folds.keys():
            members[self.class_folds[name]].append(self._by_class[name])
        return {
            fold: {
                "miou": float(np.mean(sorted(map(_iou, classes)))),
                "fb_iou": _fb_iou([outcome for each in classes for outcome in each]),
            }
            for fold, classes in sorted(members.items())
        }

    @property
    def fb_iou(self) -> float:
        """The mean of the foreground's and the background's IoU, averaged over folds."""
        folds = [fold["fb_iou"] for fold in self.folds.values()]
        return float(np.mean(folds)) if folds else _fb_iou(self.outcomes)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """A 95% bootstrap interval for mIoU, from resampling each class's episodes."""
        rng, each = np.random.default_rng(0), []
        for outcomes in self._by_class.values():
            counts = np.array([(x.overlap, x.union) for x in outcomes], float)
            sums = rng.multinomial(len(counts), [1 / len(counts)] * len(counts), RESAMPLES) @ counts
            each.append(100 * sums[:, 0] / sums[:, 1].clip(1))
        low, high = np.percentile(np.mean(each, axis=0), [2.5, 97.5])
        return float(low), float(high)

    @property
    def false_alarms(self) -> float | None:
        """The share of queries without the target in which over 0.5% of pixels were marked."""
        marked = [x.predicted > FALSE_ALARM_AREA * x.pixels for x in self.outcomes if not x.actual]
        return 100 * float(np.mean(marked)) if marked else None

    @property
    def examples(self) -> dict[str, dict[str, float]]:
        """For each class, the IoU of the episodes that each image was an example in, best first."""
        ranked = {}
        for name, outcomes in self._by_class.items():
            uses = defaultdict(list)
            for outcome in outcomes:
                for support in outcome.supports:
                    uses[support].append(outcome)
            scores = {image: _iou(each) for image, each in uses.items()}
            ranked[name] = dict(sorted(scores.items(), key=lambda item: -item[1]))
        return ranked

    def to_data(self) -> dict[str, Any]:
        classes = {
            name: {
                "iou": _iou(outcomes),
                "fb_iou": _fb_iou(outcomes),
                "episodes": len(outcomes),
                "fold": self.class_folds.get(name),
            }
            for name, outcomes in self._by_class.items()
        }
        return {
            "miou": self.miou,
            "interval": self.interval,
            "fb_iou": self.fb_iou,
            "false_alarms": self.false_alarms,
            "folds": self.folds,
            "classes": classes,
            "protocol": dict(self.protocol),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the scores and the protocol as JSON."""
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(self.to_data(), indent=2) + "\n")

    def __str__(self) -> str:
        lines = [f"{key.replace('_', ' ')}: {_show(value)}" for key, value in self.protocol.items()]
        if self.false_alarms is not None:
            lines.append(f"false alarms: {self.false_alarms:.1f}% of queries without the target")
        if not any(outcome.actual for outcome in self.outcomes):
            return "\n".join(lines)
        width = max(len("fold 0"), *map(len, self._by_class))
        rows = [f"{'class':{width}}    IoU  FB-IoU  episodes"]
        for name, each in self._by_class.items():
            rows.append(f"{name:{width}}  {_iou(each):5.1f}  {_fb_iou(each):6.1f}  {len(each):8}")
        for fold, scores in self.folds.items():
            rows.append(f"{f'fold {fold}':{width}}  {scores['miou']:5.1f}  {scores['fb_iou']:6.1f}")
        low, high = self.interval
        total = (
            f"mIoU {self.miou:.1f} (95% interval {low:.1f} to {high:.1f}), FB-IoU {self.fb_iou:.1f}"
        )
        return "\n".join([*rows, "", *lines, "", total])


def _show(value: Any) -> str:
    if value is None:
        return "automatic"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return str(value)
