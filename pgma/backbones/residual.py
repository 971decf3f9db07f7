"""Running a ResNet block by block, for the CLIP and ImageNet kinds alike."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pgma.backbones.base import Layer


def fold_batch_norm(net: nn.Module) -> nn.Module:
    """Merge each batch norm into the convolution before it, and store kernels channels-last."""
    for parent in list(net.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _blocks(net: Any) -> Iterator[tuple[int, str, Any]]:
    for stage in range(1, 5):
        for index, block in enumerate(getattr(net, f"layer{stage}"), start=1):
            yield stage, f"stage{stage}.{index}", block


def block_layers(net: Any, max_stride: int = 32) -> dict[str, Layer]:
    """A layer for each block, named as in `stage3.1`."""
    return {
        name: Layer(getattr(block, "conv3", block.conv2).out_channels, min(2 << stage, max_stride))
        for stage, name, block in _blocks(net)
    }


def last_two_stages(layers: Collection[str]) -> list[str]:
    """The blocks that PGMA-Net assembles on."""
    return [name for name in layers if name.startswith(("stage3.", "stage4."))]


def run_blocks(net: Any, stem_output: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
    """The outputs of the named blocks, running no further than the last of them."""
    features: dict[str, Tensor] = {}
    x = stem_output
    for _, name, block in _blocks(net):
        x = block(x)
        if name in layers:
            features[name] = x
            if len(features) == len(layers):
                break
    return features
