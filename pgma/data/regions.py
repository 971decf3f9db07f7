"""Boxes and small copies of masks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from pgma.data.pictures import Box

MARKS_SIDE = 256


def shrink(mask: NDArray[Any], side: int = MARKS_SIDE) -> torch.Tensor:
    """How much of each cell of a square grid a mask covers. Even one pixel leaves a trace."""
    coverage = Image.fromarray(mask.astype(np.float32)).resize((side, side), Image.Resampling.BOX)
    return torch.from_numpy(np.array(coverage)).clamp(0, 1)


def enlarge(values: torch.Tensor, size: tuple[int, int]) -> NDArray[np.float32]:
    """A map of a whole image, at its `size` (width, height)."""
    import cv2

    return np.asarray(cv2.resize(values.numpy(), size), np.float32)


def fill_boxes(boxes: Iterable[Sequence[float]], size: tuple[int, int]) -> NDArray[np.bool_]:
    """The pixels that (x0, y0, x1, y1) boxes touch, in an image of `size` (width, height)."""
    mask = np.zeros(size[::-1], bool)
    for box in boxes:
        x0, y0 = (max(int(np.floor(each)), 0) for each in box[:2])
        x1, y1 = (max(int(np.ceil(each)), 0) for each in box[2:])
        mask[y0:y1, x0:x1] = True
    return mask


def bounds(mask: NDArray[np.bool_]) -> Box:
    """The box round all of a mask, or zeros if it is empty."""
    return (Image.fromarray(mask).getbbox() if mask.size else None) or (0, 0, 0, 0)


def boxes_around(mask: NDArray[np.bool_]) -> list[Box]:
    """A box round each connected region of a mask."""
    import cv2

    stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:, :4].tolist()
    return [(x, y, x + width, y + height) for x, y, width, height in stats]
