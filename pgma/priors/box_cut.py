"""The object inside a box."""

import torch
from torch import Tensor

from pgma.maps import mask_on_grid, resize, to_peak, unit_vectors
from pgma.needs import Marks, Support
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("box_cut")
class BoxCutPrior(Prior):
    """Each example's boxes, less the parts that look like what lies outside them."""

    side = "support"

    def __init__(self, *, layer: str, temperature: float = 0.15) -> None:
        super().__init__()
        self.temperature = temperature
        self.needs = (Support(layer), Marks())

    def forward(self, support: Tensor, marks: Tensor) -> Tensor:
        vectors = unit_vectors(support).flatten(2, 3)
        inside = mask_on_grid(marks, support)
        weights = (vectors @ vectors.mT / self.temperature).softmax(dim=-1)
        # The share of each position's look-alikes that are in the box too.
        share = (weights @ inside.flatten(2)[..., None].to(weights.dtype)).float()
        kept = torch.sigmoid((to_peak(share.view_as(inside) * inside) - 0.85) * 20)
        return (to_peak(resize(kept, marks.shape[-2:]) * marks))[:, :, None]
