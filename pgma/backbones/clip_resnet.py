"""CLIP's ResNets."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pgma.backbones.base import Layer
from pgma.backbones.clip import Clip
from pgma.backbones.residual import block_layers, fold_batch_norm, last_two_stages, run_blocks
from pgma.backbones.weights import HUB
from pgma.registry import BACKBONES


@BACKBONES.register("clip-resnet")
class ClipResNet(Clip):
    """CLIP RN50 or RN101: each block, and text-aligned `values` at stride 32."""

    def __init__(
        self,
        *,
        name: str = "RN50-quickgelu",
        size: int = 384,
        weights: str = HUB,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name=name, size=size, weights=weights, config=config)

    def build(self) -> nn.Module:
        net: Any = super().build()
        # Without pooling, the value and output projections are one linear map.
        value, output = net.visual.attnpool.v_proj, net.visual.attnpool.c_proj
        merged = nn.Conv2d(value.in_features, output.out_features, 1)
        merged.weight.copy_((output.weight @ value.weight)[..., None, None])
        merged.bias.copy_(output(value.bias))  # type: ignore[union-attr]
        net.visual.attnpool = merged
        return net

    def for_inference(self, net: Any) -> nn.Module:
        return fold_batch_norm(net)

    def net_layers(self) -> dict[str, Layer]:
        visual = self.net.visual
        return block_layers(visual) | {"values": Layer(visual.output_dim, 32)}

    @property
    def default_layers(self) -> list[str]:
        return last_two_stages(self.layers)

    def extract(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        visual = self.net.visual
        last = list(self.layers)[-2]
        blocks = {last if name == "values" else name for name in layers}
        stem = visual.stem(images.contiguous(memory_format=torch.channels_last))
        features = run_blocks(visual, stem, blocks)
        if "values" in layers:
            features["values"] = visual.attnpool(features[last])
        return features
