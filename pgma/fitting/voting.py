"""Adding a head's logits to the decoder's."""

import math

import torch
from torch import Tensor

from pgma.maps import resize

# Each grows, with the logarithm of the examples, from its value at one to its value at ten.
WEIGHT, MOST_VETO = (0.45, 0.8), (1.4, 2.5)
# A head marks too little of new images, where the decoder marks too much.
HEAD_BIAS = 1.0


def vote(decoded: Tensor, fitted: Tensor, examples: int, strength: float) -> Tensor:
    """The logits of both, on the head's grid, for a target with this many examples.

    A head is mostly right where it says yes, but says no to all that its examples did not show.
    So its veto is bounded: it trims what the decoder doubts, and leaves what the decoder is sure
    of.
    """
    trust = min(math.log10(examples), 1.0)
    weight, most = (low + (high - low) * trust for low, high in (WEIGHT, MOST_VETO))
    own = weight * (fitted + HEAD_BIAS)
    bounded = torch.maximum(own, most * (own / most).tanh())
    return resize(decoded, fitted.shape[-2:]) + strength * bounded
