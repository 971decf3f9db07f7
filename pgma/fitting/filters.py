"""A filter bank over a Gaussian pyramid: colour, edges, ridges and texture at each pixel.

No filter has a direction, so that what is learnt from one crack holds for a crack that runs
another way.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.maps import resize

LEVELS = 6
# An image's side must be a multiple of this.
STRIDE = 2 ** (LEVELS - 1)
# The first maps are colours, in threes. The rest are contrasts, which a change of light scales.
COLOURS = 12
WIDTH = COLOURS + 3 * (LEVELS + 2) + 4 * LEVELS + 2 * (LEVELS - 1)


def blur(maps: Tensor) -> Tensor:
    """A 3 x 3 binomial blur of (B, C, H, W) maps."""
    x = F.pad(maps, (1, 1, 1, 1), mode="replicate")
    x = x[..., :-2, :] + 2 * x[..., 1:-1, :] + x[..., 2:, :]
    return (x[..., :-2] + 2 * x[..., 1:-1] + x[..., 2:]) / 16


def _derivatives(colour: Tensor) -> Tensor:
    """Brightness's slope, the difference and sum of its Hessian's eigenvalues, and hue's slope."""
    x = F.pad(colour, (1, 1, 1, 1), mode="replicate")
    east, west = x[..., 1:-1, 2:], x[..., 1:-1, :-2]
    south, north = x[..., 2:, 1:-1], x[..., :-2, 1:-1]
    slope = ((east - west).square() + (south - north).square()).sqrt() / 2
    xx, yy = ((a + b - 2 * colour)[:, :1] for a, b in ((east, west), (south, north)))
    xy = (x[:, :1, 2:, 2:] + x[:, :1, :-2, :-2] - x[:, :1, 2:, :-2] - x[:, :1, :-2, 2:]) / 4
    ridge = ((xx - yy).square() + 4 * xy.square()).sqrt()
    return torch.cat([slope[:, :1], ridge, xx + yy, slope[:, 1:].sum(dim=1, keepdim=True)], dim=1)


def filter_bank(images: Tensor) -> Tensor:
    """(B, WIDTH, S, S) maps, from (B, 3, S, S) RGB in [0, 1]."""
    red, green, blue = images.split(1, dim=1)
    colour = torch.cat([(red + green + blue) / 3 - 0.5, red - green, (red + green) / 2 - blue], 1)
    colours, local = [colour], list[Tensor]()
    for level in range(LEVELS):
        colour = blur(F.avg_pool2d(colour, 2) if level else colour)
        maps = [_derivatives(colour)]
        if level:
            # Texture: how much the finest level bends, and how steep the last level is, near by.
            finer = local[-1]
            bends = finer[:, 2:3].abs() if level == 1 else finer[:, 4:5]
            maps.append(blur(F.avg_pool2d(torch.cat([bends, finer[:, :1]], dim=1), 2)))
        colours.append(colour)
        local.append(torch.cat(maps, dim=1))

    mean = colours[2].mean(dim=(2, 3), keepdim=True)
    spread = (colours[2] - mean).square().mean(dim=(2, 3), keepdim=True).sqrt() + 0.02
    colours = [resize(each, images.shape[-2:]) for each in colours]
    near, far = colours[1], colours[3]
    pairs = [*pairwise(colours), (near, colours[4]), (near, colours[6])]
    # Relative to the image's own contrast, so that exposure does not matter.
    contrasts = [(a - b) / spread[:, :1] for a, b in pairs]
    contrasts += [resize(each / spread[:, :1], images.shape[-2:]) for each in local]
    return torch.cat([near, far, (near - mean) / spread, (far - mean) / spread, *contrasts], dim=1)
