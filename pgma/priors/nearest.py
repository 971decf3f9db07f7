"""Nearest neighbours in the examples, on an absolute scale."""

import torch
from torch import Tensor

from pgma.maps import mask_on_grid, widen
from pgma.needs import Known, Mask, Output
from pgma.priors.base import Prior
from pgma.priors.pieces import pieces
from pgma.registry import PRIORS, Spec


def _best(affinity: Tensor, where: Tensor) -> Tensor:
    return torch.cat([(rows * where).amax(dim=-1) for (rows,) in pieces(affinity, 1)], dim=1)


@PRIORS.register("nearest")
class NearestPrior(Prior):
    """The cosine with the nearest marked position, with the nearest other, and the lead.

    Nothing is min-max scaled, so the maps stay low when the target is absent.
    """

    width = 3

    def __init__(self, *, layer: str, affinity: Spec = "cross") -> None:
        super().__init__()
        self.needs = (Output("affinity", affinity, layer=layer), Mask(layer), Known(layer))

    def forward(self, affinity: Tensor, mask: Tensor, known: Tensor) -> Tensor:
        mask, known = (mask_on_grid(x, affinity).flatten(1)[:, None, None] for x in (mask, known))
        affinity = affinity.flatten(3)
        marked, other = (
            widen(_best(affinity, where.to(affinity.dtype))).clamp(0, 1)
            for where in (mask >= 0.5, mask < 0.2 * known)
        )
        return torch.stack([marked, other, torch.sigmoid((marked - other) * 8)], dim=1)
