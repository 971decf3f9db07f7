"""A text prior that follows the visual backbone's objects."""

import torch
from torch import Tensor

from pgma.maps import minmax
from pgma.priors.base import Prior
from pgma.priors.smoothing import TEMPERATURE, smoothed
from pgma.priors.vocabulary import rival_cosines, target_probability
from pgma.registry import PRIORS, Spec


@PRIORS.register("guided_text")
class GuidedTextPrior(Prior):
    """The text prior on CLIP features that were first averaged by the self-affinity.

    The first map is the name's probability. With `detailed`, three more give its lead over
    the best rival, its absolute cosine and that cosine min-max scaled.
    """

    def __init__(
        self,
        *,
        layer: str,
        features: str = "text.values",
        affinity: Spec = "self",
        unit: Spec | None = None,
        temperature: float = TEMPERATURE,
        centring: float = 0.4,
        detailed: bool = False,
    ) -> None:
        super().__init__()
        self.centring = centring
        self.width = 4 if detailed else 1
        vectors = smoothed(features, layer, affinity, unit, temperature)
        self.needs = (rival_cosines(vectors),)

    def forward(self, cosines: Tensor) -> Tensor:
        own = cosines[..., 0]
        lead = own - cosines[..., 1:].amax(dim=-1)
        # CLIP's cosines lie near a quarter, and a lead of 0.03 is decisive.
        detail = [torch.sigmoid(lead * 40), torch.sigmoid((own - 0.25) * 25), minmax(own)]
        # CLIP spreads an image's main subject over all of it; this takes some of that out.
        centred = cosines - self.centring * cosines.mean(dim=(1, 2), keepdim=True)
        return torch.stack([target_probability(centred), *detail][: self.width], dim=1)
