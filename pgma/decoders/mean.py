"""The decoder with no parameters."""

from collections.abc import Sequence

import torch

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.maps import resize, to_peak
from pgma.registry import DECODERS
from pgma.tasks import Pair, PairLike

SHARPNESS = 12.0


@DECODERS.register("mean")
class MeanDecoder(Decoder):
    """A weighted mean of the channels, cut at `threshold` times its peak. It needs no training.

    `weights` lists (pair, weight), and a pair's layers share its weight. Any other pair counts
    one. The target is present if the peak is over `presence`.
    """

    def __init__(
        self,
        *,
        channels: Sequence[Channel],
        shapes: LayerShapes,
        weights: Sequence[tuple[PairLike, float]] = (),
        threshold: float = 0.5,
        presence: float = 0.3,
    ) -> None:
        super().__init__()
        pairs = [channel.pair for channel in channels]
        given = {Pair.of(pair): weight for pair, weight in weights}
        self.weights = [given.get(pair, 1.0) / pairs.count(pair) for pair in pairs]
        self.threshold, self.presence = threshold, presence

    def forward(self, channels: Channels) -> Decoded:
        given = [
            (w, maps) for w, maps in zip(self.weights, channels, strict=True) if maps is not None
        ]
        # A task may leave only pairs of no weight, and then they count alike.
        given = [each for each in given if each[0]] or [(1.0, maps) for _, maps in given]
        grid = max((maps.shape[-2:] for _, maps in given), key=lambda size: size[0] * size[1])
        total = torch.stack([w * resize(maps, grid).mean(dim=1) for w, maps in given]).sum(dim=0)
        mean = total / sum(weight for weight, _ in given)
        return Decoded(
            (to_peak(mean) - self.threshold) * SHARPNESS,
            (mean.amax(dim=(-2, -1)) - self.presence) * SHARPNESS,
        )
