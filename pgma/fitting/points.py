"""Drawing the pixels of an example that a head learns from."""

from typing import NamedTuple

import torch
from torch import Tensor

from pgma.fitting.base import View
from pgma.fitting.filters import blur, filter_bank
from pgma.maps import resize

# The shares of the points that lie anywhere, on a target, and near its outline.
ANYWHERE, ON_TARGET, NEAR_OUTLINE = 0.45, 0.25, 0.3


class Points(NamedTuple):
    """N pixels of a view, in random order. A batch of views has one more axis in front."""

    places: Tensor  # (N, 2): x and y in [-1, 1]
    filters: Tensor  # (N, WIDTH)
    truth: Tensor  # (N, T)
    weights: Tensor  # (N, T): how many pixels in N each stands for; 0 where the truth is unknown


def draw_points(view: View, count: int, generator: torch.Generator) -> Points:
    """Pixels drawn so that even a small or thin target has many."""
    side = view.image.shape[-1]
    shown = view.masks[view.known.amax(dim=(1, 2)) > 0]
    soft = blur(blur(resize(shown[None], (side // 4,) * 2)))[0]
    outlines = resize(soft * (1 - soft), (side, side))
    chance = torch.full((side, side), ANYWHERE / side**2)
    for share, maps in ((ON_TARGET, shown), (NEAR_OUTLINE, outlines)):
        chance += (
            share
            * (maps / maps.sum(dim=(1, 2), keepdim=True).clamp(min=1)).mean(dim=0).nan_to_num()
        )
    # The floor leaves something to draw from a tile of which nothing is known.
    chance *= view.known.amax(dim=0).clamp(min=1e-6)
    chance = (chance / chance.sum()).flatten()
    drawn = torch.multinomial(chance, count, replacement=True, generator=generator)

    truth, known = (each.flatten(1)[:, drawn].T for each in (view.masks, view.known))
    truth = truth / known.clamp(min=1e-6)
    # A pixel gets one label, so one target's pixels are background to every other.
    known = known.maximum((truth.amax(dim=1, keepdim=True) > 0.5).float())
    return Points(
        places=(torch.stack([drawn % side, drawn // side], dim=1) + 0.5) / side * 2 - 1,
        filters=filter_bank(view.image[None])[0].flatten(1)[:, drawn].T.contiguous(),
        truth=truth,
        weights=known / (chance[drawn, None] * side**2),
    )
