"""Attention at the speed of a CPU's bf16 products."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pgma.hardware import runs_in_cpu_bf16


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Plain scaled dot-product attention on (B, heads, N, C) tensors."""
    if not runs_in_cpu_bf16(q):
        return F.scaled_dot_product_attention(q, k, v)
    # PyTorch's fused kernel is no faster here than in fp32. One head's scores fit in the cache.
    # Centred keys give the same weights from smaller scores, which lose less to rounding.
    k = k - k.mean(dim=2, keepdim=True)
    heads = zip(*(each.flatten(0, 1) for each in (q * q.shape[-1] ** -0.5, k, v)), strict=True)
    mixed = [(queries @ keys.T).softmax(dim=-1) @ values for queries, keys, values in heads]
    return torch.stack(mixed).unflatten(0, q.shape[:2])


class _OwnAttention(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        is_attention = func is F.scaled_dot_product_attention and len(args) == 3
        if is_attention and not any(isinstance(each, Tensor) or each for each in kwargs.values()):
            return attend(*args)
        return func(*args, **kwargs)


def own_attention(images: Tensor) -> AbstractContextManager[Any]:
    """Within this, another library's network uses `attend`."""
    return _OwnAttention() if runs_in_cpu_bf16(images) else nullcontext()
