"""The first layer of a learnt decoder."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels
from pgma.maps import resize


class ChannelMixer(nn.Module):
    """A convolution over some of a model's channels, keyed by their index among them all.

    Weights are stored by channel name. So a dropped channel costs nothing, and a new one can
    join a trained model at zero weight.
    """

    def __init__(self, channels: Mapping[int, Channel], width: int, kernel: int = 1) -> None:
        super().__init__()
        self.names = {index: each.name.replace(".", "_") for index, each in channels.items()}
        fan_in = sum(each.width for each in channels.values()) * kernel**2
        self.channel_weights = nn.ParameterDict()
        for index, channel in channels.items():
            weight = torch.randn(width, channel.width, kernel, kernel) * (2 / fan_in) ** 0.5
            self.channel_weights[self.names[index]] = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, channels: Channels, grid: Sequence[int]) -> Tensor:
        """(B, width, *grid), or (1, width, *grid) if all its channels are dropped."""
        given = [
            (resize(maps, grid), self.channel_weights[name])
            for index, name in self.names.items()
            if (maps := channels[index]) is not None
        ]
        if not given:
            return self.bias[None, :, None, None].expand(1, -1, *grid)
        inputs, weight = (torch.cat(each, dim=1) for each in zip(*given, strict=True))
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        return F.conv2d(inputs, weight, self.bias, padding=weight.shape[-1] // 2)
