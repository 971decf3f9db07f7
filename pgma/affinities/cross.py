"""The cross-affinity."""

from torch import Tensor

from pgma.affinities.base import Affinity, all_cosines
from pgma.maps import unit_vectors
from pgma.needs import Known, Mask, Query, Step, Support
from pgma.registry import AFFINITIES


def masked_vectors(features: Tensor, mask: Tensor) -> Tensor:
    """Unit vectors, zeroed away from the mask (equation 3)."""
    vectors = unit_vectors(features)
    return vectors * (mask > 0.1)[..., None].to(vectors.dtype)


@AFFINITIES.register("cross")
class CrossAffinity(Affinity):
    """The cosine between query and example positions (equation 4).

    With `masked`, as published, the examples' backgrounds score zero. Unknown positions always do.
    """

    def __init__(self, *, layer: str, masked: bool = False) -> None:
        super().__init__()
        support = Support(layer)
        keys = Step(masked_vectors, support, Mask(layer) if masked else Known(layer))
        self.needs = (Step(unit_vectors, Query(layer)), keys)

    def forward(self, query: Tensor, support: Tensor) -> Tensor:
        return all_cosines(query, support)
