"""The training loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.decoders import Decoded
from pgma.engine.settings import Settings
from pgma.maps import resize


def dice_loss(probability: Tensor, truth: Tensor) -> Tensor:
    """Equation 12, for each (H, W) map."""
    overlap = (probability * truth).sum(dim=(-2, -1))
    return 1 - (2 * overlap + 1e-3) / (
        (probability.square() + truth.square()).sum(dim=(-2, -1)) + 1e-3
    )


def losses(decoded: Decoded, truth: Tensor, settings: Settings) -> dict[str, Tensor]:
    """The weighted terms. `truth` is (B, 2, H, W): the target's cover, and what is not void."""
    present = (truth[:, 0].amax(dim=(-2, -1)) > 0).float()
    target, valid = resize(truth, decoded.logits.shape[-2:]).unbind(dim=1)
    # The mask says where the target is if it is there, so only presence learns from the rest.
    share = present / present.sum().clamp(min=1)
    each_pixel = F.binary_cross_entropy_with_logits(
        decoded.logits, (target / valid.clamp(min=1e-3)).clamp(max=1), valid, reduction="none"
    )
    dice = dice_loss(decoded.logits.sigmoid() * valid, target)
    terms = {
        "loss_dice": settings.dice * (dice * share).sum(),
        "loss_ce": settings.cross_entropy * (each_pixel.mean(dim=(-2, -1)) * share).sum(),
    }
    if settings.absent:
        # Balanced, so that a score of one half means even odds whatever the share of absences.
        weight = torch.where(present > 0, 0.5 / (1 - settings.absent), 0.5 / settings.absent)
        presence = F.binary_cross_entropy_with_logits(decoded.presence, present, weight)
        terms["loss_presence"] = 0.1 * presence
    return terms
