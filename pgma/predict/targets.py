"""What a user shows and names."""

import hashlib
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.images import ImageLike
from pgma.data.labelled import LabelledSet, Sample, as_words
from pgma.data.masks import Value, read_labels
from pgma.data.pictures import Picture
from pgma.errors import PgmaError
from pgma.limits import MAX_EXAMPLES


class Example:
    """An image of the target, with its mask, its box, or neither.

    `box` is (x0, y0, x1, y1) in pixels, or a list of those. `value` picks one class of a mask
    that holds several, and `instances` says whether its values are ids of objects of one class.
    An empty mask makes a negative example: "nothing here is the target". `notes` say how the
    image and the mask were read.
    """

    def __init__(
        self,
        image: ImageLike | Picture,
        mask: ImageLike | None = None,
        box: Sequence[float] | Sequence[Sequence[float]] | None = None,
        *,
        value: Value | tuple[int, ...] | None = None,
        instances: bool | None = None,
    ) -> None:
        if mask is not None and box is not None:
            raise PgmaError("An example has both a mask and a box: give just one.")
        if mask is None and value is not None:
            raise PgmaError("A value picks a class of a mask: give the mask too.")
        self.picture = Picture.of(image)
        self.boxes = None if box is None else self._check_boxes(box)
        self._bits: NDArray[np.uint8] | None = None
        self.notes = [f"{self.picture.name}: {note}." for note in self.picture.notes]
        if mask is not None:
            labels = read_labels(mask)
            aligned = self.picture.align(labels.pick(value, instances).view(np.uint8), labels.name)
            self._bits = np.packbits(aligned, axis=1)
            if value is None and (count := len(labels.classes)) > 1:
                self.notes.append(
                    f"{labels.name}: its {count} values are read as ids of objects of one class. "
                    f"If they are classes, pick one with --value."
                )

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """(H, W), on the upright image."""
        if self._bits is None:
            return None
        return np.unpackbits(self._bits, axis=1, count=self.picture.size[0]).view(bool)

    @property
    def has_mask(self) -> bool:
        return self._bits is not None

    @property
    def key(self) -> str:
        """A digest of the content."""
        marks = repr(self.boxes).encode() if self._bits is None else self._bits.tobytes()
        return hashlib.sha256(self.picture.key.encode() + marks).hexdigest()

    @property
    def negative(self) -> bool:
        return self._bits is not None and not self._bits.any()

    def _check_boxes(self, box: Any) -> list[list[float]]:
        try:
            boxes = np.atleast_2d(np.asarray(box, float))
        except TypeError, ValueError:
            boxes = np.empty(0)
        if boxes.ndim != 2 or boxes.shape[1] != 4 or not boxes.size or not np.isfinite(boxes).all():
            raise PgmaError(f"{box!r} is not a box: give (x0, y0, x1, y1) in pixels.")
        width, height = self.picture.size
        where = "" if self.picture.name == "The image" else f" on {self.picture.name}"
        for x0, y0, x1, y1 in boxes:
            shown = f"The box ({x0:g}, {y0:g}, {x1:g}, {y1:g}){where}"
            if x1 <= x0 or y1 <= y0:
                raise PgmaError(f"{shown} is empty: give two corners, not a width and a height.")
            if x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height:
                raise PgmaError(f"{shown} is outside its {width} x {height} image: check it.")
            if max(x1, y1) <= 1 and (boxes % 1).any():
                raise PgmaError(f"{shown} looks like fractions of the image: give it in pixels.")
        return boxes.tolist()

    @classmethod
    def of_sample(cls, sample: Sample, name: str, picture: Picture | None = None) -> Example:
        """One class of a labelled image."""
        picture = picture or sample.picture()
        if sample.boxes(name) and (boxes := sample.boxes_on(picture, name)):
            return cls(picture, box=boxes)
        return cls(picture, sample.mask_on(picture, name) == 1)


@dataclass(frozen=True, init=False)
class Target:
    """One thing to find.

    `name` labels the output, and is the text prompt unless `text` gives other words, or None
    for no text. Negative examples count only beside one that shows the target: with no such
    example they are left out, with a warning, and the text decides alone.
    """

    name: str | None
    examples: tuple[Example, ...]
    text: str | None

    def __init__(
        self,
        name: str | None = None,
        examples: Iterable[Example] | Example = (),
        text: str | EllipsisType | None = ...,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise PgmaError("A target's first argument is its name: write Target(examples=[...]).")
        examples = (examples,) if isinstance(examples, Example) else tuple(examples)
        if not all(isinstance(example, Example) for example in examples):
            raise PgmaError("A target's examples must each be a pgma.Example(image, mask).")
        if isinstance(text, EllipsisType):
            text = name and as_words(name)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "examples", examples)
        object.__setattr__(self, "text", (text or "").strip() or None)
        shown = f"The target {name!r}" if name else "A target"
        if len(examples) > MAX_EXAMPLES:
            raise PgmaError(f"{shown} has {len(examples)} examples: give at most {MAX_EXAMPLES}.")
        if self.text is None and not examples:
            raise PgmaError(f"{shown} has nothing to go on: give it a name, or an example.")
        if examples and all(example.negative for example in examples):
            if self.text is None:
                raise PgmaError(f"{shown} has only empty masks: add an example that shows it.")
            warnings.warn(f"{shown} has only empty masks, so its name decides alone.", stacklevel=2)
            object.__setattr__(self, "examples", ())


def targets_of(data: LabelledSet, shots: int = 50) -> list[Target]:
    """A target for each class of a labelled set, with at most `shots` evenly spread examples.

    Images that are labelled as empty fill up to a quarter of the places, as negative examples.
    """

    def spread(samples: list[Sample], count: int) -> list[Sample]:
        count = min(count, len(samples))
        return [samples[index * len(samples) // count] for index in range(count)]

    classes = data.checked().classes
    negatives = spread([sample for sample in data.samples if sample.negative], shots // 4)
    chosen = {n: spread(data.by_class[n], shots - len(negatives)) + negatives for n in classes}
    samples = dict.fromkeys(sample for each in chosen.values() for sample in each)
    examples = {sample: _exclusive_examples(sample, classes) for sample in samples}
    return [
        Target(name, [examples[each][name] for each in chosen[name]], _text(data, name))
        for name in classes
    ]


def _text(data: LabelledSet, name: str) -> str | EllipsisType | None:
    return ... if data.text(name) == name else data.text(name)


def _exclusive_examples(sample: Sample, classes: Sequence[str]) -> dict[str, Example]:
    """An image's example of each class.

    A result gives a pixel one label, so where masks overlap the smaller keeps it: windows are cut
    out of the wall that they were drawn over.
    """
    picture = sample.picture()
    held = [name for name in classes if sample.negative or name in sample.classes]
    examples = {}
    for name in held:
        # A mask would teach that an object which has only a box is background.
        boxes = sample.boxes_on(picture, name)
        examples[name] = Example(
            picture, None if boxes else sample.mask_on(picture, name) == 1, boxes
        )
    areas = {name: int(x.mask.sum()) for name, x in examples.items() if x.mask is not None}
    taken = np.zeros(picture.size[::-1], bool)
    for name in sorted(areas, key=areas.__getitem__):
        mask = np.asarray(examples[name].mask)
        if (mask & taken).any() and (own := mask & ~taken).any():
            examples[name] = Example(picture, own)
        taken |= mask
    return examples
