"""What every affinity promises."""

from typing import ClassVar

from torch import Tensor

from pgma.maps import dot_products
from pgma.needs import Component, Side


class Affinity(Component):
    """How alike each query position is to each position of a source image.

    `forward` takes the tensors that `needs` lists, and returns finite scores of shape
    (B, h, w, K, source h, source w). It carries priors from its `source`: the examples, or the
    query itself, where K may be one. `layer` and `layers` are filled in as for a prior.
    """

    source: ClassVar[Side] = "support"


def all_cosines(query: Tensor, source: Tensor) -> Tensor:
    """From (B, h, w, C) and (B, K, hs, ws, C) unit vectors, (B, h, w, K, hs, ws)."""
    cosines = dot_products(query.flatten(1, 2), source.flatten(1, 3))
    return cosines.unflatten(2, source.shape[1:4]).unflatten(1, query.shape[1:3])
