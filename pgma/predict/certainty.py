"""Predicting a mask's IoU."""

from collections.abc import Sequence

import torch
from torch import Tensor

# An empty mask is wholly right or wholly wrong, and a miss looks just like an absence.
MOST_IF_EMPTY = 0.6


def signs(logits: Tensor, presence: Tensor) -> Tensor:
    """What tells of the IoU, from (B, h, w) and (B,) logits: (B, 6).

    They are the IoU that the probabilities expect and the share of pixels that are firm, as
    logits; the area; how sure the surest pixel is; the presence; and one.
    """
    logits = logits.flatten(1)
    chances, inside = logits.sigmoid(), logits > 0
    area = inside.sum(dim=1) + 1
    expected = (chances * inside).sum(dim=1) / (area + (chances * ~inside).sum(dim=1))
    firm = (logits > 1).sum(dim=1) / ((logits > -1).sum(dim=1) + 1)
    each = [expected.logit(0.02), firm.logit(0.02), (area / logits.shape[1]).log() / 4]
    each += [(logits.amax(dim=1) / 8).tanh(), (presence / 4).tanh(), torch.ones_like(presence)]
    return torch.stack(each, dim=1)


def expected_iou(logits: Tensor, score: float, weights: Sequence[float]) -> float:
    """For one target's final (h, w) logits, by a logistic regression on its `signs`."""
    if logits.max() <= 0:
        return MOST_IF_EMPTY * max(1 - 2 * score, 0)
    presence = torch.tensor([score], dtype=logits.dtype).logit(1e-6)
    return float((signs(logits[None], presence)[0] @ logits.new_tensor(weights)).sigmoid())
