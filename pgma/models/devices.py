"""Choosing where, and at what precision, a model runs."""

import os

import torch

from pgma.errors import PgmaError, unknown_name
from pgma.hardware import multiplies_in_bf16

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(device: str | torch.device | None) -> torch.device:
    """The device asked for; by default this process's GPU if there is one."""
    if device is None:
        on_gpu = torch.cuda.is_available()
        rank = int(os.environ.get("LOCAL_RANK", 0))
        return (
            torch.device("cuda", rank % torch.cuda.device_count())
            if on_gpu
            else torch.device("cpu")
        )
    try:
        chosen = torch.device(device)
        torch.empty(0, device=chosen)
    except (RuntimeError, AssertionError, ImportError):
        raise PgmaError(f"This machine has no device {str(device)!r}: use 'cpu'.") from None
    return chosen


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The number type for a precision. "auto" is bf16 where the hardware multiplies in it."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise unknown_name("precision", precision, ["auto", *PRECISIONS])
    return torch.bfloat16 if multiplies_in_bf16(device) else torch.float32
