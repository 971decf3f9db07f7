"""An image that is decoded only when, and only as finely as, it is needed."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from pgma.data import images
from pgma.data.bands import select_bands
from pgma.data.images import File, ImageLike
from pgma.errors import PgmaError

if TYPE_CHECKING:
    from pgma.data.tiff import Tiff

Box = tuple[int, int, int, int]

# No backbone looks at more than this, so a larger JPEG need not be decoded in full.
PREVIEW_SIDE = 900
_SIDEWAYS = (
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSPOSE,
    Image.Transpose.TRANSVERSE,
)


class Picture:
    """An upright RGB image from a path, a Pillow image, an array, a tensor or a file's bytes.

    `page` picks a picture from a stack, and counts from 0. `bands` count from 1: one is shown as
    grey, and two or three as red, green and blue. `notes` say what of the file is not used.

    It takes its own copy, so it outlives changes to its source. `size` is (width, height).
    """

    def __init__(
        self,
        source: ImageLike | bytes,
        name: str = "The image",
        *,
        page: int = 0,
        bands: Sequence[int] | None = None,
    ) -> None:
        self.name = name
        self.page = page
        self.bands = None if bands is None else tuple(bands)
        self.notes: tuple[str, ...] = ()
        self._file: bytes | None = None
        # What holds the values before they became 8-bit RGB, unless they already were.
        self.original: File | NDArray[Any] | None = None
        self.turn: Image.Transpose | None = None
        self._resized: dict[int, torch.Tensor] = {}
        self._digest: str | None = None
        if isinstance(source, str | os.PathLike):
            self.name = str(source)
        if isinstance(source, str | os.PathLike | bytes):
            if tiff := images.open_tiff(source, self.name):
                self._open_tiff(tiff, source)
            else:
                self._open(source)
            return
        images.check_page(page, 1, name)
        if isinstance(source, Image.Image):
            images.check_size(source.size, name)
            with images.decoding(name):
                self.turn = images.exif_turn(source)
                self.image = self._upright(source.copy(), self.bands)
                if source.mode != "RGB" or bands:
                    self.original = np.asarray(images.in_bands(source))
        else:
            self.image = self._upright(images.render_array(source, self.bands, name))
            self.original = images.to_bands(source, name, many=bands is not None).copy()
        self.size = self.image.size

    @staticmethod
    def of(source: ImageLike | Picture) -> Picture:
        return source if isinstance(source, Picture) else Picture(source)

    def _open(self, source: File) -> None:
        self.original = self._file = images.read_file(source)
        header = images.open_image(self._file, self.name, self.page)
        with images.decoding(self.name):
            self.turn = images.exif_turn(header)
            # A camera's MPO is one photo with previews.
            if header.format != "MPO" and getattr(header, "is_animated", False):
                self.notes = ("only one of its frames is used",)
            if self.bands is not None:
                count = len(images.in_bands(header).getbands())
                select_bands(count, None, self.bands, self.name)
        self.size = self._turned(header.size)

    def _open_tiff(self, tiff: Tiff, source: File) -> None:
        page = images.tiff_page(tiff, self.page)
        with images.decoding(self.name):
            self.turn = images.TURNS.get(page.orientation)
            self.size = self._turned(page.size)
            self.notes = tiff.select(page, self.bands).notes + tiff.notes
            if len(tiff.pages) == 1:
                self.original = self._file = images.read_file(source)
            else:
                # A stack may be larger than memory, so this page's pixels are the copy.
                self.original, self._digest = source, tiff.digest()
                self.image = self._upright(tiff.image(page, self.bands))

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self.turn in _SIDEWAYS else size

    def _upright(self, image: Image.Image, bands: Sequence[int] | None = None) -> Image.Image:
        image = images.to_rgb(image, bands, self.name)
        return image if self.turn is None else image.transpose(self.turn)

    def _decode(self, at_least: int | None) -> Image.Image:
        assert self._file is not None
        with images.decoding(self.name):
            if tiff := images.open_tiff(self._file, self.name):
                return self._upright(tiff.image(images.tiff_page(tiff, 0), self.bands))
            image = images.open_image(self._file, self.name)
            if (deep := images.deep_colour(image, self._file)) is not None:
                return self._upright(images.render_array(deep, self.bands, self.name))
            if at_least:
                image.draft(None, (at_least, at_least))
            image.load()
            return self._upright(image, self.bands)

    @cached_property
    def image(self) -> Image.Image:
        """Every pixel."""
        return self._decode(None)

    @cached_property
    def preview(self) -> Image.Image:
        """The image, smaller if it is far larger than a backbone's input."""
        if min(self.size) < 2 * PREVIEW_SIDE:
            return self.image
        image = self._decode(PREVIEW_SIDE) if self._file else self.image
        return image.reduce(max(min(image.size) // PREVIEW_SIDE, 1))

    @cached_property
    def key(self) -> str:
        """A digest of the content, and of which page and bands of a file it is."""
        digest = self._digest or _sha256(
            self._file or repr(self.size).encode() + self.image.tobytes()
        )
        if self.page or self.bands:
            digest = _sha256(" ".join(map(str, [digest, self.page, *(self.bands or ())])).encode())
        return digest[:32]

    def pixels(self, side: int) -> torch.Tensor:
        """The image squeezed to a square: (side, side, 3) bytes."""
        if side not in self._resized:
            source = self.preview if side <= PREVIEW_SIDE else self.image
            square = source.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3.0)
            self._resized[side] = torch.from_numpy(np.array(square))
        return self._resized[side]

    def crop(self, box: Box) -> Picture:
        """The part within (x0, y0, x1, y1)."""
        return self if box == (0, 0, *self.size) else Picture(self.image.crop(box), self.name)

    def release(self) -> None:
        """Free the full-size pixels, if they can be decoded again."""
        if self._file:
            vars(self).pop("image", None)

    def align(self, mask: NDArray[np.uint8], name: str = "The mask") -> NDArray[np.uint8]:
        """A mask as it lies on the upright image. It may have been drawn before EXIF turned it."""
        height, width = mask.shape
        if (width, height) == self.size:
            return mask
        if self.turn in _SIDEWAYS and (height, width) == self.size:
            return np.array(Image.fromarray(mask).transpose(self.turn))
        raise PgmaError(
            f"{name} is {width} x {height}, but its image ({self.name}) is {self.size[0]} x "
            f"{self.size[1]}: use the mask that belongs to it, at the same size."
        )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
