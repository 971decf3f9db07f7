"""Choosing a device and a precision, and fitting work to the device."""

import os
from collections.abc import Callable, Iterator, Sequence

import torch

from pgma.errors import PgmaError, unknown_name

type Device = str | torch.device | None

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Larger batches are no faster on a CPU, and cost memory.
CPU_BATCH = 4
# On a GPU a batch takes about this much memory an image, and gains nothing past the largest.
BYTES_AN_IMAGE, LARGEST_BATCH = 2**29, 64

_CPU_HAS_BF16 = torch.backends.mkldnn.is_available() and bool(
    torch.cpu.get_capabilities().get("avx512_bf16")
)


def choose_device(device: Device) -> torch.device:
    """The device asked for, by default a GPU if there is one. Each process has its own GPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        chosen = torch.device(device or accelerator or "cpu")
        if chosen == accelerator and "LOCAL_RANK" in os.environ:
            index = int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
            chosen = torch.device(chosen.type, index)
        torch.empty(0, device=chosen)
    except RuntimeError, AssertionError, ImportError:
        raise PgmaError(f"This machine has no device {str(device)!r}: use 'cpu'.") from None
    return chosen


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The number type for a precision. "auto" is bf16 where the hardware multiplies in it."""
    if precision in PRECISIONS:
        return PRECISIONS[precision]
    if precision != "auto":
        raise unknown_name("precision", precision, ["auto", *PRECISIONS])
    return torch.bfloat16 if multiplies_in_bf16(device) else torch.float32


def multiplies_in_bf16(device: torch.device) -> bool:
    """Whether it has instructions for that. Emulated bf16 is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _CPU_HAS_BF16


def gpu_memory(device: torch.device) -> int | None:
    """The bytes that a GPU has, or None for a device that is not one."""
    match device.type:
        case "cuda" | "xpu":
            return int(torch.get_device_module(device).get_device_properties(device).total_memory)
        case "mps":
            return torch.mps.recommended_max_memory()
    return None


def batch_size(device: torch.device) -> int:
    """How many images to give a device at once."""
    memory = gpu_memory(device)
    return CPU_BATCH if memory is None else min(max(memory // BYTES_AN_IMAGE, 1), LARGEST_BATCH)


class Batcher:
    """Does work in batches, which it halves for good whenever the device's memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run[Item, Done](
        self, items: Sequence[Item], work: Callable[[Sequence[Item]], Done]
    ) -> Iterator[tuple[Sequence[Item], Done]]:
        """Each batch in order, with what `work` gives for it."""
        start = 0
        while batch := items[start : start + self.size]:
            try:
                done = work(batch)
            except RuntimeError as error:
                # Apple's GPUs do not raise torch.OutOfMemoryError.
                if "out of memory" not in str(error):
                    raise
                if len(batch) == 1:
                    raise PgmaError(
                        "The GPU has too little memory for one image: use fewer examples, or the "
                        "device 'cpu'."
                    ) from error
                self.size = len(batch) // 2
                continue
            start += len(batch)
            yield batch, done
