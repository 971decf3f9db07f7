"""Matching by the words that CLIP sees."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.maps import masked_mean
from pgma.needs import EachExample, Known, Mask, Step, Text, Words
from pgma.priors.base import Prior
from pgma.priors.smoothing import smoothed
from pgma.priors.vocabulary import (
    CLIP_LOGIT_SCALE,
    VOCABULARY,
    rival_cosines,
    with_rivals,
    word_cosines,
)
from pgma.registry import PRIORS, Spec

# A word seen in fewer positions than this says little about where it belongs.
DOUBT = 2.0


def _pattern(cosines: Tensor, classes: Tensor) -> Tensor:
    """(B, N, V) cosines as centred unit vectors, without the words that `with_rivals` zeroed."""
    kept = (classes.abs().amax(dim=-1) > 0).float()[:, None]
    mean = cosines.sum(dim=-1, keepdim=True) / kept.sum(dim=-1, keepdim=True)
    return F.normalize((cosines - mean) * kept, dim=-1, eps=1e-3)


@PRIORS.register("shared_words")
class SharedWordsPrior(Prior):
    """Whether CLIP describes each position as it does the examples' target.

    CLIP may call a person's coat anything but "person", but it tends to call both coats the same.
    The maps are the overlap of the two distributions over the vocabulary, how much of the
    position's words lay inside the masks, and the correlation of the two sets of cosines.
    """

    width = 3

    def __init__(
        self,
        *,
        layer: str,
        features: str = "text.values",
        affinity: Spec = "self",
        unit: Spec | None = None,
    ) -> None:
        super().__init__()
        classes = Step(with_rivals, Text(), Words(VOCABULARY))
        query = smoothed(features, layer, affinity, unit)
        described = Step(self.describe, EachExample(query), Mask(layer), Known(layer), classes)
        self.needs = (rival_cosines(query), described, classes)

    def describe(self, vectors: Tensor, mask: Tensor, known: Tensor, classes: Tensor) -> Tensor:
        """For each word, its root share of the target, its share in the masks and its pattern."""
        with torch.autocast(vectors.device.type, enabled=False):
            cosines = word_cosines(vectors, classes).movedim(-1, 2)  # (B, K, V, h, w)
            words = (cosines * CLIP_LOGIT_SCALE).softmax(dim=2)
            inside = (words * mask[:, :, None]).sum(dim=(1, 3, 4))
            usual = 0.01 * DOUBT * mask.mean(dim=(1, 2, 3))[:, None]
            seen = (words * known.maximum(mask)[:, :, None]).sum(dim=(1, 3, 4))
            share = (inside + usual) / (seen + DOUBT)
            pattern = _pattern(masked_mean(cosines, mask)[:, None], classes)[:, 0]
            return torch.stack([masked_mean(words, mask).sqrt(), share, pattern], dim=1)

    def forward(self, cosines: Tensor, described: Tensor, classes: Tensor) -> Tensor:
        grid, cosines = cosines.shape[1:3], cosines.flatten(1, 2)
        words = (cosines * CLIP_LOGIT_SCALE).softmax(dim=-1)
        own = (words.sqrt(), words, _pattern(cosines, classes))
        overlap, share, correlation = (
            (each * described[:, index, None]).sum(dim=-1) for index, each in enumerate(own)
        )
        maps = torch.stack([overlap, share, ((correlation + 1) / 2).square()], dim=1)
        return maps.clamp(0, 1).unflatten(2, grid)
