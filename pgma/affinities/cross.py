"""The cross-affinity."""

from torch import Tensor

from pgma.affinities.base import Affinity, all_cosines
from pgma.maps import resize, unit_vectors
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
    Past `most_shots` examples, each is pooled to a coarser grid, so that the cost stops growing.
    """

    def __init__(self, *, layer: str, masked: bool = False, most_shots: int | None = None) -> None:
        super().__init__()
        self.most_shots = most_shots
        keys = Step(masked_vectors, Support(layer), Mask(layer) if masked else Known(layer))
        keys = Step(self.pooled, keys) if most_shots else keys
        self.needs = (Step(unit_vectors, Query(layer)), keys)

    def pooled(self, keys: Tensor) -> Tensor:
        """(B, K, h, w, C) unit vectors, on a grid that leaves no more than `most_shots` have."""
        if not self.most_shots or keys.shape[1] <= self.most_shots:
            return keys
        scale = (self.most_shots / keys.shape[1]) ** 0.5
        # Odd, since `resize` has a shortcut for an even split that an export cannot take.
        grid = [max(int(side * scale) - 1, 0) | 1 for side in keys.shape[2:4]]
        return unit_vectors(resize(keys.movedim(-1, 2), grid)).to(keys.dtype).contiguous()

    def forward(self, query: Tensor, support: Tensor) -> Tensor:
        return all_cosines(query, support)
