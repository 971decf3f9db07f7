"""Working through the affinity with many examples a piece at a time."""

import torch
from torch import Tensor

# A CPU spends longer fetching fresh memory for a larger temporary than computing it.
PIECE_BYTES = 4 * 2**20


def pieces(tensor: Tensor, dim: int, *alike: Tensor) -> list[tuple[Tensor, ...]]:
    """A tensor in parts that fit a CPU's cache, each with the same part of the others."""
    whole = torch.compiler.is_compiling() or not tensor.is_cpu
    count = 1 if whole else -(-tensor.nbytes // PIECE_BYTES)
    if count <= 1:
        return [(tensor, *alike)]
    return list(zip(*(each.chunk(count, dim) for each in (tensor, *alike)), strict=True))
