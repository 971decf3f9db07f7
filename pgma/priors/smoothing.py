"""Text-aligned features, averaged along the visual backbone's objects."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor

from pgma.maps import dot_products, resize, unit_vectors
from pgma.needs import Output, Query, Step, Support

TEMPERATURE = 0.13


@dataclass(frozen=True)
class _Smooth:
    """A value, so that priors which smooth alike share the work."""

    temperature: float

    def __call__(self, features: Tensor, affinity: Tensor) -> Tensor:
        weights = (affinity.flatten(3) / self.temperature).softmax(dim=-1)
        vectors = unit_vectors(resize(features, affinity.shape[-2:]))
        mixed = weights.flatten(1, 2) @ rearrange(vectors, "b h w c -> b (h w) c")
        return mixed.float().unflatten(1, affinity.shape[1:3])


def _smooth_shots(features: Tensor, visual: Tensor) -> Tensor:
    shots = []
    for own, vectors in zip(features.unbind(1), visual.unbind(1), strict=True):
        grid, flat = vectors.shape[1:3], vectors.flatten(1, 2)
        affinity = dot_products(flat, flat).reshape(-1, *grid, 1, *grid)
        shots.append(_Smooth(TEMPERATURE)(own, affinity))
    return torch.stack(shots, dim=1)


def smooth_query(features: str, layer: str, temperature: float = TEMPERATURE) -> Step:
    """The query's `features` through its self-affinity on `layer`: (B, h, w, C)."""
    return Step(_Smooth(temperature), Query(features), Output("affinity", "self", layer=layer))


def smooth_support(features: str, layer: str) -> Step:
    """The same for each example: (B, K, h, w, C)."""
    return Step(_smooth_shots, Support(features), Step(unit_vectors, Support(layer)))
