"""The decoder of the shipped models."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.decoders.blocks import Residual
from pgma.decoders.mixer import ChannelMixer
from pgma.decoders.outline import Outliner
from pgma.maps import minmax, resize, unit_vectors
from pgma.needs import Query, Step
from pgma.registry import DECODERS

SEEDS_A_SIDE = (3, 7)
CLUSTER_TEMPERATURE = 0.04
GUIDE_WIDTH = 6
EDGE_GAIN = 4
BORDER_GAIN = 2


def find_regions(features: Tensor, whole: Tensor) -> Tensor:
    """Each position's cosine with the class token, then with each region: (B, 1 + R, h, w).

    The regions come from soft k-means, once into a few and once into many.
    """
    vectors = unit_vectors(features).flatten(1, 2)
    everything = [unit_vectors(whole).flatten(1, 2)]
    for side in SEEDS_A_SIDE:
        centres = unit_vectors(resize(features, (side, side))).flatten(1, 2).to(vectors.dtype)
        for _ in range(3):
            member = (vectors @ centres.mT / CLUSTER_TEMPERATURE).softmax(dim=-1)
            centres = F.normalize(member.mT @ vectors, dim=-1)
        everything.append(centres)
    cosines = vectors @ torch.cat([each.to(vectors.dtype) for each in everything], dim=1).mT
    return rearrange(cosines.float(), "b (h w) r -> b r h w", h=features.shape[2])


class _Regions(NamedTuple):
    members: Tensor  # (B, hw, R): each position's share in each region
    means: Tensor  # (B, R, hw): averages over each region
    likeness: Tensor  # (B, R, R)
    traits: Tensor  # (B, R, 3): size, and share of the border and of the centre

    @classmethod
    def of(cls, cosines: Tensor) -> "_Regions":
        flat = rearrange(cosines, "b r h w -> b (h w) r")
        scales = (flat / CLUSTER_TEMPERATURE).split([side**2 for side in SEEDS_A_SIDE], dim=-1)
        members = torch.cat([each.softmax(dim=-1) for each in scales], dim=-1)
        sizes = members.sum(dim=1)[..., None]
        means = members.mT / (sizes + 0.5)
        y, x = (torch.linspace(-1, 1, n, device=flat.device).abs() for n in cosines.shape[2:])
        outward = torch.maximum(y[:, None], x).flatten()
        places = means @ torch.stack([(outward > 0.99) * 4.0, 1 - outward], dim=-1)
        traits = torch.cat([2 * (sizes / flat.shape[1] + 1e-6).sqrt(), places], dim=-1)
        return cls(members, means, means @ flat, traits)


def colours(pixels: Tensor) -> Tensor:
    """The maps that guide the edges."""
    return pixels[:, :GUIDE_WIDTH].float()


def find_borders(*layers: Tensor) -> Tensor:
    """How unlike its neighbours each position is, down and across: (B, 2 x layers, h, w)."""
    maps = []
    for features in layers:
        vectors = unit_vectors(features).float()
        for axis in (1, 2):
            rows = vectors.movedim(axis, 1)
            steps = 1 - (rows[:, 1:] * rows[:, :-1]).sum(dim=-1)
            both = F.pad(steps, (0, 0, 1, 0)) + F.pad(steps, (0, 0, 0, 1))
            maps.append(both.movedim(1, axis))
    return torch.stack(maps, dim=1)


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

    def forward(self, x: Tensor, regions: _Regions) -> tuple[Tensor, Tensor]:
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
        # In bf16 on a CPU, torch 2.14 gives this dilated kernel a gradient of stray memory.
        with torch.autocast(x.device.type, enabled=False):
            near = self.near(normed.float().permute(0, 3, 1, 2)).permute(0, 2, 3, 1).to(x.dtype)
        return x + self.update(normed + near + (regions.members @ told).view_as(x)), summary


def _colour_evidence(probability: Tensor, guide: Tensor) -> Tensor:
    """Whether each pixel's colour is nearer the target's or the background's close by."""
    grid = [side // 2 for side in probability.shape[-2:]]
    distances = []
    for weight in (probability.square(), (1 - probability).square()):
        weighted = torch.cat([resize(guide, weight.shape[-2:]) * weight, weight], dim=1)
        local = F.avg_pool2d(resize(weighted, [max(side, 1) for side in grid]), 3, 1, 1)
        mean = resize(local[:, :-1] / (local[:, -1:] + 1e-3), guide.shape[-2:])
        distances.append((guide - mean).square().sum(dim=1, keepdim=True))
    return (distances[1] - distances[0]) / (distances[0] + distances[1] + 0.05)


@DECODERS.register("regional")
class RegionalDecoder(Decoder):
    """Weighs the channels region by region, then fits the edges to the image's pixels.

    It sees no feature that could name a class. `regions` is only clustered and compared with
    `whole`, the class token; the `borders` layers, on that grid, are only compared between
    neighbours; `guide` is a layer of the `pixels` backbone; and `outlines` is a middle layer that
    only the edge stage reads. It judges presence apart from the mask.

    `dropout` is the share of the channels' maps that training hides from the regions.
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
        borders: Sequence[str] = (),
        dropout: float = 0.0,
        width: int = 48,
        rounds: int = 3,
        fine_width: int = 16,
    ) -> None:
        super().__init__()
        self.needs = (Step(find_regions, Query(regions), Query(whole)), Step(colours, Query(guide)))
        self.needs += (Step(find_borders, *map(Query, borders)),) if borders else ()
        self.needs += (Query(outlines),) if outlines else ()
        # A flipped patch's features would still describe its quarters the old way round.
        self.mirrors = not outlines
        self.dropout = dropout
        self.reads_borders = bool(borders)
        indexed = dict(enumerate(channels))
        self.coarse_mixer = ChannelMixer(indexed, width)
        self.saliency = nn.Conv2d(2 + 2 * len(borders), width, 1, bias=False)
        self.rounds = nn.ModuleList(_Round(width, 2**index) for index in range(rounds))
        self.coarse_head = nn.Linear(width, 1 + fine_width)
        self.presence = _mlp(2 * width * rounds + width + 1, width, 1)
        on_pixels = {index: each for index, each in indexed.items() if guide in each.pair}
        self.fine_mixer = ChannelMixer(on_pixels, fine_width)
        self.fine_inputs = nn.Conv2d(GUIDE_WIDTH + 2, fine_width, 3, padding=1)
        gated = nn.Conv2d(fine_width, fine_width, 3, padding=1)
        self.fine = Residual(nn.ReLU(), gated)
        self.fine_head = nn.Conv2d(fine_width, 1, 1)
        nn.init.zeros_(self.fine_head.weight)
        self.outliner = Outliner(shapes(outlines)[0], fine_width) if outlines else None

    def forward(self, channels: Channels, cosines: Tensor, guide: Tensor, *more: Tensor) -> Decoded:
        borders = [more[0] * BORDER_GAIN] if self.reads_borders else []
        saliency = torch.cat([cosines[:, :1] * 2, minmax(cosines[:, :1]) - 0.5, *borders], dim=1)
        x = 3 * self.coarse_mixer(self._thinned(channels), cosines.shape[-2:])
        x = (x + self.saliency(saliency)).permute(0, 2, 3, 1)
        regions = _Regions.of(cosines[:, 1:])
        summaries = []
        for each in self.rounds:
            x, summary = each(x, regions)
            summaries.append(summary)
        coarse = self.coarse_head(x).permute(0, 3, 1, 2)

        found = torch.sigmoid(coarse[:, 0].detach())[..., None]
        area = found.sum(dim=(1, 2))
        summaries += [(x * found).sum(dim=(1, 2)) / (area + 0.5), found.mean(dim=(1, 2)).sqrt()]
        presence = self.presence(torch.cat(summaries, dim=-1))[:, 0]

        logits = resize(coarse[:, :1], guide.shape[-2:])
        # Edges cost most and are learnt soonest, so training refines only part of a batch.
        count = max(logits.shape[0] // 4, 1) if self.training else logits.shape[0]
        some = [None if maps is None else maps[:count] for maps in channels]
        features = more[-1][:count] if self.outliner else None
        refined = logits[:count] + self._edges(some, coarse[:count], guide[:count], features)
        return Decoded(
            (torch.cat([refined, logits[count:]]) if self.training else refined)[:, 0], presence
        )

    def _thinned(self, channels: Channels) -> Channels:
        if not (self.training and self.dropout):
            return channels
        # Not scaled up as dropout usually is, since a map's absolute value has a meaning.
        return [
            None if x is None else x * (torch.rand_like(x[:, :, :1, :1]) > self.dropout)
            for x in channels
        ]

    def _edges(
        self, channels: Channels, coarse: Tensor, guide: Tensor, features: Tensor | None
    ) -> Tensor:
        grid = guide.shape[-2:]
        probability = torch.sigmoid(coarse[:, :1].detach().float())
        evidence = _colour_evidence(probability, guide[:, :3])
        inputs = torch.cat([guide, evidence, resize(probability, grid) * 2 - 1], dim=1)
        x = self.fine_inputs(inputs.contiguous(memory_format=torch.channels_last))
        x = x + self.fine_mixer(channels, grid) + resize(coarse[:, 1:], grid)
        if self.outliner:
            x = x + self.outliner(x, coarse[:, :1].detach(), features)
        return EDGE_GAIN * self.fine_head(self.fine(x).relu())
