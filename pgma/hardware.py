"""What a device can do."""

import torch


def multiplies_in_bf16(device: torch.device) -> bool:
    """Whether it has instructions for that. Emulated bf16 is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # CPUs with AMX have this flag too.
    on_cpu = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return on_cpu and torch.cpu._is_avx512_bf16_supported()


def runs_in_cpu_bf16(x: torch.Tensor) -> bool:
    """Whether work on `x` goes straight to a CPU's bf16 instructions, with no compiler between."""
    eager = not torch.compiler.is_compiling()
    return eager and x.is_cpu and x.dtype == torch.bfloat16 and multiplies_in_bf16(x.device)
