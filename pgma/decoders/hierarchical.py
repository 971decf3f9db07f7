"""PGMA-Net's decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.decoders.blocks import Residual, conv_relu
from pgma.decoders.mixer import ChannelMixer
from pgma.errors import PgmaError
from pgma.maps import resize
from pgma.needs import Query
from pgma.registry import DECODERS

GROUPS = 4


def _conv_norm(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(convolution, nn.GroupNorm(GROUPS, outputs), nn.ReLU(inplace=True))


def _residuals(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(
        *(
            Residual(conv_relu(width, width), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(count)
        )
    )


def _channels_last(x: Tensor) -> Tensor:
    # On a GPU a group norm undoes this layout, without which resizing is many times slower.
    return x.contiguous(memory_format=torch.channels_last)


@DECODERS.register("hierarchical")
class HierarchicalDecoder(Decoder):
    """Merges the stages' channels coarse to fine, then mixes in low-level features (PGMA-Net).

    `stages` names one layer of each stage, and `details` the low-level layers, both coarsest
    first. A channel joins the stage nearest its stride, or every stage if it has no layer.
    Stages are concatenated, as published, or with `concatenate=False` added.
    `blocks` counts the residual blocks after each stage, and then after each detail.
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
        concatenate: bool = True,
        detail_width: int = 16,
        blocks: Sequence[int] | None = None,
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
        self.join = nn.ModuleList(conv_relu(2 * width, width) for _ in stages[1:] if concatenate)
        if blocks is None:
            # Depth is cheapest on the coarsest grid, so most of it goes there.
            blocks = [5 - len(stages) - len(self.join), *[1] * len(stages[1:]), *[0] * len(details)]
        if len(blocks) != len(self.needs):
            raise PgmaError(
                f"The decoder's blocks are {blocks}: give one for each stage and detail."
            )
        self.merge = nn.ModuleList(_residuals(width, count) for count in blocks[: len(stages)])
        self.narrow, self.reduce, self.mix, self.refine = (nn.ModuleList() for _ in range(4))
        for layer, count in zip(details, blocks[len(stages) :], strict=True):
            finer = max(width // (4 if self.mix else 2), 1)
            self.narrow.append(nn.Conv2d(width, finer, 1))
            self.reduce.append(_conv_norm(shapes(layer)[0], detail_width, kernel=1))
            self.mix.append(conv_relu(finer + detail_width, finer))
            self.refine.append(_residuals(finer, count))
            width = finer
        self.head = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, channels: Channels, *features: Tensor) -> Decoded:
        stages, details = features[: len(self.mixers)], features[len(self.mixers) :]
        x = self.merge[0](self._stage(0, channels, stages[0]))
        for index, stage in enumerate(stages[1:], start=1):
            own, x = self._stage(index, channels, stage), resize(x, stage.shape[-2:])
            x = self.join[index - 1](torch.cat([own, x], dim=1)) if self.join else own + x
            x = self.merge[index](x)
        for detail, narrow, reduce, mix, refine in zip(
            details, self.narrow, self.reduce, self.mix, self.refine, strict=True
        ):
            x = resize(narrow(x), detail.shape[-2:])
            x = refine(x + mix(torch.cat([x, _channels_last(reduce(detail))], dim=1)))
        return Decoded.from_logits(self.head(x)[:, 0])

    def _stage(self, index: int, channels: Channels, like: Tensor) -> Tensor:
        """One stage's channels, widened, on the grid of its features."""
        x = self.widen[index](self.mixers[index](channels, like.shape[-2:]))
        return _channels_last(x.expand(len(like), -1, -1, -1))
