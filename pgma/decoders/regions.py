"""How a query divides into regions, whatever the target is."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from pgma.maps import resize, unit_vectors, widen

SEEDS_A_SIDE = (3, 7)
CLUSTER_TEMPERATURE = 0.04


def find_borders(*layers: Tensor) -> Tensor:
    """How unlike its neighbours each position is, down and across: (B, 2 x layers, h, w)."""
    maps = []
    for features in layers:
        vectors = widen(unit_vectors(features))
        for axis in (1, 2):
            rows = vectors.movedim(axis, 1)
            steps = 1 - (rows[:, 1:] * rows[:, :-1]).sum(dim=-1)
            both = F.pad(steps, (0, 0, 1, 0)) + F.pad(steps, (0, 0, 0, 1))
            maps.append(both.movedim(1, axis))
    return torch.stack(maps, dim=1)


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
    return rearrange(widen(cosines), "b (h w) r -> b r h w", h=features.shape[2])


class Regions(NamedTuple):
    """What follows from the cosines with each region."""

    members: Tensor  # (B, hw, R): each position's share in each region
    means: Tensor  # (B, R, hw): averages over each region
    likeness: Tensor  # (B, R, R)
    traits: Tensor  # (B, R, 3): size, and share of the border and of the centre

    @classmethod
    def of(cls, cosines: Tensor) -> Regions:
        flat = rearrange(cosines, "b r h w -> b (h w) r")
        scales = (flat / CLUSTER_TEMPERATURE).split([side**2 for side in SEEDS_A_SIDE], dim=-1)
        members = torch.cat([each.softmax(dim=-1) for each in scales], dim=-1)
        sizes = members.sum(dim=1)[..., None]
        means = members.mT / (sizes + 0.5)
        y, x = (torch.linspace(-1, 1, n, device=flat.device).abs() for n in cosines.shape[2:])
        outward = torch.maximum(y[:, None], x).flatten()
        places = means @ torch.stack([(outward > 0.99) * 4.0, 1 - outward], dim=-1).to(means.dtype)
        traits = torch.cat([2 * (sizes / flat.shape[1] + 1e-6).sqrt(), places], dim=-1)
        return cls(members, means, means @ flat, traits)
