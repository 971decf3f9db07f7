"""Labelled images, whatever format they came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.pictures import Picture
from pgma.errors import PgmaError, unknown_name


@dataclass(frozen=True, eq=False)
class Sample(ABC):
    """One image and its labels, which are read only when asked for.

    `negative` is true if the image is labelled as holding nothing, rather than not labelled.
    `page` counts from 0 in a stack, and `bands` are as for `Picture`.
    """

    image: Path
    classes: frozenset[str]
    negative: bool = field(default=False, kw_only=True)
    page: int = field(default=0, kw_only=True)
    bands: tuple[int, ...] | None = field(default=None, kw_only=True)

    def picture(self) -> Picture:
        """The image that the labels lie on."""
        return Picture(self.image, page=self.page, bands=self.bands)

    @abstractmethod
    def mask(self, name: str) -> NDArray[np.uint8]:
        """(H, W): 1 on the class, 255 where the labels are void, and 0 elsewhere."""

    def mask_on(self, picture: Picture, name: str) -> NDArray[np.uint8]:
        """`mask`, checked against the sample's picture and turned upright with it."""
        return picture.align(self.mask(name), f"The {name} label")

    def objects(self, name: str) -> NDArray[Any] | None:
        """(H, W) ids that tell the class's objects apart, if the labels have any."""
        return None

    def objects_on(self, picture: Picture, name: str) -> NDArray[np.int32] | None:
        """`objects` on the upright picture: 0 outside the class's mask, and within a crowd."""
        if (ids := self.objects(name)) is None:
            return None
        upright = picture.align(ids.astype(np.int32), f"The map of {name} objects")
        return np.where(self.mask_on(picture, name) == 1, upright, 0).astype(np.int32)

    def boxes(self, name: str) -> list[Sequence[float]] | None:
        """The class's (x0, y0, x1, y1) boxes, if it is labelled with nothing finer here."""
        return None

    def boxes_on(self, picture: Picture, name: str) -> list[Sequence[float]] | None:
        """A box on the upright picture for each object of the class, if any has only a box."""
        return self.boxes(name)


@dataclass(frozen=True)
class LabelledSet:
    """Labelled images, and the classes to train on or score.

    `texts` gives the words for a class where they are not its name, or None for a name that
    means nothing. `folds` gives each class's benchmark fold. `wholes` gives the class that a
    class is a part or a likeness of, with which it leaves training. `facts` go into reports, and
    `notes` say what the reader found and left out.
    """

    name: str
    samples: tuple[Sample, ...]
    classes: tuple[str, ...]
    texts: Mapping[str, str | None] = field(default_factory=dict)
    folds: Mapping[str, int] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    wholes: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def by_class(self) -> dict[str, list[Sample]]:
        """The images that hold each class."""
        found: dict[str, list[Sample]] = {name: [] for name in self.classes}
        for sample in self.samples:
            for name in sample.classes & found.keys():
                found[name].append(sample)
        return found

    def text(self, name: str) -> str | None:
        """The words that prompt for a class."""
        return self.texts.get(name, as_words(name))

    def only(self, classes: Iterable[str]) -> LabelledSet:
        """The same images with just these classes as targets, in this order."""
        chosen = tuple(dict.fromkeys(classes))
        for name in chosen:
            if name not in self.classes:
                raise unknown_name(f"class of {self.name}", name, self.classes)
        return replace(self, classes=chosen)

    def matching(self, names: Collection[str]) -> tuple[str, ...]:
        """The classes that these names mean, with their parts.

        A name means the class of just that name. Only if there is none does it mean a class that
        is spelt another way, so two classes of a user's are never taken for one. A benchmark's
        classes and `wholes` answer to every spelling, since a fold must not leak.
        """
        given, known = set(names), self._benchmark_names
        spellings = set(map(_loosely, given))
        absent = set(map(_loosely, given.difference(self.classes)))
        return tuple(
            name
            for name in self.classes
            if name in given
            or _loosely(name) in absent
            or (name in known and _loosely(known[name]) in spellings)
        )

    @property
    def _benchmark_names(self) -> dict[str, str]:
        return {name: name for name in self.folds} | dict(self.wholes)

    def without(self, classes: Collection[str]) -> LabelledSet:
        """The same images without the classes `matching` these names as targets."""
        gone = set(self.matching(classes))
        return self.only(name for name in self.classes if name not in gone)

    def where(self, keep: Callable[[Sample], bool]) -> LabelledSet:
        """Just some of the images."""
        return replace(self, samples=tuple(filter(keep, self.samples)))

    def larger_than(self, share: float) -> LabelledSet:
        """The same images, each holding only the classes that cover over this share of it."""
        samples = tuple(
            replace(x, classes=frozenset(n for n in x.classes if (x.mask(n) == 1).mean() > share))
            for x in self.samples
        )
        return replace(self, samples=samples)

    def __add__(self, other: LabelledSet) -> LabelledSet:
        """Both sets' images, for training."""
        return LabelledSet(
            f"{self.name} + {other.name}",
            self.samples + other.samples,
            tuple(dict.fromkeys(self.classes + other.classes)),
            texts={**self.texts, **other.texts},
            notes=self.notes + other.notes,
            wholes=self._benchmark_names | other._benchmark_names,
        )

    def checked(self) -> LabelledSet:
        """This set without classes that no image holds; an error if that leaves none."""
        held = [name for name, samples in self.by_class.items() if samples]
        if not held:
            reason = f" ({' '.join(self.notes)})" if self.notes else ""
            raise PgmaError(f"{self.name} has no labelled image{reason}: label at least one.")
        return self.only(held)


def as_words(name: str) -> str:
    """A class's name as a text prompt."""
    return name.replace("_", " ")


# PASCAL VOC's names, as they are usually written, for classes that COCO calls something else.
_COCO_NAMES = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tv monitor": "tv",
    "tv/monitor": "tv",
    "tvmonitor": "tv",
}


def class_identity(name: str) -> str:
    """One name for a class that PASCAL VOC and COCO call differently. Any other name is its own.

    It is for comparing benchmarks' folds. To pick classes of a set, use `LabelledSet.matching`.
    """
    return _COCO_NAMES.get(name, name)


def _loosely(name: str) -> str:
    return class_identity(as_words(name).casefold())
