"""Choosing which of an image's bands to show, and showing them in 8 bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pgma.data.intensity import full_scale, to_8_bits
from pgma.errors import PgmaError


@dataclass(frozen=True)
class Selection:
    """Indices, from 0, of the bands that are shown and of alpha. `notes` name any others."""

    shown: tuple[int, ...]
    alpha: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def indices(self) -> tuple[int, ...]:
        return self.shown if self.alpha is None else (*self.shown, self.alpha)


def select_bands(
    count: int, alpha: int | None, bands: Sequence[int] | None, name: str
) -> Selection:
    """The `bands` asked for, which count from 1; by default the first three, and alpha."""
    if bands is not None:
        if not 1 <= len(bands) <= 3:
            raise PgmaError(f"{len(bands)} bands are given: pick one for grey, or up to three.")
        for band in bands:
            if band not in range(1, count + 1):
                held = "only band 1" if count == 1 else f"bands 1 to {count}"
                raise PgmaError(f"{name} has no band {band}: it has {held}.")
        return Selection(tuple(int(band) - 1 for band in bands))
    colour = [index for index in range(count) if index != alpha]
    notes: tuple[str, ...] = ()
    if unused := [str(index + 1) for index in colour[3:]]:
        listed = " and ".join(unused) if len(unused) < 3 else f"{unused[0]} to {unused[-1]}"
        which = f"band {listed} is" if len(unused) == 1 else f"bands {listed} are"
        notes = (f"{which} not used (--bands picks others)",)
    return Selection(tuple(colour[:3]), alpha, notes)


def render(
    values: NDArray[Any],
    has_alpha: bool,
    name: str,
    *,
    nodata: float | None = None,
    inverted: bool = False,
    premultiplied: bool = False,
    refuse_normalised: bool = False,
) -> Image.Image:
    """(H, W, C) bands of any number type as an 8-bit image. Alpha, if there is one, is last."""
    colour = values[..., :-1] if has_alpha else values
    alpha = full_scale(values[..., -1:]) if has_alpha else None
    valid = None
    if nodata is not None:
        with np.errstate(over="ignore"):
            valid = colour != nodata
    if alpha is not None:
        valid = alpha > 0 if valid is None else valid & (alpha > 0)
    pixels = to_8_bits(colour, valid, name, refuse_normalised=refuse_normalised)
    if inverted:
        pixels = 255 - pixels
    if pixels.shape[2] == 2:
        pixels = np.pad(pixels, ((0, 0), (0, 0), (0, 1)))
    if alpha is None:
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    rgba = np.dstack([np.broadcast_to(pixels, (*pixels.shape[:2], 3)), alpha])
    layout = "RGBa" if premultiplied else "RGBA"
    return Image.frombytes("RGBA", rgba.shape[1::-1], rgba.tobytes(), "raw", layout)


def usual_alpha(count: int) -> int | None:
    """The alpha of an array or a Pillow image, in which it is the last of two or four bands."""
    return count - 1 if count in (2, 4) else None
