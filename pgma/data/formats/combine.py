"""Adding up labels from several files and folders, which may be of the same images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgma.data.formats.folder import listing, real_paths
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.pictures import Picture
from pgma.errors import PgmaError

MASKS, YOLO, VOC_BOXES = "mask", "YOLO", "VOC box"
CORRECTIONS, GUESSES = "correction", "guess"
# Which label of a class stands, where an image has several. YOLO and VOC files are mostly
# conversions. Every other tool is at 0.
_RANKS = {CORRECTIONS: -2, MASKS: -1, YOLO: 1, VOC_BOXES: 2, GUESSES: 3}


class Part(NamedTuple):
    """The labels of one tool, and the file that each sample came from."""

    data: LabelledSet
    tool: str
    files: Mapping[Sample, Path]


class _Label(NamedTuple):
    sample: Sample
    part: Part

    @property
    def file(self) -> Path:
        return self.part.files[self.sample]

    @property
    def rank(self) -> int:
        return _RANKS.get(self.part.tool, 0)


@dataclass(frozen=True, eq=False)
class CombinedSample(Sample):
    """An image with labels from several files. `sources` gives the samples of each class."""

    sources: Mapping[str, Sequence[Sample]]
    first: Sample

    def mask(self, name: str) -> NDArray[np.uint8]:
        first, *rest = self.sources.get(name, [self.first])
        if not rest:
            return first.mask(name)
        picture = self.picture()
        masks = np.stack([each.mask_on(picture, name) for each in (first, *rest)])
        return np.where((masks == 1).any(axis=0), 1, masks.max(axis=0)).astype(np.uint8)

    def objects(self, name: str) -> NDArray[Any] | None:
        picture = self.picture()
        joined = np.zeros(picture.size[::-1], np.int32)
        for source in self.sources.get(name, [self.first]):
            if (ids := source.objects_on(picture, name)) is not None:
                joined = np.where(ids > 0, ids + joined.max(), joined)
        return joined if joined.any() else None

    def boxes(self, name: str) -> list[Sequence[float]] | None:
        return [box for x in self.sources.get(name, ()) for box in x.boxes(name) or ()] or None

    def boxes_on(self, picture: Picture, name: str) -> list[Sequence[float]] | None:
        found = (each.boxes_on(picture, name) for each in self.sources.get(name, ()))
        return [box for boxes in found for box in boxes or ()] or None


def combine(parts: Sequence[Part]) -> LabelledSet:
    """One set, in which each image is one sample."""
    labels = [_Label(sample, part) for part in parts for sample in part.data.samples]
    by_image = defaultdict(list)
    for label, image in zip(labels, real_paths(x.sample.image for x in labels), strict=True):
        by_image[image, label.sample.page].append(label)
    passed_over: dict[str, None] = {}
    samples = tuple(_merge(own, passed_over) for own in by_image.values())
    data = reduce(LabelledSet.__add__, (part.data for part in parts))
    repeats = f"Labels that are left out for another of the same image: {listing(passed_over)}."
    return replace(data, samples=samples, notes=data.notes + (repeats,) * bool(passed_over))


def _merge(labels: list[_Label], passed_over: dict[str, None]) -> Sample:
    telling = [each for each in labels if each.sample.classes or each.sample.negative]
    if len(telling) < 2:
        return (telling or labels)[0].sample
    first, *rest = sorted(telling, key=lambda label: label.rank)
    sources = {name: [first] for name in first.sample.classes}
    for label in rest:
        for name in sorted(label.sample.classes):
            if label.part.tool == GUESSES != first.part.tool:
                passed_over[_shown(label, name)] = None
            elif name not in sources and not _speaks_for(first, label, name):
                sources[name] = [label]
            elif name in sources and label.sample.boxes(name) is None and _boxed(sources, name):
                passed_over |= {_shown(each, name): None for each in sources[name]}
                sources[name] = [label]
            elif name in sources and _adds_to(sources[name], label, name):
                sources[name].append(label)
            else:
                passed_over[_shown(label, name)] = None
    if all(own == [first] for own in sources.values()):
        return first.sample
    sample = first.sample
    by_class = {name: [each.sample for each in own] for name, own in sources.items()}
    return CombinedSample(
        sample.image, frozenset(sources), by_class, sample, page=sample.page, bands=sample.bands
    )


def _shown(label: _Label, name: str) -> str:
    return f"{name} of {label.sample.image.name} in {label.file}"


def _boxed(sources: Mapping[str, list[_Label]], name: str) -> bool:
    return sources[name][0].sample.boxes(name) is not None


def _speaks_for(first: _Label, label: _Label, name: str) -> bool:
    """Whether a label that ranks first, and lacks a class, overrules another that has it."""
    if first.rank == label.rank:
        return False
    own, other = first.part.data, label.part.data
    # A class with no name may be any class of the other label's.
    unnamed = other.text(name) is None or any(own.text(x) is None for x in first.sample.classes)
    return unnamed or (first.part.tool in (MASKS, CORRECTIONS) and name in own.classes)


def _adds_to(kept: list[_Label], label: _Label, name: str) -> bool:
    """Whether a label marks more of a class, rather than the same again."""
    first = kept[0]
    if first.rank != label.rank or bool(first.sample.boxes(name)) != bool(label.sample.boxes(name)):
        return False
    picture = label.sample.picture()
    *earlier, new = (each.sample.mask_on(picture, name) == 1 for each in (*kept, label))
    if any(np.array_equal(each, new) for each in earlier):
        return False
    for each, mask in zip(kept, earlier, strict=True):
        if (mask & new).any():
            raise PgmaError(
                f"{label.sample.image} has its {name} labelled twice, in {each.file} and in "
                f"{label.file}, and they differ: give just one of them."
            )
    return True
