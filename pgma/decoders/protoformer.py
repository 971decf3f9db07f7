"""ProtoFormer's decoder."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.decoders.blocks import conv_relu
from pgma.decoders.mixer import ChannelMixer
from pgma.maps import masked_mean, resize
from pgma.needs import Mask, Query, Step, Support
from pgma.registry import DECODERS


def _sine_positions(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    """(height * width, channels): sines and cosines of the row, then of the column."""
    rates = 10_000 ** -torch.linspace(0, 1, channels // 4 + 1, device=device)[:-1]
    axes = [torch.arange(1, n + 1, device=device) * (2 * math.pi / n) for n in (height, width)]
    angles = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=-1).reshape(height * width, channels)


class _Reducer(nn.Module):
    """A 1 x 1 convolution over several layers, without the cost of joining them."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.conv = nn.Conv2d(sum(widths), width, 1, bias=False)
        self.dropout = nn.Dropout2d(0.5)

    def forward(self, *features: Tensor) -> Tensor:
        parts = zip(features, self.conv.weight.split(self.widths, dim=1), strict=True)
        grid = features[0].shape[-2:]
        total = torch.stack([resize(F.conv2d(x, weight), grid) for x, weight in parts]).sum(dim=0)
        return self.dropout(total.relu())


class _FeatureEnrichment(nn.Module):
    """The FEM pixel decoder, which works at several sizes, finest first."""

    def __init__(self, channels: Sequence[Channel], width: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.features = nn.ModuleList(nn.Conv2d(2 * width, width, 1, bias=False) for _ in sizes)
        self.priors = nn.ModuleList(ChannelMixer(dict(enumerate(channels)), width) for _ in sizes)
        self.merge = nn.ModuleList(conv_relu(2 * width, width, 1) for _ in sizes[1:])
        self.refine = nn.ModuleList(
            nn.Sequential(conv_relu(width, width, 3), conv_relu(width, width, 3)) for _ in sizes
        )
        self.fuse = nn.Sequential(
            conv_relu(len(sizes) * width, width, 1), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, query: Tensor, prototype: Tensor, channels: Channels) -> Tensor:
        outputs: list[Tensor] = []
        for index, side in enumerate(self.sizes):
            grid = (side, side)
            pooled = resize(query, grid)
            x = torch.cat([pooled, prototype[..., None, None].expand_as(pooled)], dim=1)
            x = (self.features[index](x) + self.priors[index](channels, grid)).relu()
            if outputs:
                x = x + self.merge[index - 1](torch.cat([x, resize(outputs[-1], grid)], dim=1))
            outputs.append(x + self.refine[index](x))
        return self.fuse(torch.cat([resize(x, query.shape[-2:]) for x in outputs], dim=1))


@DECODERS.register("protoformer")
class ProtoFormerDecoder(Decoder):
    """The prototype queries a transformer layer, whose answer is the mask's kernel (ProtoFormer).

    `features` names the mid-level layers.
    """

    def __init__(
        self,
        *,
        channels: Sequence[Channel],
        shapes: LayerShapes,
        features: Sequence[str],
        width: int = 64,
        sizes: Sequence[int] = (60, 30, 15, 8),
    ) -> None:
        super().__init__()
        widths = [shapes(layer)[0] for layer in features]
        self.reduce_query, self.reduce_support = _Reducer(widths, width), _Reducer(widths, width)
        self.pixels = _FeatureEnrichment(channels, width, sizes)
        self.position = nn.Parameter(torch.zeros(width))
        # A lone token attends only to itself, which leaves the value and output projections.
        self.self_attention = nn.Sequential(nn.Linear(width, width), nn.Linear(width, width))
        self.cross_attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.feed = nn.Sequential(nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.needs = (
            Step(self.reduce_query, *map(Query, features)),
            Step(self.prototype, Mask(features[0]), *map(Support, features)),
        )

    def prototype(self, mask: Tensor, *support: Tensor) -> Tensor:
        """(B, width), averaged over the examples."""
        reduced = self.reduce_support(*(each.flatten(0, 1) for each in support))
        return masked_mean(reduced.unflatten(0, mask.shape[:2]), mask)

    def forward(self, channels: Channels, query: Tensor, prototype: Tensor) -> Decoded:
        _, width, rows, columns = query.shape
        values = rearrange(query, "b c h w -> b (h w) c")
        keys = values + _sine_positions(rows, columns, width, query.device)
        token = self.norms[0](prototype + self.self_attention(prototype))[:, None]
        attended, _ = self.cross_attention(token + self.position, keys, values, need_weights=False)
        token = self.norms[1](token + attended)
        kernel = self.norms[2](token + self.feed(token))[:, 0]
        pixels = self.pixels(query, prototype, channels)
        return Decoded.from_logits(einsum(pixels, kernel, "b c h w, b c -> b h w"))
