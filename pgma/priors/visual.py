"""The visual prior as the PGMA-Net paper writes it."""

import torch
from torch import Tensor

from pgma.maps import mean_over_shots, minmax
from pgma.needs import Mask, Output
from pgma.priors.base import Prior
from pgma.registry import PRIORS, Spec


@PRIORS.register("visual")
class VisualPrior(Prior):
    """The highest cross-affinity with any marked position, min-max scaled for each example."""

    def __init__(self, *, layer: str, affinity: Spec = "cross") -> None:
        super().__init__()
        self.needs = (Output("affinity", affinity, layer=layer), Mask(layer))

    def forward(self, affinity: Tensor, mask: Tensor) -> Tensor:
        best = torch.amax(affinity * (mask >= 0.5)[:, None, None], dim=(-2, -1))
        return mean_over_shots(minmax(best.movedim(-1, 1)), mask)[:, None]
