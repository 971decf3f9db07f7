"""What a user shows and names."""

import copy
import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from compression import zstd
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.images import ImageLike
from pgma.data.labelled import LabelledSet, Sample, as_words
from pgma.data.masks import VOID, LabelImage, Value, read_ids, read_labels
from pgma.data.pictures import Picture
from pgma.data.regions import fill_boxes
from pgma.errors import PgmaError
from pgma.limits import MAX_EXAMPLES
from pgma.predict.clicks import Point, clicked_mask
from pgma.predict.places import Places, check_boxes, check_points

type Bits = NDArray[np.bool_]


class Example:
    """An image of the target, with its mask, its box, strokes, clicks, or nothing.

    - `mask`: an empty one makes a negative example: "nothing here is the target". Its void pixels
      are unknown. `value` picks one class of a mask that holds several, and `instances` says
      whether its values are ids of objects of one class.
    - `box`: (x0, y0, x1, y1) in pixels, or a list of those.
    - `objects`: an id for each object, and 0 for none. Beside a mask, they say how it splits.
    - `background`: a mask of what is not the target. Pixels in neither mask are then unknown.
    - `points`: (x, y) clicks, each on an object of the target. `background_points` take a part
      away. The rest of the image is unknown.

    `notes` say how the image and the mask were read.
    """

    def __init__(
        self,
        image: ImageLike | Picture,
        mask: ImageLike | None = None,
        box: Places | None = None,
        *,
        value: Value | tuple[int, ...] | None = None,
        instances: bool | None = None,
        objects: ImageLike | None = None,
        background: ImageLike | None = None,
        points: Places | None = None,
        background_points: Places | None = None,
    ) -> None:
        if mask is None and value is not None:
            raise PgmaError("A value picks a class of a mask: give the mask too.")
        self.picture = Picture.of(image)
        on, off = (check_points(each, self.picture) for each in (points, background_points))
        masked = mask is not None or objects is not None
        given = {"a mask": masked or background is not None, "a box": box is not None, "points": on}
        if len(kinds := [kind for kind, has in given.items() if has]) > 1:
            raise PgmaError(f"An example has both {kinds[0]} and {kinds[1]}: give just one.")
        if points is not None and not on:
            raise PgmaError(f"{points!r} is not a point: give (x, y) in pixels.")
        if off and not on:
            raise PgmaError("A background point trims what was clicked: give a point on it too.")
        self.boxes = None if box is None else check_boxes(box, self.picture)
        self.notes = [f"{self.picture.name}: {note}." for note in self.picture.notes]
        shown = known = ids = None
        if objects is not None:
            shown, known, ids = self._read(read_ids(objects), instances=True)
        if mask is not None:
            shown, known, own = self._read(read_labels(mask), value, instances)
            ids = own if ids is None else ids
        if background is not None:
            known = self._read(read_labels(background))[0]
            shown = np.zeros_like(known) if shown is None else shown
            if not (known := known | shown).any():
                raise PgmaError(f"{self.picture.name} has no stroke: mark the target on it.")
        if on:
            shown, known = self._click(on, off)
        self._keep(shown, known, ids)
        if on:
            self.packed["points"] = json.dumps(on).encode()

    def _click(self, on: Sequence[Point], off: Sequence[Point]) -> tuple[Bits, Bits]:
        """The clicked objects, and those with a dot at each background point."""
        radius = max(self.picture.size) / 200
        added, removed = (
            fill_boxes(
                [(x - radius, y - radius, x + radius, y + radius) for x, y in each],
                self.picture.size,
            )
            for each in (on, off)
        )
        shown = clicked_mask(self.picture, on, off) & ~removed
        shown = shown if shown.any() else added
        return shown, shown | removed

    def _read(
        self,
        labels: LabelImage,
        value: Value | tuple[int, ...] | None = None,
        instances: bool | None = None,
    ) -> tuple[Bits, Bits | None, NDArray[Any] | None]:
        """The target's pixels, those that are not void, and any ids of objects."""
        shown, known, ids = labels.pick(value, instances), None, None
        if labels.void is not None:
            known = self._aligned(shown | ~labels.where(labels.void), labels)
        if value is None and ((count := len(labels.classes)) > 1 or instances):
            ids = self._aligned(labels.codes, labels)
            if count > 1 and not instances:
                self.notes.append(
                    f"{labels.name}: its {count} values are read as ids of objects of one class. "
                    f"If they are classes, pick one with --value."
                )
        return self._aligned(shown, labels), known, ids

    def _aligned(self, array: NDArray[Any], labels: LabelImage) -> NDArray[Any]:
        wide: NDArray[Any] = array if array.dtype == bool else array.astype(np.int32)
        return self.picture.align(wide, labels.name)

    def _keep(self, mask: Bits | None, known: Bits | None, ids: NDArray[Any] | None) -> None:
        self._bits = None if mask is None else np.packbits(mask, axis=1)
        # Compressed, since a prompt may hold a hundred large examples.
        self.packed: dict[str, bytes] = {}
        if known is not None and not known.all():
            self.packed["known"] = zstd.compress(known.tobytes())
        if ids is not None and (ids := ids * mask).any():
            self.packed["objects"] = zstd.compress(ids.astype(np.int32).tobytes())

    @classmethod
    def of_arrays(
        cls,
        picture: Picture,
        mask: Bits,
        known: Bits | None = None,
        objects: NDArray[Any] | None = None,
    ) -> Example:
        """From upright arrays, which are taken as they are."""
        example = cls(picture)
        example._keep(mask, known, objects)
        return example

    def with_packed(self, packed: Mapping[str, bytes]) -> Example:
        """This example with the `packed` of a saved one: its known pixels, objects and points."""
        example = copy.copy(self)
        example.packed = dict(packed)
        return example

    def _unpack(self, name: str, dtype: type) -> NDArray[Any] | None:
        if name not in self.packed:
            return None
        width, height = self.picture.size
        raw = zstd.ZstdDecompressor().decompress(self.packed[name], 4 * width * height)
        return np.frombuffer(bytearray(raw), dtype).reshape(height, width)

    @property
    def mask(self) -> Bits | None:
        """(H, W), on the upright image."""
        if self._bits is None:
            return None
        return np.unpackbits(self._bits, axis=1, count=self.picture.size[0]).view(bool)

    @property
    def known(self) -> Bits | None:
        """(H, W): the pixels that are marked as the target or as not it. None if all are."""
        return self._unpack("known", bool)

    @property
    def objects(self) -> NDArray[np.int32] | None:
        """(H, W) ids, or None if the example does not say how its mask splits.

        A pixel of the mask has the id 0 if it is in no one object, as in a crowd.
        """
        return self._unpack("objects", np.int32)

    @property
    def points(self) -> list[Point]:
        """The clicks that made its mask, if any did."""
        return [(x, y) for x, y in json.loads(self.packed.get("points", "[]"))]

    @property
    def has_mask(self) -> bool:
        return self._bits is not None

    @property
    def key(self) -> str:
        """A digest of the content."""
        marks = repr(self.boxes).encode() if self._bits is None else self._bits.tobytes()
        more = b"".join(name.encode() + each for name, each in sorted(self.packed.items()))
        return hashlib.sha256(self.picture.key.encode() + marks + more).hexdigest()

    @property
    def negative(self) -> bool:
        return self._bits is not None and not self._bits.any()

    @classmethod
    def of_sample(cls, sample: Sample, name: str, picture: Picture | None = None) -> Example:
        """One class of a labelled image."""
        picture = picture or sample.picture()
        if sample.boxes(name) and (boxes := sample.boxes_on(picture, name)):
            return cls(picture, box=boxes)
        return _masked(sample, name, picture)


def _masked(sample: Sample, name: str, picture: Picture) -> Example:
    labels = sample.mask_on(picture, name)
    return Example.of_arrays(picture, labels == 1, labels != VOID, sample.objects_on(picture, name))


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
        examples[name] = Example(picture, box=boxes) if boxes else _masked(sample, name, picture)
    areas = {name: int(x.mask.sum()) for name, x in examples.items() if x.mask is not None}
    taken = np.zeros(picture.size[::-1], bool)
    for name in sorted(areas, key=areas.__getitem__):
        mask = np.asarray((example := examples[name]).mask)
        if (mask & taken).any() and (own := mask & ~taken).any():
            examples[name] = Example.of_arrays(picture, own, example.known, example.objects)
        taken |= mask
    return examples
