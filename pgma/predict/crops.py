"""A second look at small finds: where to crop, and how the crop's mask joins the first."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.pictures import Box
from pgma.data.regions import boxes_around
from pgma.maps import resize

type Place = tuple[float, float, float]
"""A crop's left, top and side, as shares of the image's width and height."""

# A crop is this many times as wide as its find. A wider one than the most shows nothing new.
MARGIN, LEAST_SIDE, MOST_SIDE = 2.2, 0.25, 0.62
# A region narrower than this share of the image is a speck.
LEAST_FIND = 0.012
# An image with fewer pixels a side has shown the backbone all that it has.
LEAST_IMAGE_SIDE = 320
SHARE, RIM, CELLS = 0.6, 0.1, 512


def small_places(mask: NDArray[np.bool_]) -> list[Place]:
    """Crops that hold all of a mask's regions, largest first. None does if a region is large."""
    boxes = np.array(boxes_around(mask)).reshape(-1, 4) / (mask.shape[::-1] * 2)
    extents = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    places: list[Place] = []
    for index in np.argsort(-extents, kind="stable"):
        box, side = boxes[index], max(MARGIN * extents[index], LEAST_SIDE)
        if side > MOST_SIDE:
            return []
        if extents[index] >= LEAST_FIND and not any(_holds(each, box) for each in places):
            left, top = ((box[:2] + box[2:] - side) / 2).clip(0, 1 - side).tolist()
            places.append((left, top, float(side)))
    return places


def _holds(place: Place, box: NDArray[np.float64]) -> bool:
    corner, side = np.array(place[:2]), place[2]
    return bool((box[:2] >= corner).all() and (box[2:] <= corner + side).all())


def worth_cropping(size: tuple[int, int]) -> bool:
    return math.sqrt(math.prod(size)) >= LEAST_IMAGE_SIDE


def box_of(place: Place, size: tuple[int, int]) -> Box:
    """A place in the pixels of an image of `size` (width, height)."""
    (left, top, side), (width, height) = place, size
    x0, y0 = int(left * width), int(top * height)
    x1, y1 = round((left + side) * width), round((top + side) * height)
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)


def blend(whole: Tensor, close: Tensor, box: Box, size: tuple[int, int]) -> Tensor:
    """The whole image's logits, moved towards those of its crop `box`, but for the crop's rim."""
    merged = resize(whole, (CELLS, CELLS)).clone()
    x0, y0, x1, y1 = (round(each * CELLS / side) for each, side in zip(box, size * 2, strict=True))

    def ramp(start: int, stop: int) -> Tensor:
        steps = torch.linspace(0, 1 / RIM, stop - start)
        # The image's own edge hides nothing.
        return (steps + (start == 0)).minimum(steps.flip(0) + (stop == CELLS)).clamp(max=1)

    part = merged[y0:y1, x0:x1]
    part.lerp_(resize(close, part.shape), SHARE * ramp(y0, y1)[:, None] * ramp(x0, x1))
    return merged
