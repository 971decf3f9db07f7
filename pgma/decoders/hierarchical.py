"""PGMA-Net's decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.decoders.blocks import Residual, conv_relu
from pgma.decoders.mixer import ChannelMixer
from pgma.maps import resize
from pgma.needs import Query
from pgma.registry import DECODERS

GROUPS, DETAIL_WIDTH = 4, 16


def _conv_norm(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(convolution, nn.GroupNorm(GROUPS, outputs), nn.ReLU(inplace=True))


def _residuals(width: int, count: int) -> list[nn.Module]:
    return [
        Residual(conv_relu(width, width), nn.Conv2d(width, width, 3, padding=1))
        for _ in range(count)
    ]


@DECODERS.register("hierarchical")
class HierarchicalDecoder(Decoder):
    """Merges the stages' channels coarse to fine, then mixes in low-level features (PGMA-Net).

    `stages` names one layer of each stage, and `details` the low-level layers, both coarsest
    first. A channel joins the stage nearest its stride, or every stage if it has no layer.
    """

    mirrors = True

    def __init__(
        self,
        *,
        channels: Sequence[Channel],
        shapes: LayerShapes,
        stages: Sequence[str],
        details: Sequence[str],
        widths: Sequence[int] = (16, 64, 128),
    ) -> None:
        super().__init__()
        self.needs = tuple(map(Query, [*stages, *details]))
        strides = [shapes(layer)[1] for layer in stages]

        def belongs(channel: Channel, stride: int) -> bool:
            if channel.layer is None:
                return True
            own = shapes(channel.layer)[1]
            return stride == min(strides, key=lambda each: abs(each - own))

        narrow, middle, width = widths
        self.mixers = nn.ModuleList(
            ChannelMixer({i: c for i, c in enumerate(channels) if belongs(c, stride)}, narrow, 3)
            for stride in strides
        )
        self.widen = nn.ModuleList(
            nn.Sequential(
                nn.GroupNorm(GROUPS, narrow),
                nn.ReLU(inplace=True),
                _conv_norm(narrow, middle),
                _conv_norm(middle, width),
            )
            for _ in stages
        )
        # Depth is cheapest on the coarsest grid, so most of it goes there.
        self.merge = nn.ModuleList(
            nn.Sequential(*_residuals(width, 1 if index else 5 - len(stages)))
            for index in range(len(stages))
        )
        self.narrow, self.reduce, self.mix = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for layer in details:
            finer = max(width // (4 if self.mix else 2), 1)
            self.narrow.append(nn.Conv2d(width, finer, 1))
            self.reduce.append(_conv_norm(shapes(layer)[0], DETAIL_WIDTH, kernel=1))
            self.mix.append(conv_relu(finer + DETAIL_WIDTH, finer))
            width = finer
        self.head = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, channels: Channels, *features: Tensor) -> Decoded:
        stages, details = features[: len(self.mixers)], features[len(self.mixers) :]
        x = None
        for stage, mixer, widen, merge in zip(
            stages, self.mixers, self.widen, self.merge, strict=True
        ):
            grid = stage.shape[-2:]
            own = widen(mixer(channels, grid)).expand(stage.shape[0], -1, -1, -1)
            x = merge(own if x is None else own + resize(x, grid))
        for detail, narrow, reduce, mix in zip(
            details, self.narrow, self.reduce, self.mix, strict=True
        ):
            x = resize(narrow(x), detail.shape[-2:])
            x = x + mix(torch.cat([x, reduce(detail)], dim=1))
        return Decoded.from_logits(self.head(x)[:, 0])
