"""Convolution blocks that the learnt decoders share."""

from torch import Tensor, nn


def conv_relu(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


class Residual(nn.Module):
    """Adds a branch that starts at zero, so that a deep decoder learns as fast as a shallow one."""

    def __init__(self, first: nn.Module, last: nn.Conv2d) -> None:
        super().__init__()
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.branch = nn.Sequential(first, last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)
