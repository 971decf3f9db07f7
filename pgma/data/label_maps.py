"""Reading one of an output folder's label files back into a label map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.drawing import PALETTE
from pgma.data.formats import coco, labelme, mask_files, yolo
from pgma.data.formats.shapes import Shape, ShapeSample, class_name, read_json, read_text
from pgma.data.masks import VOID, LabelImage, Value, read_ids, read_labels
from pgma.data.object_maps import Ids, carried_over, in_order
from pgma.data.pictures import Picture
from pgma.data.records import Record, unpack_labels
from pgma.data.soft_edges import SAME_PAINT
from pgma.errors import PgmaError
from pgma.limits import MAX_TARGETS

# More colours than this are a photo or a painting, and not a mask with a stray brush.
_MOST_PAINTS = 4

type Boxes = tuple[list[Sequence[float]], bool]
"""For a class of which an object has only a box: a box for each, and whether none has more."""


def renumber(
    labels: NDArray[np.uint8], names: Sequence[str], new_names: Sequence[str]
) -> NDArray[np.uint8]:
    """A label map in the numbering of other names. A class that they lack becomes background."""
    table = np.zeros(256, np.uint8)
    table[VOID] = VOID
    table[1 : len(names) + 1] = [new_names.index(x) + 1 if x in new_names else 0 for x in names]
    return table[labels]


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Labels in which i stands for the i-th name. `notes` name the shapes that mark nothing.

    `objects` cover just the labelled pixels, and are None unless the user has told them apart.
    """

    labels: NDArray[np.uint8]
    names: tuple[str, ...]
    boxes: Mapping[str, Boxes] = field(default_factory=dict)
    notes: Sequence[str] = ()
    objects: Ids | None = None

    def same_as(self, other: LabelMap | None) -> bool:
        if other is None:
            return False
        names = list(dict.fromkeys(self.names + other.names))
        mine, theirs = (renumber(each.labels, each.names, names) for each in (self, other))
        if self.objects is None or other.objects is None:
            return np.array_equal(mine, theirs)
        same_split = np.array_equal(in_order(self.objects), in_order(other.objects))
        return same_split and np.array_equal(mine, theirs)


def listed_classes(out: Path) -> list[str]:
    """The classes in an output folder's labelmap.txt, which the user may have edited."""
    listed = mask_files.read_label_map(out) if (out / "labelmap.txt").exists() else []
    return [name for name, _ in listed[1:]]


def read_label_file(format: str, out: Path, file: str, photo: Path, record: Record) -> LabelMap:
    """The labels in one of a record's `label_files`. New classes follow the record's own."""
    path, names = out / file, record.names
    if format == "objects":
        return _from_ids(read_ids(path), record)
    if format not in ("labelme", "yolo"):
        return _from_mask(read_labels(path), record, listed_classes(out)[len(names) :])
    if format == "labelme":
        drawing = labelme.labelme_drawing(path, read_json(path))
        _check_size(drawing.size, record, path)
        shapes = drawing.shapes
    else:
        listed = yolo.read_class_names(out / "yolo", None) | dict(enumerate(map(class_name, names)))
        shapes = [
            yolo.read_shape(line, f"Line {number} of {path}", listed, record.size)
            for number, line in enumerate(read_text(path).splitlines(), start=1)
            if line.strip()
        ]
    return _from_shapes(shapes, photo, record)


def read_annotations(
    annotations: Sequence[dict[str, Any]],
    photo: Path,
    record: Record,
    size: tuple[int, int] | None = None,
) -> LabelMap:
    """The labels in an image's annotations, each of which has its category's `name`."""
    _check_size(size, record, f"{photo.name} in coco.json")
    shapes = [coco.read_shape(coco.compact(dict(x)), class_name(x["name"])) for x in annotations]
    return _from_shapes(shapes, photo, record)


def _check_size(size: tuple[int, ...] | None, record: Record, label: object) -> None:
    if size and size != record.size:
        raise PgmaError(
            f"{label} is {size[0]} x {size[1]}, but its photo is {record.size[0]} x "
            f"{record.size[1]}: save it at that size, or delete it."
        )


def _with_classes(record: Record, more: Sequence[str]) -> tuple[str, ...]:
    names = record.names
    known = set(map(class_name, names))
    if len(names := (*names, *(x for x in more if x not in known))) > MAX_TARGETS:
        raise PgmaError(f"The correction of {record.name} brings over {MAX_TARGETS} classes.")
    return names


def _from_shapes(shapes: Sequence[Shape], photo: Path, record: Record) -> LabelMap:
    sample = ShapeSample.of(photo, shapes, record.size)
    names = _with_classes(record, sorted(sample.classes))
    drawn = {i: class_name(x) for i, x in enumerate(names, 1) if class_name(x) in sample.classes}
    labels = sample.mask("")  # Only what is void.
    for name in drawn.values():
        labels[sample.mask(name) == VOID] = VOID
    areas = {index: np.count_nonzero(sample.mask(name) == 1) for index, name in drawn.items()}
    # Where classes overlap, the smaller keeps the pixels.
    for index in sorted(drawn, key=areas.__getitem__, reverse=True):
        labels[sample.mask(drawn[index]) == 1] = index
    boxes = {}
    if any(shape.kind == "box" for shape in shapes):
        blank = Picture(np.zeros_like(labels))  # The photo may have gone.
        for index, name in drawn.items():
            if found := sample.boxes_on(blank, name):
                boxes[names[index - 1]] = (found, sample.boxes(name) is not None)
    flaws = filter(None, (shape.flaw(record.size) for shape in shapes))
    notes = [f"Left out of the correction of {record.name}: {flaw}." for flaw in flaws]
    objects = _objects_of(sample, drawn, labels) if record.objects else None
    return LabelMap(labels, names, boxes, notes, objects)


def _objects_of(sample: ShapeSample, drawn: Mapping[int, str], labels: NDArray[np.uint8]) -> Ids:
    ids = np.zeros(labels.shape, np.int32)
    for index, name in drawn.items():
        if (own := sample.objects(name)) is not None:
            ids = np.where((labels == index) & (own > 0), own + ids.max(), ids)
    # What has only a box, or is a crowd, is in no shape of its own.
    return carried_over(ids, labels)


def _from_ids(image: LabelImage, record: Record) -> LabelMap:
    """An edited image of ids. Each object takes the class that most of it had."""
    _check_size(image.codes.shape[::-1], record, image.name)
    ids = in_order(image.codes) if image.coloured else image.codes.astype(np.int32)
    before, count = unpack_labels(record.labels, record.size), len(record.names)
    votes = np.zeros((ids.max() + 1, count + 1), int)
    np.add.at(votes, (ids, np.where(before == VOID, 0, before)), 1)
    if (
        count > 1
        and (new := np.flatnonzero(votes[1:].any(axis=1) & ~votes[1:, 1:].any(axis=1))).size
    ):
        raise PgmaError(
            f"Object {new[0] + 1} in {image.name} is new, and could be of any class: delete this "
            f"file, and paint the object in the mask or draw it as a shape."
        )
    labels = np.where(ids > 0, votes[:, 1:].argmax(axis=1)[ids] + 1, before * (before == VOID))
    return LabelMap(labels.astype(np.uint8), record.names, objects=ids)


def _from_mask(mask: LabelImage, record: Record, more: Sequence[str]) -> LabelMap:
    _check_size(mask.codes.shape[::-1], record, mask.name)
    names = _with_classes(record, more)
    labels = np.zeros(mask.codes.shape, np.uint8)
    for value in mask.areas.keys() - {0}:
        labels[mask.where(value)] = _index_of(value, mask, len(names))
    used = int(labels.max(initial=0, where=labels != VOID))
    return LabelMap(labels, names[: max(used, len(record.names))])


def _index_of(value: Value, mask: LabelImage, count: int) -> int:
    """The class that a value means, though an editor has reordered the palette or saved as RGB."""
    known = np.array([*range(1, count + 1), VOID])
    is_index = isinstance(value, int) and value <= count
    distances = np.abs(PALETTE[known].astype(int) - mask.colour(value)).max(axis=1)
    if (mask.palette or not is_index) and distances.min() < SAME_PAINT:
        return int(known[distances.argmin()])
    if is_index:
        return int(value)
    if value == mask.void:
        return VOID
    if count == 1 and len(mask.areas) <= _MOST_PAINTS:
        return 1
    raise PgmaError(
        f"{mask.name} holds the value {value}, which is no class: paint with the colours in "
        f"labelmap.txt, or add a line there for it."
    )
