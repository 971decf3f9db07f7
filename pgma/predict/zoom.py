"""Looking closer, for targets that are small or thin."""

import math
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.pictures import Box
from pgma.data.regions import shrink
from pgma.maps import resize

ZOOMS = (1, 2, 3, 4, 6, 8, 12, 16)
# Zoom until the target fills this much of the cells it touches, on a grid like a backbone's.
GRID, ENOUGH_FILL = 32, 0.4
# The whole view of an image this large a side loses most of its pixels, so it must fill more.
LARGE_SIDE, ENOUGH_FILL_IF_LARGE = 896, 0.6
# A tile with fewer pixels a side than this has no more detail to give.
SMALLEST_TILE = 180
OVERLAP = 0.12
TILES_AN_EXAMPLE = 4
# The whole view counts for this many tiles.
WHOLE_VOTES = 2


def most_zoom(size: tuple[int, int]) -> int:
    """The closest zoom that an image has the pixels for."""
    return max(int(math.sqrt(size[0] * size[1]) / SMALLEST_TILE), 1)


def usable_zoom(zoom: int, size: tuple[int, int]) -> int:
    """As much of a zoom as an image gains from. Even a small one gains from halved cells."""
    return min(zoom, max(most_zoom(size), 2))


def choose_zoom(masks: Iterable[NDArray[np.bool_]], limit: int) -> int:
    """The zoom at which the median example's target is well resolved."""
    needed = []
    for mask in masks if limit > 1 else ():
        for zoom in (each for each in ZOOMS if each <= min(limit, most_zoom(mask.shape[::-1]))):
            cells = shrink(mask, GRID * zoom)
            strict = zoom == 1 and mask.size >= LARGE_SIDE**2
            enough = ENOUGH_FILL_IF_LARGE if strict else ENOUGH_FILL
            if cells.square().sum() >= enough * cells.sum():
                break
        needed.append(zoom)
    return sorted(needed)[(len(needed) - 1) // 2] if needed else 1


def tiles(size: tuple[int, int], zoom: int) -> list[Box]:
    """About `zoom` squared overlapping boxes that cover an image."""
    width, height = size
    if zoom == 1:
        return [(0, 0, width, height)]

    def spans(length: int, other: int) -> list[tuple[int, int]]:
        count = min(max(round(zoom * math.sqrt(length / other)), 1), zoom * zoom, length)
        side = min(math.ceil(length / (count - OVERLAP * (count - 1))), length)
        starts = np.linspace(0, length - side, count).round().astype(int).tolist()
        return [(start, start + side) for start in starts]

    return [(x0, y0, x1, y1) for y0, y1 in spans(height, width) for x0, x1 in spans(width, height)]


def example_tiles(mask: NDArray[np.bool_], boxes: list[Box], count: int) -> list[Box]:
    """The tiles that show the most of an example's target, at most `count`."""
    if len(boxes) == 1:
        return boxes
    areas = [int(np.count_nonzero(mask[y0:y1, x0:x1])) for x0, y0, x1, y1 in boxes]
    order = sorted(range(len(boxes)), key=lambda index: -areas[index])[:count]
    return [boxes[index] for index in order if areas[index] or not any(areas)]


def gated(logits: Tensor, presence: float) -> Tensor:
    """Logits as they are if the target is present, and else scaled by its chance to be."""
    if presence > 0:
        return logits
    log_probability = F.logsigmoid(logits) + F.logsigmoid(torch.tensor(presence))
    return (log_probability - torch.log1p(-log_probability.exp())).clamp(-12, 0)


def not_empty(logits: Tensor) -> Tensor:
    """Logits for a target that is known to be present, raised until they peak at one or more."""
    return logits + (1 - logits.max()).clamp(min=0)


class Mosaic:
    """Blends the logits of an image's tiles into one map."""

    def __init__(self, size: tuple[int, int], tile: Box, cells: int) -> None:
        self.scale = min(cells / max(min(tile[2] - tile[0], tile[3] - tile[1]), 1), 1.0)
        shape = [max(round(side * self.scale), 1) for side in size[::-1]]
        self.total, self.weight = torch.zeros(shape), torch.zeros(shape)

    def add(self, logits: Tensor, box: Box) -> None:
        x0, y0, x1, y1 = (round(each * self.scale) for each in box)
        place = (slice(y0, y1), slice(x0, x1))
        rows, columns = self.total[place].shape
        if rows and columns:
            # A tile knows least about its rim.
            down, across = (1.01 - torch.linspace(-1, 1, n).abs() for n in (rows, columns))
            weight = down[:, None] * across
            self.total[place] += resize(logits, (rows, columns)) * weight
            self.weight[place] += weight

    def blended(self) -> Tensor:
        return self.total / self.weight.clamp(min=1e-6)

    def merged(self, whole: Tensor, zoom: int) -> Tensor:
        """The tiles' map, with whatever the whole view found that is too large for a tile.

        Tiles lack context, so the whole view also has a vote everywhere, less as it sees less.
        """
        radius = max(whole.shape[-1] // 16, 1)
        window = (2 * radius + 1, 1, radius)
        large = F.max_pool2d(-F.max_pool2d(-whole[None], *window), *window)[0]
        blended = self.blended()
        if blended.max() <= 0:
            return whole
        close = torch.maximum(blended, resize(large, blended.shape))
        return close.lerp(resize(whole, close.shape), WHOLE_VOTES / (WHOLE_VOTES + zoom**2))
