"""A small U-Net that sees objects in a target's rough mask."""

from itertools import pairwise

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

WIDTHS = (32, 48, 64, 96, 96)
STRIDE = 2 ** len(WIDTHS)


def network_input(image: NDArray[np.uint8], probability: NDArray[np.float32]) -> Tensor:
    """(4, H, W): colours, relative to those on and beside the target, and the target's chance."""
    near = cv2.dilate((probability > 0.5).view(np.uint8), np.ones((9, 9), np.uint8))
    mean, spread = cv2.meanStdDev(image, mask=near if near.any() else None)
    colours = (torch.tensor(image) - torch.tensor(mean).float().T) / (float(spread.mean()) + 4)
    chance = 2 * torch.from_numpy(probability)[..., None] - 1
    return torch.cat([colours.asinh(), chance], dim=2).permute(2, 0, 1)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(F.relu(x))


class BorderNet(nn.Module):
    """From (B, 4, H, W) inputs, the logits of three maps.

    They are whether a pixel is on an object, how deep in it from 0 at its rim to 1 at its centre,
    and whether it is on a border between two. No layer normalises, so tiles agree where they meet.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(4, WIDTHS[0], 4, 2, 1), _Residual(WIDTHS[0]))
        self.downs = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.Conv2d(fine, coarse, 3, 2, 1), _Residual(coarse))
            for fine, coarse in pairwise(WIDTHS)
        )
        self.ups = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(WIDTHS))
        self.merges = nn.ModuleList(
            nn.Sequential(*(_Residual(width) for _ in range(2 if level else 1)))
            for level, width in enumerate(WIDTHS[:-1])
        )
        self.head = nn.Sequential(
            nn.ReLU(), nn.Conv2d(WIDTHS[0], 12, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        height, width = inputs.shape[-2:]
        x = F.pad(inputs, (0, -width % STRIDE, 0, -height % STRIDE))
        levels = [self.stem(x.contiguous(memory_format=torch.channels_last))]
        for down in self.downs:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for up, merge in zip(self.ups[::-1], self.merges[::-1], strict=True):  # type: ignore[arg-type]
            x = merge(levels.pop() + F.interpolate(up(F.relu(x)), scale_factor=2))
        return self.head(x)[..., :height, :width].float()
