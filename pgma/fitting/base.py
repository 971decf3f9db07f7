"""What every fitted head promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

type Track = Callable[[range], Iterable[int]]
"""Goes through a range of steps, and may show how far it is."""


class View(NamedTuple):
    """An example's image, or a tile of it, on the CPU."""

    features: Tensor  # (C, h, w)
    image: Tensor  # (3, S, S), RGB in [0, 1]
    masks: Tensor  # (T, S, S): how much of each pixel each target covers
    known: Tensor  # (T, S, S): how much of each pixel is marked, as the target or as not it


class Head(nn.Module, ABC):
    """A network that learns `targets` things from their examples, in seconds.

    It reads an image's pixels, and `channels` frozen features. Making one draws no random number.
    """

    def __init__(self, *, channels: int, targets: int) -> None:
        super().__init__()
        self.channels, self.targets = channels, targets

    @abstractmethod
    def fit(
        self,
        views: Iterable[View],
        generator: torch.Generator,
        *,
        warm: bool,
        effort: float,
        track: Track,
    ) -> None:
        """Learn on the CPU, with all chance drawn from `generator`.

        A `warm` head holds an earlier fit's state, to go on from. `effort` is the share of its
        usual steps to take.
        """

    @abstractmethod
    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        """(B, T, S, S) logits, from (B, C, h, w) features and (B, 3, S, S) RGB in [0, 1]."""
