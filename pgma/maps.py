"""Tensor operations on maps, whose last two axes are height and width."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

EPSILON = 1e-8


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """The number type that `widen` gives."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def widen(values: Tensor) -> Tensor:
    """Values in fp32, or in fp64 if they already are."""
    return values.to(wide_dtype(values.dtype))


def minmax(maps: Tensor) -> Tensor:
    """Stretch each map to [0, 1] (equation 2). A constant map becomes zero."""
    maps = widen(maps)
    low = maps.amin(dim=(-2, -1), keepdim=True)
    spread = maps.amax(dim=(-2, -1), keepdim=True) - low
    # The floor keeps rounding noise on a constant map from being stretched into a pattern.
    return (maps - low) / spread.clamp(min=1e-4)


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resample maps with any leading axes. Shrinking averages, so thin things leave a trace."""
    height, width = maps.shape[-2:]
    if (height, width) == tuple(size):
        return maps
    if (height, width) == (1, 1):
        return maps.expand(*maps.shape[:-2], *size)
    flat = maps if maps.ndim == 4 else maps.reshape(-1, 1, height, width)
    if height % size[0] == 0 and width % size[1] == 0:
        flat = F.avg_pool2d(flat, (height // size[0], width // size[1]))
    elif height > size[0] or width > size[1]:
        flat = F.interpolate(widen(flat), tuple(size), mode="bilinear", antialias=True)
    else:
        flat = F.interpolate(flat, tuple(size), mode="bilinear")
    return flat.reshape(*maps.shape[:-2], *size)


def to_peak(maps: Tensor) -> Tensor:
    """Scale each non-negative map so that its peak is one. An empty map stays empty."""
    return maps / maps.amax(dim=(-2, -1), keepdim=True).clamp(min=EPSILON)


def mask_on_grid(masks: Tensor, features: Tensor) -> Tensor:
    """Masks on the grid of `features`, with the fullest cell at one however thin the target."""
    return to_peak(resize(masks, features.shape[-2:]))


def unit_vectors(features: Tensor) -> Tensor:
    """(..., C, h, w) features as (..., h, w, C) vectors of length one."""
    vectors = rearrange(features, "... c h w -> ... h w c")
    # `F.normalize` would give fp32 under a GPU's autocast, and its floor rounds to zero in fp16.
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp(min=1e-7)
    return vectors / lengths.to(vectors.dtype)


def dot_products(rows: Tensor, columns: Tensor) -> Tensor:
    """From (B, N, C) and (B, M, C) vectors, (B, N, M)."""
    if torch.compiler.is_compiling() or not rows.is_cpu or rows.shape[0] != columns.shape[0]:
        return rows @ columns.mT
    # On a CPU the batched product first transposes in memory, which can take longer than it does.
    return stack([own @ other.T for own, other in zip(rows, columns, strict=True)])


def stack(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.stack`, with no copy of a lone tensor."""
    return tensors[0][None] if len(tensors) == 1 else torch.stack(list(tensors))


def masked_mean(support: Tensor, mask: Tensor) -> Tensor:
    """The prototype: the mean over shots of each one's mean feature under its mask.

    Takes (B, K, C, h, w) and (B, K, h, w), and gives (B, C). Empty masks do not count.
    """
    area = mask.sum(dim=(-2, -1), keepdim=True)
    weights = rearrange(mask / area.clamp(min=EPSILON), "b k h w -> b 1 (k h w)")
    total = weights.to(support.dtype) @ rearrange(support, "b k c h w -> b (k h w) c")
    return total[:, 0] / (area > 0).sum(dim=1).clamp(min=1)[:, 0]


def mean_over_shots(maps: Tensor, mask: Tensor) -> Tensor:
    """Average (B, K, ...) maps over the shots whose (B, K, h, w) mask is not empty."""
    counts = (mask.amax(dim=(-2, -1)) > 0).to(maps.dtype)
    weights = counts / counts.sum(dim=1, keepdim=True).clamp(min=1)
    return (maps * weights.reshape(*weights.shape, *[1] * (maps.ndim - 2))).sum(dim=1)
