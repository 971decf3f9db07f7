"""Random changes to a whole batch of training images, on the device that holds it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.errors import PgmaError, unknown_name

GREY = 0.45
NOISY_SHARE = 0.3


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Flips, and at most this much of each change. The defaults are PGMA-Net's.

    - `scale`, `stretch`: how much larger or smaller an image gets, and wider or narrower.
    - `degrees`, `shift`: how far it turns, and moves as a share of its side.
    - `light`: the change of its brightness, contrast and saturation.
    - `noise`: Gaussian, in grey levels, on `NOISY_SHARE` of the images.
    """

    scale: float = 0.25
    stretch: float = 0.0
    degrees: float = 10.0
    shift: float = 0.0
    light: float = 0.0
    noise: float = 0.0

    @classmethod
    def of(cls, setting: bool | Mapping[str, float] | None) -> Self | None:
        """What the setting `augment` asks for."""
        if not isinstance(setting, Mapping):
            return cls() if setting else None
        known = [each.name for each in fields(cls)]
        for name, amount in setting.items():
            if name not in known:
                raise unknown_name("augmentation", name, known)
            if not isinstance(amount, int | float) or not 0 <= amount < math.inf:
                raise PgmaError(f"The augmentation {name} is {amount!r}: give a number from 0 up.")
        return cls(**setting)

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 3, H, W) images, and their (N, 2, h, w) cover of the target and of what is not void.

        The target stays in view, and what comes into view is void.
        """
        motion = self._motion(len(images), images.device)
        lost = _warp(labels, motion)[:, 0].sum(dim=(1, 2)) < labels[:, 0].sum(dim=(1, 2)) / 4
        motion = torch.where(lost[:, None, None], torch.eye(2, 3, device=images.device), motion)
        images = _warp(images - GREY, motion) + GREY
        if self.light:
            bright, contrast, colour = _factors(self.light, 3, len(images), images.device)
            grey = images.mean(dim=1, keepdim=True)
            images = grey.lerp(images, colour[:, None, None, None])
            mean = grey.mean(dim=(2, 3), keepdim=True)
            images = mean.lerp(images, contrast[:, None, None, None]) * bright[:, None, None, None]
        if self.noise:
            share = torch.rand(len(images), 1, 1, 1, device=images.device) / NOISY_SHARE
            images = images.addcmul(
                torch.randn_like(images), share * (share < 1) * self.noise / 255
            )
        return images.clamp(0, 1), _warp(labels, motion).clamp(0, 1)

    def _motion(self, count: int, device: torch.device) -> Tensor:
        """(N, 2, 3): where each output pixel is read from."""
        (scale,), (stretch,) = (_factors(x, 1, count, device) for x in (self.scale, self.stretch))
        flip, turn, x, y = 2 * torch.rand(4, count, device=device) - 1
        across, down = (scale * stretch.sqrt()).copysign(flip), scale / stretch.sqrt()
        angle = turn * math.radians(self.degrees)
        cos, sin, reach = angle.cos(), angle.sin(), 2 * self.shift
        entries = [cos * across, -sin * down, x * reach, sin * across, cos * down, y * reach]
        return torch.stack(entries, dim=1).view(count, 2, 3)


def _factors(amount: float, kinds: int, count: int, device: torch.device) -> Tensor:
    """(kinds, count) factors from 1 / (1 + amount) to 1 + amount."""
    return ((2 * torch.rand(kinds, count, device=device) - 1) * math.log1p(amount)).exp()


def _warp(maps: Tensor, motion: Tensor) -> Tensor:
    # `affine_grid` takes a product with three columns, which is very slow on a GPU.
    y, x = ((2 * torch.arange(n, device=maps.device) + 1) / n - 1 for n in maps.shape[-2:])
    across, down, offset = motion[:, None, None].unbind(dim=-1)
    grid = across * x[:, None] + (down * y[:, None, None] + offset)
    return F.grid_sample(maps, grid, align_corners=False)
