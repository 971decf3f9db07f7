"""The functions that a graph puts between components. Equal ones share their work."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pgma.assemble import Assembler
from pgma.maps import resize, stack
from pgma.models.plan import Node, compute
from pgma.needs import KnownMarks, Marks, Query, Support
from pgma.tasks import Kind


@dataclass(frozen=True)
class StandIn:
    """Puts a prior in place of the marks of the examples of one kind."""

    kind: Kind

    def __call__(self, masks: Tensor, kinds: Tensor, prior: Tensor) -> Tensor:
        stand_in = resize(prior[:, :, 0], masks.shape[-2:])
        return torch.where((kinds == int(self.kind))[..., None, None], stand_in, masks)


@dataclass(frozen=True)
class Slice:
    start: int
    stop: int

    def __call__(self, maps: Tensor) -> Tensor:
        return maps[:, self.start : self.stop]


@dataclass(frozen=True)
class Carry:
    """Carries several priors along one affinity, in one product."""

    unit: Assembler

    def __call__(self, weights: Tensor, *priors: Tensor) -> Tensor:
        on_grid = [resize(prior, weights.shape[-2:]) for prior in priors]
        stacked = torch.cat([each if each.ndim == 5 else each[:, None] for each in on_grid], dim=2)
        return self.unit.carry(weights, stacked)


@dataclass(frozen=True)
class Average:
    """Carries features along an affinity."""

    unit: Assembler

    def __call__(self, weights: Tensor, values: Tensor) -> Tensor:
        values = resize(values.movedim(-1, -3), weights.shape[-2:]).movedim(-3, -1)
        return self.unit.average(weights, values if values.ndim == 5 else values[:, None])


@dataclass(frozen=True)
class ForEachExample:
    """Computes a node with one example after another as the query, which bounds the memory.

    It takes a value for each of `leaves`, with the examples' features for the query's.
    """

    node: Node
    leaves: tuple[Node, ...]

    def __call__(self, *inputs: Tensor) -> Tensor:
        given = list(zip(self.leaves, inputs, strict=True))
        shots = next(x.shape[1] for n, x in given if isinstance(n.leaf, Query | Support | Marks))
        return stack(
            [compute(self.node, {n: _one(n.leaf, x, k) for n, x in given}) for k in range(shots)]
        ).movedim(0, 1)


def _one(leaf: object, value: Tensor, shot: int) -> Tensor:
    if isinstance(leaf, Query):
        return value[:, shot]
    return value[:, shot : shot + 1] if isinstance(leaf, Support | Marks | KnownMarks) else value
