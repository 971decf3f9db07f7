"""Reading a mask, however it was painted or saved."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from pgma.data import images
from pgma.data.images import ImageLike
from pgma.data.object_ids import MANY_IDS, Ids, are_object_ids, count_ids
from pgma.data.soft_edges import harden, pack, unpack
from pgma.errors import PgmaError

VOID = 255
Value = int | str
"""A class in a mask: an index or grey level, or a colour written as "#rrggbb"."""

# VOC's void, in masks that were converted from its palette to RGB.
_VOID_COLOUR = "#e0e0c0"


def parse_colour(text: str) -> tuple[int, ...]:
    try:
        return ImageColor.getrgb(text)[:3]
    except ValueError:
        raise PgmaError(f"{text!r} is no mask value: give an index, or '#rrggbb'.") from None


@dataclass(frozen=True)
class LabelImage:
    """A mask file's classes, with soft edges made hard. Code 0 is black, or index 0."""

    codes: NDArray[Any]
    coloured: bool
    name: str
    palette: tuple[int, ...] = ()
    approximate: bool = False

    @cached_property
    def areas(self) -> dict[Value, int]:
        """The number of pixels of each value in the mask."""
        if self.codes.dtype == np.uint8:
            counts = Image.fromarray(self.codes).histogram()
            return {code: count for code, count in enumerate(counts) if count}
        codes, totals = np.unique(self.codes, return_counts=True)
        return {self._value(int(c)): int(n) for c, n in zip(codes, totals, strict=True)}

    def _value(self, code: int) -> Value:
        return f"#{code:06x}" if self.coloured and code else code

    def colour(self, value: Value) -> tuple[int, ...]:
        """How one of the mask's values looks."""
        if isinstance(value, str):
            return parse_colour(value)
        return self.palette[3 * value : 3 * value + 3] or (value,) * 3

    def where(self, value: Value | tuple[int, ...]) -> NDArray[np.bool_]:
        """The pixels of an index, or of a colour given as a tuple, "#rrggbb" or a name."""
        is_code = isinstance(value, int | np.integer) and (not self.coloured or value == 0)
        if is_code and not self.approximate:
            return self.codes == value
        wanted = value if isinstance(value, tuple) else self.colour(value)
        tolerance = 40 if self.approximate else 0
        codes = [
            int(each[1:], 16) if isinstance(each, str) else each
            for each in self.areas
            if np.abs(np.subtract(self.colour(each), wanted[:3])).max() <= tolerance
        ]
        return np.isin(self.codes, codes)

    @property
    def void(self) -> Value | None:
        """The value that marks void here: 255 is void only among class indices."""
        if self.coloured:
            return _VOID_COLOUR if _VOID_COLOUR in self.areas and len(self.areas) > 2 else None
        others = [value for value in self.areas if value not in (0, VOID)]
        # Among grey levels such as 128, white is one more class.
        indices = bool(self.palette) or all(int(value) < 100 for value in others)
        numbered = VOID - 1 in self.areas and VOID - 2 in self.areas
        return VOID if others and indices and not (self.approximate or numbered) else None

    @property
    def classes(self) -> list[Value]:
        """The values that are neither background nor void."""
        return [each for each in self.areas if each not in (0, self.void)]

    @cached_property
    def ids(self) -> Ids:
        return count_ids(self.codes, [VOID] if self.void == VOID else [], self.coloured)

    def pick(
        self, value: Value | tuple[int, ...] | None = None, instances: bool | None = None
    ) -> NDArray[np.bool_]:
        """See `read_mask`."""
        classes = self.classes
        listed = ", ".join(map(str, classes[:20])) + (", ..." if len(classes) > 20 else "")
        if value is not None:
            if not (mask := self.where(value)).any():
                raise PgmaError(f"{self.name} has no value {value}: it holds {listed or 'only 0'}.")
            return mask
        if instances is None:
            # Asking costs the user little here, so only a clear case is taken for ids.
            instances = len(classes) >= MANY_IDS and are_object_ids([self.ids])
        if len(classes) > 1 and not instances:
            raise PgmaError(
                f"{self.name} holds several classes ({listed}): pick one, as in "
                f"Example(..., value={classes[0]!r}) or --value {classes[0]!r}. If they are ids "
                f"of objects, give instances=True or --instances."
            )
        mask = self.codes != 0
        return mask if self.void is None else mask & ~self.where(self.void)


def _from_array(array: NDArray[Any], name: str, lossy: bool) -> LabelImage:
    if array.dtype.kind == "f":
        whole = array.round()
        if (array == whole).all():
            array = whole.astype(np.int64)
        elif array.min() >= 0 and array.max() <= 1 and array.ndim == 2:
            array = array >= 0.5
        elif array.min() >= 0 and array.max() <= 255:
            array, lossy = np.asarray(images.array_to_image(array, name)), True
        else:
            raise PgmaError(f"{name} holds scores, not classes: threshold it first.")
    if array.ndim == 3 and array.shape[2] in (2, 4):
        return _from_painted(array, name, lossy)
    if array.ndim == 3 and (array[..., 1:] == array[..., :1]).all():
        array = array[..., 0]
    is_white = array.ndim == 2 and array.dtype == np.uint16 and array.max() == 2**16 - 1
    if is_white and not are_object_ids([count_ids(array)]):
        # White in a 16-bit file: keep small indices apart, and scale grey levels.
        array = np.where(array < 256, array, array >> 8) if _few_values(array) else array >> 8
    if array.ndim == 2 and (array.min() < 0 or array.max() > 255):
        return LabelImage(np.where(array < 0, VOID, array), False, name)
    if array.max() > 255:
        array = np.asarray(images.array_to_image(array, name))
    array = array.astype(np.uint8)
    if lossy and 0 < array.max() < 32:
        raise PgmaError(f"{name} holds class indices, which JPEG has blurred: save it as PNG.")
    codes, approximate = harden(array, lossy)
    if approximate and not lossy:
        # Small objects that touch, each with an id, look like the steps of a soft edge.
        exact = pack(array) if array.ndim == 3 else array
        if are_object_ids([count_ids(exact, coloured=array.ndim == 3)]):
            codes, approximate = exact, False
    if array.ndim == 3:
        colours = unpack(np.unique(codes)).astype(int)
        if (np.ptp(colours, axis=-1) <= (8 if approximate else 0)).all():
            return LabelImage((codes & 255).astype(np.uint8), False, name, (), approximate)
    return LabelImage(codes, array.ndim == 3, name, (), approximate)


def _few_values(array: NDArray[Any]) -> bool:
    return len(np.unique(array)) <= 32


def _from_painted(array: NDArray[Any], name: str, lossy: bool) -> LabelImage:
    colour, alpha = array[..., :-1], array[..., -1]
    if alpha.min() == alpha.max() > 0:
        return _from_array(colour, name, lossy)
    painted = alpha > alpha.max() / 2
    paint = (
        _from_array(colour * painted[..., None], name, lossy)
        if _few_paints(colour[painted])
        else None
    )
    # Black paint and cut-out photos say what they mean through alpha alone.
    if paint is None or not paint.codes.any():
        return LabelImage(painted.astype(np.uint8) * 255, False, name)
    return paint


def _few_paints(colours: NDArray[Any]) -> bool:
    """Whether a few colours cover nearly all of the painted pixels."""
    _, counts = np.unique(pack(colours) if colours.shape[-1] == 3 else colours, return_counts=True)
    return bool(np.sort(counts)[-32:].sum() >= 0.8 * len(colours))


def _from_image(image: Image.Image, name: str) -> LabelImage:
    lossy = image.format in ("JPEG", "MPO")
    if (turn := images.exif_turn(image)) is not None:
        image = image.transpose(turn)
    if image.mode == "P":
        palette = tuple(image.getpalette() or ())
        used = [int(index) for _, index in image.getcolors() or ()]  # type: ignore[arg-type]
        colours = [palette[3 * index : 3 * index + 3] for index in used]
        black = [i for i, colour in zip(used, colours, strict=True) if colour == (0, 0, 0)]
        # An optimiser's palette is only compression: its order means nothing.
        is_grey = all(len(set(colour)) == 1 for colour in colours)
        clear = image.info.get("transparency", 0) not in (0, b"\0")
        if not (clear or black[:1] not in ([], [0]) or (is_grey and len(used) > 8)):
            return LabelImage(np.asarray(image), False, name, palette)
        image = image.convert("RGBA")
    elif image.mode == "1":
        image = image.convert("L")
    elif image.mode in ("CMYK", "YCbCr", "PA"):
        image = image.convert("RGBA")
    return _from_array(images.to_array(np.asarray(image), name), name, lossy)


def _opened(source: ImageLike, page: int = 0) -> tuple[ImageLike, str]:
    if isinstance(source, str | os.PathLike):
        return images.open_image(source, str(source), page), str(source)
    return source, "The mask"


def read_ids(source: ImageLike) -> LabelImage:
    """An id for each object. Values are taken as they are, and never for a soft edge."""
    source, name = _opened(source)
    if isinstance(source, Image.Image):
        if source.format in ("JPEG", "MPO"):
            raise PgmaError(f"{name} holds ids of objects, which JPEG has blurred: save it as PNG.")
        with images.decoding(name):
            turn = images.exif_turn(source)
            source = np.asarray(source if turn is None else source.transpose(turn))
    ids = images.to_array(source, name)
    if ids.ndim == 3:
        grey = ids.shape[2] < 3 or (ids[..., 1:3] == ids[..., :1]).all()
        ids = ids[..., 0] if grey else pack(ids)
    if (ids.dtype.kind == "f" and (ids % 1).any()) or ids.max() >= 2**31:
        raise PgmaError(f"{name} does not hold ids of objects: give whole numbers, and 0 for none.")
    return LabelImage(np.where(ids < 0, VOID, ids.astype(np.int32)), False, name)


def read_labels(source: ImageLike, page: int = 0) -> LabelImage:
    """Every class in a mask, or in one page of a file of them."""
    source, name = _opened(source, page)
    if isinstance(source, Image.Image):
        with images.decoding(name):
            return _from_image(source, name)
    return _from_array(images.to_array(source, name), name, lossy=False)


def read_mask(
    source: ImageLike,
    value: Value | tuple[int, ...] | None = None,
    *,
    instances: bool | None = None,
) -> NDArray[np.bool_]:
    """Where the one class of a mask is, or the class that `value` picks among several.

    Ids of objects are one class. `instances` says whether the values are such ids; by default
    the mask tells.
    """
    return read_labels(source).pick(value, instances)
