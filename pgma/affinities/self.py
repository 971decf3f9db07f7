"""The query's self-affinity."""

from torch import Tensor

from pgma.affinities.base import Affinity, all_cosines
from pgma.maps import unit_vectors
from pgma.needs import Query, Step
from pgma.registry import AFFINITIES


@AFFINITIES.register("self")
class SelfAffinity(Affinity):
    """The cosine between the query's own positions (equation 5)."""

    source = "query"

    def __init__(self, *, layer: str) -> None:
        super().__init__()
        self.needs = (Step(unit_vectors, Query(layer)),)

    def forward(self, query: Tensor) -> Tensor:
        return all_cosines(query, query[:, None])
