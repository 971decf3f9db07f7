"""What every assemble unit promises."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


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

    def forward(self, affinity: Tensor, priors: Tensor) -> Tensor:
        return self.carry(self.weigh(affinity), priors)
