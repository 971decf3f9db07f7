"""The training losses.

A loss is a module or a function that takes `output`, the model's `logits` (B, h, w) and `presence`
(B,), then `target` and `valid`, (B, h, w): how much of each cell is the class, and is not void.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgma.decoders import Decoded
from pgma.registry import LOSSES


def is_present(target: Tensor) -> Tensor:
    """(B,): one where the query holds the target."""
    return (target.amax(dim=(-2, -1)) > 0).to(target.dtype)


def mean_where_present(each: Tensor, target: Tensor) -> Tensor:
    """A mask says where the target is if it is there, so only presence learns from the rest."""
    present = is_present(target)
    return (each * present).sum() / present.sum().clamp(min=1)


@LOSSES.register("dice")
class DiceLoss(nn.Module):
    """Equation 12."""

    def forward(self, output: Decoded, target: Tensor, valid: Tensor) -> Tensor:
        probability = output.logits.sigmoid() * valid
        overlap = (probability * target).sum(dim=(-2, -1))
        sizes = (probability.square() + target.square()).sum(dim=(-2, -1))
        return mean_where_present(1 - (2 * overlap + 1e-3) / (sizes + 1e-3), target)


@LOSSES.register("cross_entropy")
class CrossEntropyLoss(nn.Module):
    """Equation 13."""

    def forward(self, output: Decoded, target: Tensor, valid: Tensor) -> Tensor:
        labels = (target / valid.clamp(min=1e-3)).clamp(max=1)
        each = F.binary_cross_entropy_with_logits(output.logits, labels, valid, reduction="none")
        return mean_where_present(each.mean(dim=(-2, -1)), target)


@LOSSES.register("presence")
class PresenceLoss(nn.Module):
    """The cross-entropy of presence, where a share `absent` of the queries lack the target.

    It is balanced, so that a score of one half means even odds whatever that share.
    """

    def __init__(self, *, absent: float = 0.5) -> None:
        super().__init__()
        self.absent = absent

    def forward(self, output: Decoded, target: Tensor, valid: Tensor) -> Tensor:
        present = is_present(target)
        weight = torch.where(present > 0, 0.5 / (1 - self.absent), 0.5 / self.absent)
        return F.binary_cross_entropy_with_logits(output.presence, present, weight)
