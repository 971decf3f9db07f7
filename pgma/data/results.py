"""Reading an output folder back as labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.corrections import Corrections, stored_labels
from pgma.data.drawing import PALETTE
from pgma.data.formats.folder import listing
from pgma.data.label_maps import Boxes, LabelMap, listed_classes
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.masks import VOID, Value, parse_colour
from pgma.data.pictures import Picture
from pgma.data.provenance import check_photo
from pgma.data.records import Record, Records, pack_labels, unpack_labels
from pgma.errors import PgmaError


@dataclass(frozen=True, eq=False)
class ResultSample(Sample):
    """`values` gives the values of each class, and `void` those to ignore, in packed `labels`.

    `ids` are packed too, or empty if nobody has told the objects apart.
    """

    labels: str
    size: tuple[int, int]
    values: Mapping[str, Sequence[int]]
    void: Sequence[int]
    drawn_boxes: Mapping[str, Boxes]
    ids: str

    def objects(self, name: str) -> NDArray[Any] | None:
        return unpack_labels(self.ids, self.size, np.int32) if self.ids else None

    def mask(self, name: str) -> NDArray[np.uint8]:
        table = np.zeros(256, np.uint8)
        table[list(self.values.get(name, ()))] = 1
        table[list(self.void)] = VOID
        return table[unpack_labels(self.labels, self.size)]

    def boxes(self, name: str) -> list[Sequence[float]] | None:
        boxes, alone = self.drawn_boxes.get(name, (None, False))
        return boxes if alone else None

    def boxes_on(self, picture: Picture, name: str) -> list[Sequence[float]] | None:
        return self.drawn_boxes.get(name, (None, False))[0]


def _told_apart(record: Record) -> str:
    """A painted mask does not say how it splits, so the objects that pgma cut it into do not."""
    return "" if record.facts.get("painted") else record.objects


def record_sample(photo: Path, record: Record) -> ResultSample:
    """A record's own labels, without unpacking them."""
    held = frozenset(x for x, area in zip(record.names, record.facts["areas"], strict=True) if area)
    return ResultSample(
        photo,
        held,
        record.labels,
        record.size,
        {name: [index] for index, name in enumerate(record.names, start=1)},
        [VOID],
        record.facts.get("boxes", {}),
        _told_apart(record),
        negative=not held,
        page=record.page,
        bands=tuple(record.bands) if record.bands else None,
    )


def is_placeholder(name: str) -> bool:
    """Whether pgma made this name up for a target that had none."""
    return bool(re.fullmatch(r"target \d+", name))


def is_results(path: Path) -> bool:
    """Whether pgma has written results to this folder. The user's own labels may be there too."""
    return any(Records(path))


def read_results(
    path: Path,
    *,
    names: Mapping[Value, str] | None = None,
    void: Value | None = None,
    min_area: float = 0.0,
    guesses: bool = True,
) -> LabelledSet:
    """The images that the user has corrected, in any format, or if there are none, pgma's guesses.

    Give `guesses=False` if the folder holds labels of the user's own as well, which guesses must
    not dilute: the set may then be empty. The other options are as for mask images.
    """
    records = Records(path)
    corrections = Corrections(records)
    corrections.read_coco()
    legend = _Legend(records, names or {}, void, min_area)
    samples, guessed, lost, flaws = [], [], [], list[str]()

    def add(record: Record, label_map: LabelMap | None = None) -> None:
        source = records.source(record)
        if check_photo(record, source) != "same":
            lost.append(str(source))
            return
        if label_map is None and (labels := stored_labels(records, record)) is not None:
            ids = record.ids if _told_apart(record) else None
            label_map = LabelMap(labels, record.names, record.facts.get("boxes", {}), objects=ids)
        if label_map:
            samples.append(legend.sample(source, record, label_map))
            flaws.extend(label_map.notes)

    for record in records:
        correction = corrections.edits(record).correction
        if not correction and corrections.is_deleted(record):
            continue
        if correction or record.corrected:
            add(record, correction)
        else:
            guessed.append(record.name)

    if samples or lost or not guesses:
        notes = [f"{path}: {len(samples)} corrected results; {len(guessed)} guesses are left out."]
    else:
        for record in filter(None, map(records.get, guessed)):
            add(record)
        notes = [
            f"{path}: nothing is corrected, so these are {len(samples)} of pgma's own guesses."
        ]
    if lost:
        notes.append(f"Results whose photos have gone or changed: {listing(lost)}.")
    return LabelledSet(
        path.resolve().name,
        tuple(sorted(samples, key=lambda sample: (sample.image, sample.page))),
        tuple(legend.classes),
        texts={name: None for name in legend.classes if is_placeholder(name)},
        notes=(*notes, *flaws),
    )


def _index(value: Value) -> int:
    if not isinstance(value, str):
        return value
    if not (matches := np.flatnonzero(np.equal(PALETTE, parse_colour(value)).all(axis=1))).size:
        raise PgmaError(f"No result has the colour {value}: give one from labelmap.txt.")
    return int(matches[0])


class _Legend:
    """Names the values of label maps, as the options and an edited labelmap.txt have it."""

    def __init__(
        self, records: Records, names: Mapping[Value, str], void: Value | None, min_area: float
    ) -> None:
        written = records.of_file("labelmap.txt")
        edited = written and records.state(written, "labelmap.txt") == "changed"
        self.names = dict(enumerate(listed_classes(records.out) if edited else [], start=1))
        self.names |= {_index(value): name for value, name in names.items()}
        self.void = {VOID} if void is None else {VOID, _index(void)}
        self.min_area = min_area
        self.classes: dict[str, None] = {}

    def sample(self, photo: Path, record: Record, label_map: LabelMap) -> ResultSample:
        values: dict[str, list[int]] = {}
        own = dict(enumerate(label_map.names, start=1))
        # A class that a correction has just brought has no number in the folder yet.
        new = {i: name for i, name in own.items() if i > len(record.names)}
        named = own | self.names | new
        for index, name in sorted(named.items()):
            if index not in self.void and 0 <= index < VOID:
                values.setdefault(name, []).append(index)
        self.classes |= dict.fromkeys(values)
        shares = np.bincount(label_map.labels.ravel(), minlength=256) / label_map.labels.size
        areas = {name: shares[indices].sum() for name, indices in values.items()}
        return ResultSample(
            photo,
            frozenset(name for name, area in areas.items() if area > self.min_area),
            pack_labels(label_map.labels),
            record.size,
            values,
            sorted(self.void),
            {named[i]: label_map.boxes[name] for i, name in own.items() if name in label_map.boxes},
            "" if label_map.objects is None else pack_labels(label_map.objects),
            negative=not any(areas.values()),
            page=record.page,
            bands=tuple(record.bands) if record.bands else None,
        )
