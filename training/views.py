"""Augmentation on the device. A group of views shares a style, as a user's own images do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from library import Library
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.masks import VOID
from pgma.data.regions import MARKS_SIDE
from pgma.maps import resize


class View(NamedTuple):
    """Rows of the library, where each pixel comes from, and how it is relit and degraded."""

    image: int
    mask: int
    warp: NDArray[np.float64]  # (2, 3)
    colour: NDArray[np.float64]  # (3, 4)
    flaws: tuple[float, ...]  # gamma, blur, noise, speckle, and the light's slope across and down


def _turn(angle: float) -> NDArray[np.float64]:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def _any_way_up(rng: np.random.Generator) -> NDArray[np.float64]:
    return _turn(rng.integers(4) * math.pi / 2) * [rng.choice([-1, 1]), 1]


@dataclass(frozen=True)
class Style:
    """`pose` is None where each view lies its own way up. A `natural` style keeps names true."""

    zoom: float
    pose: NDArray[np.float64] | None
    mirrors: bool
    colour: NDArray[np.float64]
    variety: float
    blur: float
    noise: float
    speckle: float
    natural: bool

    @classmethod
    def draw(cls, rng: np.random.Generator, *, photo: bool) -> Self:
        def sometimes(chance: float, most: float) -> float:
            return rng.uniform(0, most) * (rng.random() < chance)

        zoom = math.exp(sometimes(0.22 if photo else 0.5, math.log(3.2)))
        zoom = rng.uniform(0.5, 1) if rng.random() < 0.1 else zoom
        colour, flaws = np.eye(3, 4), (sometimes(0.1, 1), sometimes(0.1, 0.06))
        if photo and rng.random() < 0.9:
            return cls(zoom, np.eye(2), True, colour, 0.5, *flaws, 0, natural=True)
        if rng.random() < 0.3:
            colour[:, :3] = rng.dirichlet([3, 3, 3])
        elif rng.random() < 0.4:
            colour = colour[rng.permutation(3)]
        if rng.random() < 0.2:
            colour = np.array([0, 0, 0, 1]) - colour
        colour = colour * (1 - sometimes(0.3, 0.5))
        pose = None if rng.random() < 0.35 else _any_way_up(rng)
        flaws = (sometimes(0.25, 1), sometimes(0.25, 0.06), sometimes(0.15, 0.35))
        return cls(zoom, pose, False, colour, rng.uniform(0.2, 1.4), *flaws, natural=False)

    def view(self, image: int, mask: int, library: Library, rng: np.random.Generator) -> View:
        """A view that keeps a point of the mask in sight."""
        if not self.variety:
            return View(image, mask, np.eye(2, 3), self.colour, (1, 0, 0, 0, 0, 0))
        extent = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.05, 2)) / self.zoom
        extent = extent if self.zoom < 1 else extent.clip(max=1)
        point = rng.choice(library.points[mask]) if mask else rng.uniform(-1, 1, 2)
        room = np.abs(1 - extent)
        centre = (point + rng.uniform(-0.7, 0.7, 2) * extent).clip(-room, room)
        pose = _any_way_up(rng) if self.pose is None else self.pose
        pose = pose * [rng.choice([-1, 1]) if self.mirrors else 1, 1]
        tilt = _turn(rng.normal(0, 0.12) * (rng.random() < 0.4))
        warp = np.column_stack([extent[:, None] * (tilt @ pose), centre])

        gain = np.exp(self.variety * (rng.normal(0, 0.15) + rng.normal(0, 0.025, (3, 1))))
        colour = self.colour * gain + np.array([0, 0, 0, self.variety * rng.normal(0, 0.03)])
        gamma, slope = math.exp(self.variety * rng.normal(0, 0.2)), rng.normal(0, 0.06, 2)
        flaws = np.array([self.blur, self.noise, self.speckle]) * rng.uniform(0.6, 1, 3)
        return View(image, mask, warp, colour, (gamma, *flaws, *slope * self.variety))


PLAIN = Style(1, np.eye(2), False, np.eye(3, 4), 0, 0, 0, 0, natural=True)


def render(library: Library, views: Sequence[View]) -> tuple[Tensor, Tensor]:
    """(V, 3, S, S) images, and (V, 2, 256, 256): the target's cover, and what is not void."""
    device = library.images.device
    image, mask, warp, colour, flaws = (
        torch.from_numpy(np.array(each)).to(device) for each in zip(*views, strict=True)
    )
    labels = library.masks[mask][:, None]
    layers = [library.images[image].permute(0, 3, 1, 2) / 255, labels == 1, labels != VOID]
    whole = torch.cat(layers, dim=1)
    grid = F.affine_grid(warp.float(), list(whole.shape), align_corners=False)
    warped = F.grid_sample(whole, grid, padding_mode="reflection", align_corners=False)

    colour, (gamma, blur, noise, speckle, across, down) = (
        colour.float(),
        flaws.float().T[..., None, None, None],
    )
    x = torch.einsum("voc,vchw->vohw", colour[..., :3], warped[:, :3]) + colour[..., 3:, None]
    x = x.lerp(resize(F.avg_pool2d(x, 4), x.shape[-2:]), blur)
    ramp = torch.linspace(-1, 1, x.shape[-1], device=device)
    grain = resize(torch.randn_like(x[:, :1, ::3, ::3]), x.shape[-2:])
    x = x * (1 + across * ramp + down * ramp[:, None] + speckle * grain)
    x = x.clamp(0, 1) ** gamma + noise * torch.randn_like(x[:, :1])
    return x.clamp(0, 1), resize(warped[:, 3:], (MARKS_SIDE, MARKS_SIDE))
