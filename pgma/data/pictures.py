"""An image that is decoded only when, and only as finely as, it is needed."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from pgma.data import images
from pgma.data.images import ImageLike
from pgma.errors import PgmaError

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
        self._turn: Image.Transpose | None = None
        self._resized: dict[int, torch.Tensor] = {}
        if isinstance(source, str | os.PathLike):
            self.name = str(source)
            source = images.read_file(source)
        if isinstance(source, bytes):
            self._file = source
            header = images.open_image(source, self.name)
            with images.decoding(self.name):
                if page:
                    header.seek(page)
                self._turn = images.exif_turn(header)
            width, height = header.size
            self.size = (height, width) if self._turn in _SIDEWAYS else (width, height)
            return
        if isinstance(source, Image.Image):
            images.check_size(source.size, name)
            with images.decoding(name):
                self._turn = images.exif_turn(source)
                self.image = self._upright(source.copy())
        else:
            self.image = self._upright(images.array_to_image(images.to_array(source, name), name))
        self.size = self.image.size

    @staticmethod
    def of(source: "ImageLike | Picture") -> "Picture":
        return source if isinstance(source, Picture) else Picture(source)

    def _upright(self, image: Image.Image) -> Image.Image:
        if self.bands:
            planes = image.split()
            if not all(1 <= band <= len(planes) for band in self.bands) or len(self.bands) > 3:
                raise PgmaError(f"{self.name} has {len(planes)} bands: pick up to three of them.")
            picked = [planes[band - 1] for band in self.bands]
            picked += [Image.new("L", image.size)] * (len(picked) == 2)
            image = picked[0] if len(picked) == 1 else Image.merge("RGB", picked)
        image = images.to_rgb(image, self.name)
        return image if self._turn is None else image.transpose(self._turn)

    def _decode(self, at_least: int | None) -> Image.Image:
        assert self._file is not None
        image = images.open_image(self._file, self.name)
        with images.decoding(self.name):
            if self.page:
                image.seek(self.page)
            elif (deep := images.deep_colour(image, self._file)) is not None:
                image = images.array_to_image(deep, self.name)
            if at_least:
                image.draft(None, (at_least, at_least))
            image.load()
            return self._upright(image)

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
        """A digest of the content."""
        content = self._file or repr(self.size).encode() + self.image.tobytes()
        if self._file and (self.page or self.bands):
            content += repr((self.page, self.bands)).encode()
        return hashlib.sha256(content).hexdigest()[:32]

    def pixels(self, side: int) -> torch.Tensor:
        """The image squeezed to a square: (side, side, 3) bytes."""
        if side not in self._resized:
            source = self.preview if side <= PREVIEW_SIDE else self.image
            square = source.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3.0)
            self._resized[side] = torch.from_numpy(np.array(square))
        return self._resized[side]

    def crop(self, box: Box) -> "Picture":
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
        if self._turn in _SIDEWAYS and (height, width) == self.size:
            return np.array(Image.fromarray(mask).transpose(self._turn))
        raise PgmaError(
            f"{name} is {width} x {height}, but its image ({self.name}) is {self.size[0]} x "
            f"{self.size[1]}: use the mask that belongs to it, at the same size."
        )
