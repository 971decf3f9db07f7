"""Training `BorderNet`: from nothing for the shipped weights, and briefly on a user's examples."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.fitting.base import Track
from pgma.hardware import multiplies_in_bf16
from pgma.objects.network import BorderNet

WARM_UP = 0.05
# Of the object, depth and border maps. A border's few pixels decide every split.
LOSS_WEIGHTS, ON_BORDER = (1.0, 2.0, 1.5), 2.0


def _loss(logits: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    weights = weights * weights.new_tensor(LOSS_WEIGHTS)[:, None, None]
    weights[:, 2] *= 1 + ON_BORDER * truth[:, 2]
    entropy = F.binary_cross_entropy_with_logits(logits, truth, weights, reduction="none")
    # A crop with little on it would otherwise count for little.
    return (entropy.mean(dim=(1, 2, 3)) / (truth[:, 0].mean(dim=(1, 2)) + 0.15)).mean()


def teach(
    net: BorderNet,
    optimizer: torch.optim.Optimizer,
    draw_batch: Callable[[], Tensor],
    steps: int,
    track: Track,
) -> None:
    """Take steps on batches of `draw_crop`'s crops."""
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP, (steps - step) * 1.5, steps) / steps
    )
    device = next(net.parameters()).device
    brief = multiplies_in_bf16(device)
    for _ in track(range(steps)):
        inputs, truth, weights = draw_batch().to(device).split([4, 3, 3], dim=1)
        with torch.autocast(device.type, torch.bfloat16, brief, cache_enabled=False):
            logits = net(inputs)
        _loss(logits, truth, weights).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
