"""Networks that turn images into feature maps, and names into embeddings."""

from pgma.backbones.base import Backbone, Layer, TextBackbone
from pgma.backbones.clip_resnet import ClipResNet
from pgma.backbones.clip_vit import ClipVit
from pgma.backbones.dinov2 import DinoV2
from pgma.backbones.pixels import Pixels
from pgma.backbones.resnet import ResNet
from pgma.backbones.timm_model import TimmModel

__all__ = [
    "Backbone",
    "ClipResNet",
    "ClipVit",
    "DinoV2",
    "Layer",
    "Pixels",
    "ResNet",
    "TextBackbone",
    "TimmModel",
]
