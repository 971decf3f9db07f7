"""ImageNet ResNets from timm."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pgma.backbones.base import Layer
from pgma.backbones.residual import block_layers, fold_batch_norm, last_two_stages, run_blocks
from pgma.backbones.timm_model import TimmModel
from pgma.backbones.weights import HUB
from pgma.registry import BACKBONES


@BACKBONES.register("resnet")
class ResNet(TimmModel):
    """An ImageNet ResNet, block by block. A `stride` of 8 or 16 dilates the last stages."""

    def __init__(
        self,
        *,
        name: str = "resnet50.tv_in1k",
        size: int = 384,
        stride: int = 32,
        weights: str = HUB,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name=name, size=size, weights=weights, config=config)
        self.stride = stride

    def build(self) -> nn.Module:
        return self.create(output_stride=self.stride, num_classes=0)

    def for_inference(self, net: Any) -> nn.Module:
        return fold_batch_norm(net)

    def net_layers(self) -> dict[str, Layer]:
        return block_layers(self.net, self.stride)

    @property
    def default_layers(self) -> list[str]:
        return last_two_stages(self.layers)

    def extract(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        net = self.net
        x = net.conv1(images.contiguous(memory_format=torch.channels_last))
        return run_blocks(net, net.maxpool(net.act1(net.bn1(x))), layers)
