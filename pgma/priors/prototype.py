"""The prototype prior, which is the visual prior of the PGMA-Net authors' code."""

import torch.nn.functional as F
from einops import einsum
from torch import Tensor

from pgma import maps
from pgma.needs import Mask, Query, Step, Support
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("prototype")
class PrototypePrior(Prior):
    """The cosine with the examples' mean feature under their masks."""

    def __init__(self, *, layer: str, minmax: bool = True) -> None:
        super().__init__()
        self.minmax = minmax
        self.needs = (
            Step(maps.unit_vectors, Query(layer)),
            Step(maps.masked_mean, Support(layer), Mask(layer)),
        )

    def forward(self, vectors: Tensor, prototype: Tensor) -> Tensor:
        prototype = F.normalize(prototype, dim=-1).to(vectors.dtype)
        cosine = einsum(vectors, prototype, "b h w c, b c -> b h w")[:, None]
        return maps.minmax(cosine) if self.minmax else maps.widen(cosine).clamp(0, 1)
