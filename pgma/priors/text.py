"""The text prior, over the query or over the examples."""

from torch import Tensor

from pgma import maps
from pgma.needs import Query, Step, Support, Text, Words
from pgma.priors.base import Prior
from pgma.priors.vocabulary import VOCABULARY, target_probability, with_rivals, word_cosines
from pgma.registry import PRIORS


@PRIORS.register("text")
class TextPrior(Prior):
    """How far each position looks like the name rather than like everyday things."""

    def __init__(self, *, features: str = "text.values", minmax: bool = False) -> None:
        super().__init__()
        self.minmax = minmax
        image = Query if self.side == "query" else Support
        self.needs = (image(features), Step(with_rivals, Text(), Words(VOCABULARY)))

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        prior = target_probability(word_cosines(maps.unit_vectors(features), classes))
        return (maps.minmax(prior) if self.minmax else prior).unsqueeze(-3)


@PRIORS.register("support_text")
class SupportTextPrior(TextPrior):
    """The text prior of each example."""

    side = "support"
