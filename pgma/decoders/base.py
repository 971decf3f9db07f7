"""What every decoder promises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from pgma.needs import Component
from pgma.tasks import Pair

type LayerShapes = Callable[[str], tuple[int, int]]
"""From a layer's name to its channels and stride. Asking loads that backbone."""

type Channels = Sequence[Tensor | None]
"""One (B, width, h, w) tensor for each channel, on its own grid; None where it is dropped."""


@dataclass(frozen=True)
class Channel:
    """One pair's maps on one layer. `layer` is None for a pair that is not built on each layer."""

    pair: Pair
    layer: str | None
    width: int

    @property
    def name(self) -> str:
        return f"{self.pair} @ {self.layer}" if self.layer else str(self.pair)


class Decoded(NamedTuple):
    """Where the target is if it is there, (B, H, W); and whether it is, (B,). Both are logits."""

    logits: Tensor
    presence: Tensor

    @classmethod
    def from_logits(cls, logits: Tensor) -> Decoded:
        """For a decoder with no view of its own on presence: as sure as its surest pixel."""
        return cls(logits, logits.amax(dim=(-2, -1)))


class Decoder(Component):
    """Turns channels into a mask.

    The constructor takes `channels`, a list of `Channel`, and `shapes`, a `LayerShapes`.
    `forward` takes `Channels` and then the tensors that `needs` lists, and returns a finite
    `Decoded` on any grid. At least one channel is given. A decoder with parameters treats a
    dropped channel as zeros, and reads channels through a `ChannelMixer` so that pairs can be
    added to it once it is trained.

    `mirrors` says that all its `needs` are (B, C, h, w) maps of the query, which training may flip.
    """

    mirrors: bool = False
