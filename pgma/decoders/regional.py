"""The decoder of the shipped models."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.decoders.blocks import Residual
from pgma.decoders.mixer import ChannelMixer
from pgma.maps import resize, unit_vectors
from pgma.needs import Query, Step
from pgma.registry import DECODERS

SEEDS_A_SIDE = (3, 7)
CLUSTER_TEMPERATURE = 0.04
GUIDE_WIDTH = 6


def find_regions(features: Tensor) -> Tensor:
    """Soft k-means of an image's positions, into a few regions and into many: (B, R, h, w)."""
    vectors = unit_vectors(features).flatten(1, 2)
    memberships = []
    for side in SEEDS_A_SIDE:
        centres = unit_vectors(resize(features, (side, side))).flatten(1, 2).to(vectors.dtype)
        for _ in range(4):
            member = (vectors @ centres.mT / CLUSTER_TEMPERATURE).softmax(dim=-1)
            centres = F.normalize(member.mT @ vectors, dim=-1)
        memberships.append(member.float())
    return rearrange(torch.cat(memberships, dim=-1), "b (h w) r -> b r h w", h=features.shape[2])


def colours(pixels: Tensor) -> Tensor:
    """The maps that guide the edges."""
    return pixels[:, :GUIDE_WIDTH].float()


def _mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, outputs))


class _Round(nn.Module):
    """Lets each position hear from its regions, the whole image and its neighbours."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.region = _mlp(3 * width + 1, width, width)
        self.near = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, groups=width)
        self.update = _mlp(width, 2 * width, width)

    def forward(self, x: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        """Takes (B, h, w, C) and (B, hw, R). Gives x anew, and a (B, 2C) summary of the image."""
        normed = self.norm(x)
        sizes = members.sum(dim=1)[..., None]
        regions = members.mT @ normed.flatten(1, 2) / (sizes + 0.5)
        summary = torch.cat([regions.amax(dim=1), normed.mean(dim=(1, 2))], dim=-1)
        context = summary[:, None].expand(-1, regions.shape[1], -1)
        share = (sizes / members.shape[1] + 1e-6).sqrt()
        heard = members @ self.region(torch.cat([regions, context, share], dim=-1))
        near = self.near(normed.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return x + self.update(normed + near + heard.view_as(x)), summary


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

    It sees no feature that could name a class: `regions` is only clustered, and `guide` is a
    layer of the `pixels` backbone. It judges presence apart from the mask.
    """

    def __init__(
        self,
        *,
        channels: Sequence[Channel],
        shapes: LayerShapes,
        regions: str,
        guide: str,
        width: int = 48,
        rounds: int = 3,
        fine_width: int = 16,
    ) -> None:
        super().__init__()
        self.needs = (Step(find_regions, Query(regions)), Step(colours, Query(guide)))
        indexed = dict(enumerate(channels))
        self.coarse_mixer = ChannelMixer(indexed, width)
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

    def forward(self, channels: Channels, regions: Tensor, guide: Tensor) -> Decoded:
        x = self.coarse_mixer(channels, regions.shape[-2:]).permute(0, 2, 3, 1)
        members = rearrange(regions, "b r h w -> b (h w) r")
        summaries = []
        for each in self.rounds:
            x, summary = each(x, members)
            summaries.append(summary)
        coarse = self.coarse_head(x).permute(0, 3, 1, 2)

        found = torch.sigmoid(coarse[:, 0].detach())[..., None]
        area = found.sum(dim=(1, 2))
        summaries += [(x * found).sum(dim=(1, 2)) / (area + 0.5), (area / members.shape[1]).sqrt()]
        presence = self.presence(torch.cat(summaries, dim=-1))[:, 0]

        logits = resize(coarse[:, :1], guide.shape[-2:])
        # Edges cost most and are learnt soonest, so training refines only part of a batch.
        count = max(logits.shape[0] // 4, 1) if self.training else logits.shape[0]
        some = [None if maps is None else maps[:count] for maps in channels]
        refined = logits[:count] + self._edges(some, coarse[:count], guide[:count])
        return Decoded((torch.cat([refined, logits[count:]]) if self.training else refined)[:, 0], presence)

    def _edges(self, channels: Channels, coarse: Tensor, guide: Tensor) -> Tensor:
        grid = guide.shape[-2:]
        probability = torch.sigmoid(coarse[:, :1].detach().float())
        evidence = _colour_evidence(probability, guide[:, :3])
        inputs = torch.cat([guide, evidence, resize(probability, grid) * 2 - 1], dim=1)
        x = self.fine_inputs(inputs.contiguous(memory_format=torch.channels_last))
        x = x + self.fine_mixer(channels, grid) + resize(coarse[:, 1:], grid)
        return 4 * self.fine_head(self.fine(x).relu())
