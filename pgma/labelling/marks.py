"""A user's strokes, clicks and boxes over a result, and the labels that they make at full size."""

import math
from collections.abc import Sequence
from compression import zstd
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pgma.data.corrections import stored_labels
from pgma.data.label_maps import Boxes, LabelMap, renumber
from pgma.data.object_maps import Ids, carried_over
from pgma.data.records import Record, Records, pack_labels, unpack_labels
from pgma.data.regions import boxes_around
from pgma.errors import PgmaError

type Labels = NDArray[np.uint8]

_FRACTION_BITS = 4
_WIDEST_STROKE = 32_767  # OpenCV's limit.
_FARTHEST_POINT = 2**20


@dataclass(frozen=True)
class Stroke:
    """A round brush's path, in pixels. With no `target` it erases."""

    target: str | None
    width: float
    points: list[tuple[float, float]]

    def draw(self, labels: Labels, value: int) -> None:
        points = np.array(self.points + self.points[-1:], float)
        if not (0 < self.width <= _WIDEST_STROKE and points.size and np.isfinite(points).all()):
            raise PgmaError("A stroke has no width or no place: undo it.")
        # OpenCV puts a pixel's centre, and not its corner, at whole numbers.
        centred = points.clip(-_FARTHEST_POINT, _FARTHEST_POINT) - 0.5
        path = (centred * 2**_FRACTION_BITS).round().astype(np.int32)
        cv2.polylines(labels, [path], False, value, math.ceil(self.width), shift=_FRACTION_BITS)


@dataclass(frozen=True)
class Outline:
    """What some clicks marked, which is then as good as a stroke. With no `target` it erases."""

    target: str | None
    rings: list[list[tuple[int, int]]]
    points: list[tuple[float, float]]
    background_points: list[tuple[float, float]]

    def draw(self, labels: Labels | Ids, value: int) -> None:
        rings = (np.clip(ring, -1, _FARTHEST_POINT).astype(np.int32) for ring in self.rings if ring)
        cv2.fillPoly(labels, list(rings), value)


def rings_of(mask: NDArray[np.bool_]) -> list[Any]:
    """The rings that `Outline` draws back as just this mask."""
    rings, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [each[:, 0].tolist() for each in rings]


@dataclass(frozen=True)
class Box:
    """`corners` are (x0, y0, x1, y1) in pixels."""

    target: str
    corners: tuple[int, int, int, int]

    def within(self, labels: Labels) -> Labels:
        x0, y0, x1, y1 = (max(each, 0) for each in self.corners)
        return labels[y0:y1, x0:x1]


@dataclass(frozen=True)
class Marks:
    """Strokes and boxes over `start`, the packed labels that the user saw, numbered by `names`.

    They carry their start, since the result may be replaced while the user is at work on it.
    `objects` are its packed ids, if it has any, and `told_apart` says that those are the user's.
    """

    size: tuple[int, int]
    start: str = ""
    names: list[str] = field(default_factory=list)
    cleared: bool = False
    strokes: list[Stroke | Outline] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    objects: str = ""
    told_apart: bool = False

    @staticmethod
    def of(record: Record, records: Records) -> Marks:
        """A result, ready to edit. The boxes that were filled to make it are boxes again."""
        if (labels := stored_labels(records, record)) is None:
            return Marks(record.size)
        listed = (
            Box(name, (math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)))
            for name, (each, _) in record.facts.get("boxes", {}).items()
            for x0, y0, x1, y1 in each
        )
        alone = {name for name, (_, only) in record.facts.get("boxes", {}).items() if only}
        boxes = [box for box in listed if box.target in alone or box.within(labels).all()]
        labels = labels.copy()
        for box in boxes:
            inside = box.within(labels)
            inside[inside == record.names.index(box.target) + 1] = 0
        marks = Marks(record.size, pack_labels(labels), list(record.names), boxes=boxes)
        own = record.corrected and not record.facts.get("painted")
        return replace(marks, objects=record.objects, told_apart=own and bool(record.objects))

    @property
    def drawn(self) -> set[str]:
        """The targets that have a stroke or a box."""
        return {x.target for x in self.strokes if x.target} | {x.target for x in self.boxes}

    def _unpack(self, packed: str, dtype: type) -> NDArray[Any]:
        if not packed:
            return np.zeros(self.size[::-1], dtype)
        try:
            return unpack_labels(packed, self.size, dtype)
        except ValueError, zstd.ZstdError:
            raise PgmaError("These marks are damaged: discard them.") from None

    def starting_labels(self, targets: Sequence[str]) -> Labels:
        return renumber(self._unpack(self.start, np.uint8), self.names, targets)

    def starting_objects(self) -> Ids:
        return self._unpack(self.objects, np.int32)

    def label_map(self, targets: Sequence[str], objects: bool = False) -> LabelMap:
        """With `objects`, each clicked outline is one."""
        if unknown := self.drawn - set(targets):
            raise PgmaError(f"{min(unknown)!r} is no longer a target: add it, or undo its marks.")
        labels = self.starting_labels(targets)
        if self.cleared:
            labels[:] = 0
        for stroke in self.strokes:
            stroke.draw(labels, targets.index(stroke.target) + 1 if stroke.target else 0)
        boxes = self._fill_boxes(labels, targets)
        return LabelMap(
            labels, tuple(targets), boxes, objects=self._split(labels) if objects else None
        )

    def _split(self, labels: Labels) -> Ids | None:
        """The objects, if the user has had a say in them."""
        clicked = [each for each in self.strokes if isinstance(each, Outline) and each.target]
        if not clicked and (self.cleared or not self.told_apart):
            return None
        ids = self.starting_objects() * (not self.cleared)
        for number, outline in enumerate(clicked, start=int(ids.max()) + 1):
            outline.draw(ids, number)
        return carried_over(ids, labels)

    def _fill_boxes(self, labels: Labels, targets: Sequence[str]) -> dict[str, Boxes]:
        """Fill the boxes, and list them with a box round each painted region of their targets."""
        if not (boxes := [box for box in self.boxes if box.within(labels).size]):
            return {}
        found: dict[str, Boxes] = {}
        for name in dict.fromkeys(box.target for box in boxes):
            painted = labels == targets.index(name) + 1
            own = [box for box in boxes if box.target == name]
            for box in own:
                box.within(painted.view(np.uint8))[:] = 0
            others = boxes_around(painted)
            found[name] = ([*(box.corners for box in own), *others], not others)
        # Where classes overlap, the smaller keeps the pixels.
        areas = np.bincount(labels.ravel(), minlength=256)
        for box in sorted(boxes, key=lambda each: each.within(labels).size, reverse=True):
            inside, value = box.within(labels), targets.index(box.target) + 1
            inside[(inside == 0) | (areas >= inside.size)[inside]] = value
            areas[value] += inside.size
        return found
