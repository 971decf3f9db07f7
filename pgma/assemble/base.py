"""What every assemble unit promises."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from pgma.maps import widen


class Assembler(nn.Module, ABC):
    """Carries priors along an affinity to the query.

    The work is in two halves, so that a model weighs a self-affinity once for all its targets.
    """

    @abstractmethod
    def weigh(self, affinity: Tensor) -> Tensor:
        """Weights shaped like the (B, h, w, K, hs, ws) affinity, that sum to one over K, hs, ws."""

    @abstractmethod
    def carry(self, weights: Tensor, priors: Tensor) -> Tensor:
        """From (B, K or 1, P, hs, ws) priors, (B, P, h, w) maps in [0, 1], one for each prior."""

    def average(self, weights: Tensor, values: Tensor) -> Tensor:
        """From (B, K, hs, ws, C) features, their weighted means: (B, h, w, C), on no set scale."""
        values = values.expand(-1, weights.shape[3], -1, -1, -1).flatten(1, 3)
        means = weights.flatten(3).flatten(1, 2) @ values.to(weights.dtype)
        return widen(means).unflatten(1, weights.shape[1:3])

    def forward(self, affinity: Tensor, priors: Tensor) -> Tensor:
        return self.carry(self.weigh(affinity), priors)
