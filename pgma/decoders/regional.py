"""The decoder of the shipped models."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.decoders.blocks import Residual
from pgma.decoders.mixer import ChannelMixer
from pgma.decoders.outline import GUIDE_WIDTH, Outliner, colour_evidence, colours
from pgma.decoders.regions import Regions, find_borders, find_regions
from pgma.decoders.sharpener import Sharpener
from pgma.maps import minmax, resize, widen
from pgma.needs import Query, Step
from pgma.registry import DECODERS

EDGE_GAIN = 4
BORDER_GAIN = 2


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


class _Round(nn.Module):
    """Lets each position hear from its regions, regions like them, the image and its neighbours."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.sharpness = nn.Parameter(torch.tensor([5.0, 10.0, 10.0, 20.0]).log())
        self.weight = nn.Linear(width, len(self.sharpness))
        self.region = _mlp(4 * width + 3 + len(self.sharpness), 2 * width, width)
        self.near = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, groups=width)
        self.update = _mlp(width, 2 * width, width)

    def forward(self, x: Tensor, regions: Regions) -> tuple[Tensor, Tensor]:
        """Takes (B, h, w, C). Gives it anew, and a (B, 2C) summary of the image."""
        normed = self.norm(x)
        own = regions.means @ normed.flatten(1, 2)  # (B, R, C)
        summary = torch.cat([own.amax(dim=1), normed.mean(dim=(1, 2))], dim=-1)
        # Each head picks out some regions, such as the surest, and measures the rest against them.
        picked = rearrange(self.weight(own) * 3, "b r n -> b n 1 r")
        likeness = regions.likeness[:, None]
        attention = (likeness * self.sharpness.exp()[:, None, None] + picked).softmax(dim=-1)
        values = rearrange(own, "b r (n c) -> b n r c", n=len(self.sharpness))
        kin = rearrange(attention @ values, "b n r c -> b r (n c)")
        closeness = (likeness * picked.softmax(dim=-1)).sum(dim=-1).mT * 4 - 1
        context = summary[:, None].expand(-1, own.shape[1], -1)
        told = self.region(torch.cat([own, kin, closeness, context, regions.traits], dim=-1))
        # In bf16 on a CPU, torch can give this dilated kernel a gradient of stray memory.
        with torch.autocast(x.device.type, enabled=False):
            near = self.near(normed.to(self.near.weight.dtype).permute(0, 3, 1, 2))
        near = near.permute(0, 2, 3, 1).to(x.dtype)
        return x + self.update(normed + near + (regions.members @ told).view_as(x)), summary


@DECODERS.register("regional")
class RegionalDecoder(Decoder):
    """Weighs the channels region by region, then fits the edges to the image's pixels.

    It sees no feature that could name a class. `regions` is only clustered and compared with
    `whole`, the class token; the `borders` layers, on that grid, are only compared between
    neighbours; `guide` is a layer of the `pixels` backbone; and `outlines` is a middle layer that
    only the edge stage reads. It judges presence apart from the mask.

    With `finest`, a finer layer of `pixels`, a second edge stage gives the logits on that grid.
    The edge stages also read the pairs that name either layer, or a prior among `fine_priors`.

    In training, a share `dropout` of the channels' maps is hidden from the regions. Edges cost
    most and are learnt soonest, so only a share `refined` of a batch gets them.
    """

    def __init__(
        self,
        *,
        channels: Sequence[Channel],
        shapes: LayerShapes,
        regions: str,
        whole: str = "global",
        guide: str,
        outlines: str | None = None,
        finest: str | None = None,
        fine_priors: Sequence[str] = (),
        borders: Sequence[str] = (),
        dropout: float = 0.0,
        refined: float = 0.25,
        width: int = 48,
        rounds: int = 3,
        fine_width: int = 16,
    ) -> None:
        super().__init__()
        self.needs = (Step(find_regions, Query(regions), Query(whole)), Step(colours, Query(guide)))
        self.needs += (Step(find_borders, *map(Query, borders)),) if borders else ()
        self.needs += (Query(outlines),) if outlines else ()
        self.needs += (Step(colours, Query(finest)),) if finest else ()
        # A flipped patch's features would still describe its quarters the old way round.
        self.mirrors = not outlines
        self.dropout, self.refined = dropout, refined
        self.reads_borders = bool(borders)
        indexed = dict(enumerate(channels))
        self.coarse_mixer = ChannelMixer(indexed, width)
        self.saliency = nn.Conv2d(2 + 2 * len(borders), width, 1, bias=False)
        self.rounds = nn.ModuleList(_Round(width, 2**index) for index in range(rounds))
        self.coarse_head = nn.Linear(width, 1 + fine_width)
        self.presence = _mlp(2 * width * rounds + width + 1, width, 1)
        fine = {
            index: each
            for index, each in indexed.items()
            if any(map(each.pair.names_layer, [guide, finest or guide]))
            or any(part.type in fine_priors for part in each.pair.parts())
        }
        self.fine_mixer = ChannelMixer(fine, fine_width)
        self.fine_inputs = nn.Conv2d(GUIDE_WIDTH + 2, fine_width, 3, padding=1)
        gated = nn.Conv2d(fine_width, fine_width, 3, padding=1)
        self.fine = Residual(nn.ReLU(), gated)
        self.fine_head = nn.Conv2d(fine_width, 1, 1)
        nn.init.zeros_(self.fine_head.weight)
        self.outliner = Outliner(shapes(outlines)[0], fine_width) if outlines else None
        self.sharpener = Sharpener(fine, fine_width) if finest else None

    def forward(self, channels: Channels, cosines: Tensor, guide: Tensor, *more: Tensor) -> Decoded:
        borders = [more[0] * BORDER_GAIN] if self.reads_borders else []
        saliency = torch.cat([cosines[:, :1] * 2, minmax(cosines[:, :1]) - 0.5, *borders], dim=1)
        x = 3 * self.coarse_mixer(self._thinned(channels), cosines.shape[-2:])
        x = (x + self.saliency(saliency)).permute(0, 2, 3, 1)
        regions = Regions.of(cosines[:, 1:])
        summaries = []
        for each in self.rounds:
            x, summary = each(x, regions)
            summaries.append(summary)
        coarse = self.coarse_head(x).permute(0, 3, 1, 2)

        found = torch.sigmoid(coarse[:, 0].detach())[..., None]
        area = found.sum(dim=(1, 2))
        summaries += [(x * found).sum(dim=(1, 2)) / (area + 0.5), found.mean(dim=(1, 2)).sqrt()]
        presence = self.presence(torch.cat(summaries, dim=-1))[:, 0]

        count = max(int(len(coarse) * self.refined), 1) if self.training else coarse.shape[0]
        some = [None if maps is None else maps[:count] for maps in channels]
        rest = (each[:count] for each in (guide, *more[self.reads_borders :]))
        logits = self._edges(some, coarse[:count], *rest)
        if self.training:
            logits = torch.cat([logits, resize(coarse[count:, :1], logits.shape[-2:])])
        return Decoded(logits[:, 0], presence)

    def _thinned(self, channels: Channels) -> Channels:
        if not (self.training and self.dropout):
            return channels
        # Not scaled up as dropout usually is, since a map's absolute value has a meaning.
        return [
            None if x is None else x * (torch.rand_like(x[:, :, :1, :1]) > self.dropout)
            for x in channels
        ]

    def _edges(self, channels: Channels, coarse: Tensor, guide: Tensor, *more: Tensor) -> Tensor:
        grid = guide.shape[-2:]
        probability = torch.sigmoid(widen(coarse[:, :1].detach()))
        evidence = colour_evidence(probability, guide[:, :3])
        inputs = torch.cat([guide, evidence, resize(probability, grid) * 2 - 1], dim=1)
        x = self.fine_inputs(inputs.contiguous(memory_format=torch.channels_last))
        x = x + self.fine_mixer(channels, grid) + resize(coarse[:, 1:], grid)
        if self.outliner:
            x = x + self.outliner(x, coarse[:, :1].detach(), more[0])
        x = self.fine(x).relu()
        logits = resize(coarse[:, :1], grid) + EDGE_GAIN * self.fine_head(x)
        if not self.sharpener:
            return logits
        change = self.sharpener(x, widen(logits.detach()), channels, more[-1])
        return resize(logits, change.shape[-2:]) + EDGE_GAIN * change
