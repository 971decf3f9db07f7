"""The object inside a box."""

import torch
from torch import Tensor

from pgma.maps import mask_on_grid, resize, to_peak
from pgma.needs import Assembled, EachExample, Marks, Query, Step
from pgma.priors.base import Prior
from pgma.registry import PRIORS, Spec


def _inside(marks: Tensor, features: Tensor) -> Tensor:
    return mask_on_grid(marks, features).movedim(1, -1)


@PRIORS.register("box_cut")
class BoxCutPrior(Prior):
    """Each example's boxes, less the parts that look like what lies outside them."""

    side = "support"

    def __init__(
        self,
        *,
        layer: str,
        affinity: Spec = "self",
        unit: Spec | None = None,
        temperature: float = 0.15,
    ) -> None:
        super().__init__()
        inside = Step(_inside, Marks(), Query(layer))
        # The share of each position's look-alikes that are in the box too.
        share = Assembled(inside, affinity, layer=layer, unit=unit, temperature=temperature)
        self.needs = (EachExample(share), Marks())

    def forward(self, share: Tensor, marks: Tensor) -> Tensor:
        share = share[..., 0]
        kept = torch.sigmoid((to_peak(share * mask_on_grid(marks, share)) - 0.85) * 20)
        return (to_peak(resize(kept, marks.shape[-2:]) * marks))[:, :, None]
