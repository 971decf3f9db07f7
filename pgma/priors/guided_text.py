"""A text prior that follows the visual backbone's objects."""

import torch
from einops import rearrange
from torch import Tensor

from pgma.maps import minmax, resize, unit_vectors
from pgma.needs import Output, Query, Step, Text, Words
from pgma.priors.base import Prior
from pgma.priors.vocabulary import VOCABULARY, target_probability, with_rivals, word_cosines
from pgma.registry import PRIORS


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
        temperature: float = 0.13,
        centring: float = 0.4,
        detailed: bool = False,
    ) -> None:
        super().__init__()
        self.temperature, self.centring = temperature, centring
        self.width = 4 if detailed else 1
        self.needs = (
            Step(self.smooth, Query(features), Output("affinity", "self", layer=layer)),
            Step(with_rivals, Text(), Words(VOCABULARY)),
        )

    def smooth(self, features: Tensor, affinity: Tensor) -> Tensor:
        """Text-aligned vectors on the affinity's grid: (B, h, w, C)."""
        weights = (affinity.flatten(3) / self.temperature).softmax(dim=-1)
        vectors = unit_vectors(resize(features, affinity.shape[-2:]))
        mixed = weights.flatten(1, 2) @ rearrange(vectors, "b h w c -> b (h w) c")
        return mixed.float().unflatten(1, affinity.shape[1:3])

    def forward(self, vectors: Tensor, classes: Tensor) -> Tensor:
        cosines = word_cosines(vectors, classes)
        own = cosines[..., 0]
        lead = own - cosines[..., 1:].amax(dim=-1)
        # CLIP's cosines lie near a quarter, and a lead of 0.03 is decisive.
        detail = [torch.sigmoid(lead * 40), torch.sigmoid((own - 0.25) * 25), minmax(own)]
        # CLIP spreads an image's main subject over all of it; this takes some of that out.
        centred = cosines - self.centring * cosines.mean(dim=(1, 2), keepdim=True)
        return torch.stack([target_probability(centred), *detail][: self.width], dim=1)
