"""The DINO prior: what bare examples are pictures of."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.maps import masked_mean, minmax, unit_vectors, widen
from pgma.needs import Support
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("common")
class CommonPrior(Prior):
    """The foreground that the examples have in common, from DINO features with no label.

    A position scores by how unlike its own image's border it is, and then by how like the
    other examples' foregrounds.
    """

    side = "support"

    def __init__(self, *, layer: str) -> None:
        super().__init__()
        self.needs = (Support(layer),)

    def forward(self, support: Tensor) -> Tensor:
        vectors = unit_vectors(support)  # (B, K, h, w, C)
        # Objects often stand on the bottom edge, so it does not count as background.
        border = torch.cat([vectors[:, :, 0], vectors[:, :, :, 0], vectors[:, :, :, -1]], dim=2)
        likeness = widen(vectors.flatten(2, 3) @ border.mT)
        nearest = likeness.topk(max(border.shape[2] // 5, 1), dim=-1).values.mean(dim=-1)
        salient = minmax(-nearest.unflatten(2, vectors.shape[2:4]))
        prototype = F.normalize(masked_mean(vectors.movedim(-1, 2), salient**2), dim=-1)
        shared = minmax((vectors * prototype[:, None, None, None]).sum(dim=-1))
        return torch.sigmoid((minmax(salient + shared) - 0.55) * 16)[:, :, None]
