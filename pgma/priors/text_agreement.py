"""How far a name can be trusted."""

import torch
from torch import Tensor

from pgma.maps import EPSILON, mean_over_shots, unit_vectors
from pgma.needs import Known, Mask, Step, Support, Text, Words
from pgma.priors.base import Prior
from pgma.priors.vocabulary import VOCABULARY, target_probability, with_rivals, word_cosines
from pgma.registry import PRIORS


def _centred(values: Tensor, weights: Tensor) -> Tensor:
    """Values whose cosine with others so treated is their weighted correlation."""
    mean = (values * weights).mean(dim=-1, keepdim=True) / weights.mean(dim=-1, keepdim=True)
    return (values - mean) * weights.sqrt()


@PRIORS.register("text_agreement")
class TextAgreementPrior(Prior):
    """How well the name describes what the examples mark, as four constant maps.

    They are the name's lead over its best rival on the marked region as a whole, the text
    prior's recall and precision there, and the correlation of its cosine with the mask.
    """

    width = 4
    RECALL, PRECISION = 1, 2

    def __init__(self, *, features: str = "text.values") -> None:
        super().__init__()
        classes = Step(with_rivals, Text(), Words(VOCABULARY))
        self.needs = (Support(features), Mask(features), Known(features), classes)

    def forward(self, support: Tensor, mask: Tensor, known: Tensor, classes: Tensor) -> Tensor:
        cosines = word_cosines(unit_vectors(support), classes).flatten(2, 3)  # (B, K, N, 1 + V)
        inside, known = mask.flatten(2), known.maximum(mask).flatten(2).clamp(min=EPSILON)
        area = inside.sum(dim=-1).clamp(min=EPSILON)
        region = (cosines * inside[..., None]).sum(dim=2) / area[..., None]
        lead = torch.sigmoid((region[..., 0] - region[..., 1:].amax(dim=-1)) * 60)
        probability = target_probability(cosines)
        hits = (probability * inside).sum(dim=-1)
        precision = hits / (probability * known).sum(dim=-1).clamp(min=EPSILON)
        centred = [_centred(each, known) for each in (cosines[..., 0], inside / known)]
        correlation = torch.cosine_similarity(centred[0], centred[1], dim=-1, eps=1e-4)
        each = torch.stack([lead, hits / area, precision, (correlation + 1) / 2], dim=-1)
        return mean_over_shots(each, mask).clamp(0, 1)[..., None, None]
