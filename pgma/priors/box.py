"""A box in place of a mask."""

from torch import Tensor

from pgma.needs import Marks
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("box")
class BoxPrior(Prior):
    """Each example's boxes, filled."""

    side = "support"
    needs = (Marks(),)

    def forward(self, marks: Tensor) -> Tensor:
        return marks[:, :, None]
