"""The optimiser that mmengine lacks."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

from pgma.hardware import multiplies_in_bf16


def _orthogonalise(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with their singular values brought near one, by Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices.mT if tall else matrices) / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.bfloat16() if multiplies_in_bf16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """AdamW, but with orthogonalised momentum for weight matrices (Jordan et al., 2024).

    torch's and timm's Muon always work in bf16, which is very slow on a CPU that lacks it.
    """

    def __init__(self, params: Iterable[Any], lr: float = 1e-3, weight_decay: float = 0.01) -> None:
        super().__init__(params, lr, (0.9, 0.98), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        # A loss scaler leaves it to a fused optimiser to skip an overflowed step, and to unscale.
        if getattr(self, "found_inf", False):
            return
        for group in self.param_groups:
            # A GPU spends longer on starting such small products than on doing them.
            alike = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.flatten(1).shape) > 7:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                self._step_matrices(weights, group["lr"], group["weight_decay"])
        super().step()

    def _step_matrices(self, weights: list[Any], rate: float, decay: float) -> None:
        grads = torch.stack([each.grad for each in weights])
        if (scale := getattr(self, "grad_scale", None)) is not None:
            grads /= scale
        for each in weights:
            if "momentum" not in self.state[each]:
                self.state[each]["momentum"] = torch.zeros_like(each)
        kept = [self.state[each]["momentum"] for each in weights]
        momenta = torch.stack(kept).lerp_(grads, 0.07)
        updates = _orthogonalise(grads.lerp(momenta, 0.93).flatten(2))
        # Scaled to the size of an Adam step, so that one rate serves both.
        size = rate * 0.2 * max(updates.shape[1:]) ** 0.5
        moved = torch.stack(weights) * (1 - rate * decay) - updates.reshape_as(grads) * size
        # In place, since a CUDA graph reads the same memory at every step.
        for old, new in zip([*weights, *kept], [*moved, *momenta], strict=True):
            old.copy_(new)
        for each in weights:
            each.grad = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # AdamW's own would look for a step count in the matrices' state too.
        torch.optim.Optimizer.__setstate__(self, state)
