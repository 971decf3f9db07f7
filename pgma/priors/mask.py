"""The examples' masks as a prior."""

from torch import Tensor

from pgma.needs import Mask
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("mask")
class MaskPrior(Prior):
    """Each example's mask, or whatever stands in for it."""

    side = "support"

    def __init__(self, *, layer: str) -> None:
        super().__init__()
        self.needs = (Mask(layer),)

    def forward(self, mask: Tensor) -> Tensor:
        return mask[:, :, None]
