"""The text prior as the PGMA-Net paper writes it."""

from torch import Tensor

from pgma.maps import minmax, unit_vectors
from pgma.needs import Query, Text
from pgma.priors.base import Prior
from pgma.priors.vocabulary import word_cosines
from pgma.registry import PRIORS


@PRIORS.register("text_cosine")
class TextCosinePrior(Prior):
    """The cosine with the name, min-max scaled (equations 1 and 2)."""

    def __init__(self, *, features: str = "text.values") -> None:
        super().__init__()
        self.needs = (Query(features), Text())

    def forward(self, features: Tensor, text: Tensor) -> Tensor:
        return minmax(word_cosines(unit_vectors(features), text[:, None]).movedim(-1, 1))
