"""Convolution blocks that the learnt decoders share."""

from torch import Tensor, nn

GROUPS = 4


def conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Convolution, group norm, ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2),
        nn.GroupNorm(GROUPS, outputs),
        nn.ReLU(inplace=True),
    )


class Residual(nn.Module):
    """Adds a branch that starts at zero, so that a deep decoder learns as fast as a shallow one."""

    def __init__(self, first: nn.Module, last: nn.Conv2d) -> None:
        super().__init__()
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.branch = nn.Sequential(first, last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)
