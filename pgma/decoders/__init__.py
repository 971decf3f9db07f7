"""Decoders, which turn channels into a mask."""

from pgma.decoders.base import Channel, Channels, Decoded, Decoder, LayerShapes
from pgma.decoders.hierarchical import HierarchicalDecoder
from pgma.decoders.mean import MeanDecoder
from pgma.decoders.mixer import ChannelMixer
from pgma.decoders.protoformer import ProtoFormerDecoder
from pgma.decoders.regional import RegionalDecoder

__all__ = [
    "Channel",
    "ChannelMixer",
    "Channels",
    "Decoded",
    "Decoder",
    "HierarchicalDecoder",
    "LayerShapes",
    "MeanDecoder",
    "ProtoFormerDecoder",
    "RegionalDecoder",
]
