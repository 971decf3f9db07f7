"""The last edge stage, at twice the resolution of the first."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels
from pgma.decoders.blocks import Residual
from pgma.decoders.mixer import ChannelMixer
from pgma.decoders.outline import GUIDE_WIDTH
from pgma.maps import resize

WIDTH = 8


def image_evidence(probability: Tensor, guide: Tensor) -> Tensor:
    """Whether each pixel is more like this image's own target or its background.

    That holds however the image's light and contrast differ from the examples'.
    """
    with torch.autocast(guide.device.type, enabled=False):
        maps = resize(guide, probability.shape[-2:]).flatten(2)
        both = torch.cat([probability, 1 - probability], dim=1).flatten(2).to(maps.dtype).square()
        both = both / (both.sum(dim=2, keepdim=True) + 0.1)
        means = maps @ both.mT  # (B, C, 2)
        variance = (maps.square() @ both.mT - means.square()).mean(dim=2) + 3e-3
        slope = (means[..., 0] - means[..., 1]) / variance
        centre = (slope * means.mean(dim=2)).sum(dim=1)[:, None, None, None]
        return (((guide * slope[..., None, None]).sum(dim=1, keepdim=True) - centre) / 6).tanh()


class Sharpener(nn.Module):
    """From the first edge stage's maps and logits, a change to the logits on a guide's grid."""

    def __init__(self, channels: Mapping[int, Channel], inputs: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(inputs, WIDTH, 1, bias=False)
        self.mixer = ChannelMixer(channels, WIDTH)
        self.look = nn.Conv2d(GUIDE_WIDTH + 2, WIDTH, 3, padding=1)
        self.block = Residual(nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3, padding=1))
        self.head = nn.Conv2d(WIDTH, 1, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, x: Tensor, logits: Tensor, channels: Channels, guide: Tensor) -> Tensor:
        grid = guide.shape[-2:]
        maps = [guide, resize((logits / 3).tanh(), grid), image_evidence(logits.sigmoid(), guide)]
        seen = self.look(torch.cat(maps, dim=1).contiguous(memory_format=torch.channels_last))
        x = seen + resize(self.narrow(x), grid).to(seen.dtype) + self.mixer(channels, grid)
        return self.head(self.block(x).relu())
