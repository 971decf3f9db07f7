"""Telling a mask's classes from the blends that anti-aliasing and JPEG leave between them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Colours closer than this, in a mask known to be soft, are one paint.
SAME_PAINT = 48
# A grey mask whose values are all below this, void aside, holds class indices.
LARGEST_PLAIN_INDEX = 32


def pack(colours: NDArray[Any]) -> NDArray[np.int32]:
    """(..., 3) colours as 0xRRGGBB."""
    red, green, blue = (colours[..., index].astype(np.int32) for index in range(3))
    return red << 16 | green << 8 | blue


def unpack(codes: NDArray[Any]) -> NDArray[Any]:
    """0xRRGGBB as (..., 3) colours."""
    return np.stack([codes >> 16, codes >> 8 & 255, codes & 255], axis=-1)


def harden(array: NDArray[np.uint8], lossy: bool) -> tuple[NDArray[Any], bool]:
    """A grey or RGB mask's codes with each blend given to the nearest paint, and if any was."""
    codes = pack(array) if array.ndim == 3 else array
    values = np.flatnonzero(np.bincount(codes.ravel()))
    plain = array.ndim == 2 and values[values != 255].max(initial=0) <= LARGEST_PLAIN_INDEX
    if len(values) <= 2 or (plain and not lossy):
        return codes, False

    import cv2

    places = np.searchsorted(values, codes)
    counts = np.bincount(places.ravel())
    colours = unpack(values) if array.ndim == 3 else np.repeat(values[:, None], 3, axis=1)
    light = colours.sum(axis=1).astype(np.float32)[places]
    window = np.ones((3, 3), np.uint8)
    darkest, lightest = cv2.erode(light, window), cv2.dilate(light, window)

    def share(where: NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.bincount(places[where], minlength=len(values)) / counts

    # A paint has flat areas. A blend lies on a slope, between something darker and lighter.
    solid = share(lightest - darkest <= (12 if lossy else 0)) >= 0.2
    sloping = share((darkest < light) & (light < lightest)) >= 0.7
    blends = ~solid & sloping
    if not lossy and blends.sum() < max(3, (~solid).sum() / 4):
        return codes, False

    paints = [0] if values[0] == 0 else []
    for index in np.argsort(-counts, kind="stable"):
        if solid[index] and all(_apart(colours[index], colours[each]) for each in paints):
            paints.append(int(index))
    # A thin stroke has no flat area: its paint is the farthest colour from the background.
    if len(paints) <= 1:
        base = colours[paints[0]] if paints else colours[0]
        farthest = int(np.abs(colours - base).sum(axis=1).argmax())
        paints = [paints[0] if paints else 0] + [farthest] * _apart(colours[farthest], base)
    nearest = np.square(colours[:, None] - colours[paints]).sum(axis=-1).argmin(axis=1)
    hardened = values[paints]
    hardened[colours[paints].max(axis=1) < SAME_PAINT] = 0
    return hardened.astype(codes.dtype)[nearest][places], True


def _apart(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return bool(np.abs(one - other).max() >= SAME_PAINT)
