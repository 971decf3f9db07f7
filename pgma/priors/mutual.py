"""Matching from the examples back to the query."""

import torch
from torch import Tensor

from pgma.maps import EPSILON, mask_on_grid, widen
from pgma.needs import Mask, Output
from pgma.priors.base import Prior
from pgma.priors.pieces import pieces
from pgma.registry import PRIORS, Spec


@PRIORS.register("mutual")
class MutualPrior(Prior):
    """Where the examples' marked positions find their own best matches, and how good those are.

    The first map is the share of the target's votes that each position gets, against an even
    spread. The second is constant: the mean cosine of the target's best matches.
    """

    width = 2

    def __init__(self, *, layer: str, affinity: Spec = "cross", temperature: float = 0.05) -> None:
        super().__init__()
        self.temperature = temperature
        self.needs = (Output("affinity", affinity, layer=layer), Mask(layer))

    def forward(self, affinity: Tensor, mask: Tensor) -> Tensor:
        cosines = affinity.flatten(3).flatten(1, 2)  # (B, query, support)
        mask = mask_on_grid(mask, affinity)
        voters = mask.flatten(1) / mask.sum(dim=(1, 2, 3)).clamp(min=EPSILON)[:, None]
        parts = [self._count(*each) for each in pieces(cosines, -1, voters)]
        votes, quality = (torch.stack(each).sum(dim=0) for each in zip(*parts, strict=True))
        votes = (votes * cosines.shape[1]).unflatten(1, affinity.shape[1:3])
        quality = quality.clamp(0, 1)
        return torch.stack([votes / (votes + 1), quality[:, None, None].expand_as(votes)], dim=1)

    def _count(self, cosines: Tensor, voters: Tensor) -> tuple[Tensor, Tensor]:
        """Some voters' (B, query) votes, and their (B,) share of the quality."""
        best = cosines.amax(dim=1, keepdim=True)
        weights = ((cosines - best) / self.temperature).exp()
        each = voters / weights.sum(dim=1)
        votes = widen(weights @ each[..., None].to(weights.dtype))
        return votes[..., 0], (best[:, 0] * voters).sum(dim=1)
