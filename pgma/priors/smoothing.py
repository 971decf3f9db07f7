"""Text-aligned features, averaged along the visual backbone's objects."""

from torch import Tensor

from pgma.maps import resize, unit_vectors
from pgma.needs import Assembled, Query, Step
from pgma.registry import Spec

TEMPERATURE = 0.13


def _on_grid(features: Tensor, visual: Tensor) -> Tensor:
    return unit_vectors(resize(features, visual.shape[-2:]))


def smoothed(
    features: str, layer: str, affinity: Spec, unit: Spec | None, temperature: float = TEMPERATURE
) -> Assembled:
    """The query's `features` through an affinity of its own on `layer`: (B, h, w, C)."""
    vectors = Step(_on_grid, Query(features), Query(layer))
    return Assembled(vectors, affinity, layer=layer, unit=unit, temperature=temperature)
