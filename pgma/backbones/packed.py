"""Frozen convolutions for CPUs that multiply in bf16."""

from typing import Any

import torch
from torch import Tensor, nn

from pgma.hardware import multiplies_in_bf16


class PackedConv(nn.Conv2d):
    """A frozen convolution that keeps its kernel in oneDNN's layout, and can apply the next ReLU.

    PyTorch converts the kernel at every call, which takes a fifth of a ResNet's time in bf16.
    These are the operators that `torch.compile` would choose, without its wait.
    """

    relu = False
    _packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        usual = torch.compiler.is_compiling() or not x.is_cpu or x.dtype != torch.bfloat16
        if usual or not multiplies_in_bf16(x.device):
            return super().forward(x).relu_() if self.relu else super().forward(x)
        layout = (self.padding, self.stride, self.dilation, self.groups)
        if self._packed is None:
            pack = torch.ops.mkldnn._reorder_convolution_weight
            self._packed = pack(self.weight, *layout, list(x.shape))
        return torch.ops.mkldnn._convolution_pointwise(
            x, self._packed, self.bias, *layout, "relu" if self.relu else "none", [], ""
        )

    def __getstate__(self) -> dict[str, Any]:
        # A packed kernel cannot be copied or sent to another process.
        return vars(self) | {"_packed": None}


def pack_convolutions(net: nn.Module) -> nn.Module:
    """Make a ResNet's convolutions packed ones. Its batch norms must be folded already."""
    for module in net.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = PackedConv
    for block in [each for each in net.modules() if hasattr(each, "conv3")]:
        for index in (1, 2):
            conv, norm, act = (getattr(block, f"{x}{index}") for x in ("conv", "bn", "act"))
            if (type(conv), type(norm), type(act)) == (PackedConv, nn.Identity, nn.ReLU):
                conv.relu = True
                setattr(block, f"act{index}", nn.Identity())
    return net
