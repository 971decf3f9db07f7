"""ProtoFormer's prior."""

from einops import rearrange
from torch import Tensor

from pgma.maps import dot_products, mean_over_shots, minmax, unit_vectors
from pgma.needs import Mask, Query, Step, Support
from pgma.priors.base import Prior
from pgma.registry import PRIORS


def marked_vectors(support: Tensor, mask: Tensor) -> Tensor:
    """Each example's marked unit vectors, padded with zeros to one length: (B, K, N, C)."""
    marked = mask.flatten(2) >= 0.5
    # Masking leaves zero vectors, and one of them stands for all.
    count = min(int(marked.sum(dim=-1).max()) + 1, marked.shape[-1])
    keep, places = marked.float().topk(count, dim=-1)
    vectors = unit_vectors(support).flatten(2, 3)
    vectors = vectors.gather(2, places[..., None].expand(-1, -1, -1, vectors.shape[-1]))
    return vectors * keep[..., None].to(vectors.dtype)


@PRIORS.register("prior_mask")
class PriorMask(Prior):
    """The `visual` prior without the whole cross-affinity, for fine grids: ProtoFormer's prior."""

    def __init__(self, *, layer: str) -> None:
        super().__init__()
        self.needs = (
            Step(unit_vectors, Query(layer)),
            Step(marked_vectors, Support(layer), Mask(layer)),
            Mask(layer),
        )

    def forward(self, vectors: Tensor, marked: Tensor, mask: Tensor) -> Tensor:
        cosines = dot_products(marked.flatten(1, 2), vectors.flatten(1, 2))
        best = cosines.unflatten(1, marked.shape[1:3]).amax(dim=2)
        best = rearrange(best, "b k (h w) -> b k h w", h=vectors.shape[1])
        return mean_over_shots(minmax(best), mask)[:, None]
