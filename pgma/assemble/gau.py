"""The General Assemble Unit."""

from einops import rearrange
from torch import Tensor

from pgma import maps
from pgma.assemble.base import Assembler
from pgma.registry import ASSEMBLERS


@ASSEMBLERS.register("gau")
class GAU(Assembler):
    """`minmax(softmax(A / temperature) @ p)` (equation 8), for all priors in one product.

    Examples are averaged; with `joint`, one softmax spans them, so that the closest wins.
    """

    def __init__(
        self, *, temperature: float = 1.0, minmax: bool = True, joint: bool = False
    ) -> None:
        super().__init__()
        self.temperature, self.minmax, self.joint = temperature, minmax, joint

    def weigh(self, affinity: Tensor) -> Tensor:
        scores = affinity if self.temperature == 1 else affinity / self.temperature
        weights = scores.flatten(3 if self.joint else 4).softmax(dim=-1).reshape(affinity.shape)
        shots = affinity.shape[3]
        return weights if self.joint or shots == 1 else weights / shots

    def carry(self, weights: Tensor, priors: Tensor) -> Tensor:
        values = priors.expand(-1, weights.shape[3], -1, -1, -1)
        values = maps.widen(rearrange(values, "b k p y x -> b p (k y x)"))
        # A flat softmax leaves a faint signal on a large mean, which 16 bits would round away.
        mean = values.mean(dim=-1, keepdim=True)
        centred = (values - mean).to(weights.dtype)
        carried = maps.dot_products(centred, weights.flatten(3).flatten(1, 2))
        carried = (maps.widen(carried) + mean).unflatten(2, weights.shape[1:3])
        return maps.minmax(carried) if self.minmax else carried.clamp(0, 1)
