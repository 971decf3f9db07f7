"""DINOv2, and other plain vision transformers from timm."""

from collections.abc import Collection, Mapping
from typing import Any

from einops import rearrange
from torch import Tensor, nn

from pgma.backbones.base import Layer
from pgma.backbones.timm_model import TimmModel
from pgma.backbones.weights import HUB
from pgma.registry import BACKBONES


@BACKBONES.register("dinov2")
class DinoV2(TimmModel):
    """DINOv2: each block through the final norm, and the class token as `global`."""

    def __init__(
        self,
        *,
        name: str = "vit_small_patch14_dinov2.lvd142m",
        size: int = 448,
        weights: str = HUB,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name=name, size=size, weights=weights, config=config)

    def build(self) -> nn.Module:
        return self.create(img_size=self.size, dynamic_img_size=True, dynamic_img_pad=True)

    def net_layers(self) -> dict[str, Layer]:
        block = Layer(self.net.embed_dim, self.net.patch_embed.patch_size[0])
        blocks = {f"block{index + 1}": block for index in range(len(self.net.blocks))}
        return blocks | {"global": Layer(block.channels, self.size)}

    @property
    def default_layers(self) -> list[str]:
        depth = len(self.layers) - 1
        return [f"block{index}" for index in sorted({max(depth * 3 // 4, 1), depth})]

    def extract(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        names = list(self.layers)
        indices = sorted({min(names.index(name), len(names) - 2) for name in layers})
        outputs = self.net.forward_intermediates(
            images,
            indices=indices,
            return_prefix_tokens=True,
            norm=True,
            stop_early=True,
            intermediates_only=True,
        )
        features = {names[i]: patches for i, (patches, _) in zip(indices, outputs, strict=True)}
        return features | {"global": rearrange(outputs[-1][1][:, 0], "b c -> b c 1 1")}
