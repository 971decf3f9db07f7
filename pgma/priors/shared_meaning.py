"""Matching in CLIP's space."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.maps import masked_mean, minmax
from pgma.needs import EachExample, Known, Mask, Step
from pgma.priors.base import Prior
from pgma.priors.ridge import RidgePrior
from pgma.priors.smoothing import smoothed
from pgma.priors.vocabulary import word_cosines
from pgma.registry import PRIORS, Spec


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=-1)


def _prototype(vectors: Tensor, mask: Tensor) -> Tensor:
    with torch.autocast(vectors.device.type, enabled=False):
        return _unit(masked_mean(vectors.movedim(-1, 2), mask))[:, None]


@PRIORS.register("shared_meaning")
class SharedMeaningPrior(Prior):
    """The examples matched on CLIP's features, which tell kinds apart where looks do not.

    The maps are a ridge regression, the cosine with the prototype, and that min-max scaled.
    """

    width = 3

    def __init__(
        self,
        *,
        layer: str,
        features: str = "text.values",
        affinity: Spec = "self",
        unit: Spec | None = None,
        penalty: float = 2e-3,
    ) -> None:
        super().__init__()
        self.ridge = RidgePrior(layers=[layer], penalty=penalty)
        query = smoothed(features, layer, affinity, unit)
        support = EachExample(query)
        self.needs = (
            Step(_unit, query),
            Step(self.ridge.fit, Step(_unit, support), Mask(layer), Known(layer)),
            Step(_prototype, support, Mask(layer)),
        )

    def forward(self, vectors: Tensor, fitted: Tensor, prototype: Tensor) -> Tensor:
        cosine = word_cosines(vectors, prototype).movedim(-1, 1)
        # Any two of these vectors have a cosine near 0.9.
        absolute = torch.sigmoid((cosine - 0.9) * 15)
        return torch.cat([self.ridge(vectors, fitted), absolute, minmax(cosine)], dim=1)
