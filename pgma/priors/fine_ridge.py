"""A ridge regression that sees within a backbone's cells."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from pgma.maps import resize
from pgma.needs import Known, Mask, Query, Step, Support
from pgma.priors.ridge import RidgePrior
from pgma.registry import PRIORS


@PRIORS.register("fine_ridge")
class FineRidgePrior(RidgePrior):
    """`ridge`, for each of `parts` x `parts` places in a cell, on a grid that much finer.

    A patch's features say where in the patch things lie, so this can draw a line that is thinner
    than a patch. The places share one solve, and it improves with each example.
    """

    def __init__(self, *, layers: Sequence[str], penalty: float = 1e-3, parts: int = 4) -> None:
        super().__init__(layers=layers, penalty=penalty)
        self.parts = parts
        support = Step(self.vectors, *map(Support, layers))
        self.needs = (
            Step(self.vectors, *map(Query, layers)),
            Step(self.fit_parts, support, Mask(), Known(layers[0])),
        )

    def fit_parts(self, vectors: Tensor, mask: Tensor, known: Tensor) -> Tensor:
        """The weights, then the intercept: (B, C + 1, parts ** 2)."""
        rows, columns = known.shape[-2:]
        fine = resize(mask, (rows * self.parts, columns * self.parts))
        cover = rearrange(fine, "b k (h y) (w x) -> b k h w (y x)", h=rows, w=columns)
        _, weight = self.balanced(cover.mean(dim=-1), known)
        # A cell that is partly unknown does not say where in it the target ends.
        return self.solve(vectors, cover.flatten(1, 3), weight * known.flatten(1)[..., None] ** 2)

    def forward(self, vectors: Tensor, fitted: Tensor) -> Tensor:
        with torch.autocast(vectors.device.type, enabled=False):
            score = vectors.flatten(1, 2) @ fitted[:, :-1] + fitted[:, -1:]
        cells = score.mT.unflatten(2, vectors.shape[1:3])
        return F.pixel_shuffle(torch.sigmoid((cells - 0.5) * 4), self.parts)
