"""The optimiser that mmengine lacks."""

from collections.abc import Iterable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

from pgma.hardware import multiplies_in_bf16


def _orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near one, by five Newton-Schulz steps."""
    tall = len(matrix) > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    x = x.bfloat16() if multiplies_in_bf16(x.device) else x
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).to(matrix.dtype)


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
        scale = getattr(self, "grad_scale", None)
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None or weight.ndim < 2 or min(weight.flatten(1).shape) < 8:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                grad = weight.grad if scale is None else weight.grad / scale
                momentum.lerp_(grad, 0.07)
                update = _orthogonalise(grad.lerp(momentum, 0.93).flatten(1))
                # Scaled to the size of an Adam step, so that one rate serves both.
                size = 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * size)
                weight.grad = None
        super().step()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # AdamW's own would look for a step count in the matrices' state too.
        torch.optim.Optimizer.__setstate__(self, state)
