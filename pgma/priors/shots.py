"""How many examples there are."""

from torch import Tensor

from pgma.needs import Mask
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("shots")
class ShotsPrior(Prior):
    """A constant map: zero for one example that shows the target, rising to 0.7 at ten or more.

    The other priors deserve more trust, and their best matches less, as examples are added.
    """

    def __init__(self) -> None:
        super().__init__()
        self.needs = (Mask(),)

    def forward(self, mask: Tensor) -> Tensor:
        count = (mask.amax(dim=(2, 3)) > 0).to(mask.dtype).sum(dim=1)
        return (1 - count.clamp(1, 10).rsqrt())[:, None, None, None]
