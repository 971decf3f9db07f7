"""Faster frozen layers for CPUs that multiply in bf16. Anywhere else they are the usual ones.

PyTorch converts a weight to oneDNN's layout at every call, which takes a fifth of a ResNet's time.
These convert it once, with the operators that `torch.compile` would choose, and without its wait.
Those operators are private to torch, and no public one takes a converted weight as quickly.
"""

import torch
from torch import Tensor, nn

from pgma.hardware import runs_in_cpu_bf16


class PackedConv(nn.Conv2d):
    """With `relu`, it also applies the ReLU that follows it."""

    relu = False
    packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or not runs_in_cpu_bf16(x):
            return super().forward(x).relu_() if self.relu else super().forward(x)
        layout = (self.padding, self.stride, self.dilation, self.groups)
        if self.packed is None:
            pack = torch.ops.mkldnn._reorder_convolution_weight
            self.packed = pack(self.weight, *layout, list(x.shape))
        return torch.ops.mkldnn._convolution_pointwise(
            x, self.packed, self.bias, *layout, "relu" if self.relu else "none", [], ""
        )


class PackedLinear(nn.Linear):
    packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or not runs_in_cpu_bf16(x):
            return super().forward(x)
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, x[..., 0].numel())
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def pack_convolutions(net: nn.Module) -> nn.Module:
    """Pack a ResNet's convolutions. Its batch norms must be folded already."""
    for module in net.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = PackedConv
    # In a bottleneck, and in CLIP's stem, nothing comes between the first two and their ReLUs.
    for block in [each for each in net.modules() if hasattr(each, "conv3")]:
        for index in (1, 2):
            conv, norm, act = (getattr(block, f"{x}{index}") for x in ("conv", "bn", "act"))
            if (type(conv), type(norm), type(act)) == (PackedConv, nn.Identity, nn.ReLU):
                conv.relu = True
                setattr(block, f"act{index}", nn.Identity())
    return net


def pack_linears(net: nn.Module) -> nn.Module:
    """Pack a transformer's linear layers."""
    for module in net.modules():
        if type(module) is nn.Linear:
            module.__class__ = PackedLinear
    return net
