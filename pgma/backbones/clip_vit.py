"""CLIP's vision transformers."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as attend

from pgma.backbones.base import Layer
from pgma.backbones.clip import Clip
from pgma.backbones.weights import HUB
from pgma.registry import BACKBONES


def _heads(block: Any, x: Tensor) -> Tensor:
    """A block's queries, keys and values: (3, B, heads, N, C)."""
    attention = block.attn
    qkv = F.linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
    return rearrange(qkv, "b n (x h d) -> x b h n d", x=3, h=attention.num_heads)


def _merge(block: Any, heads: Tensor) -> Tensor:
    return block.attn.out_proj(rearrange(heads, "b h n d -> b n (h d)"))


def _finish(block: Any, x: Tensor, attended: Tensor) -> Tensor:
    x = x + block.ls_1(_merge(block, attended))
    return x + block.ls_2(block.mlp(block.ln_2(x)))


@BACKBONES.register("clip-vit")
class ClipVit(Clip):
    """CLIP ViT-B/16: each block, and text-aligned `values`, `attended` and `global`.

    `values` projects the last block's values at each position. `attended` first mixes them by
    query-query attention, which is less noisy. `global` is the usual image embedding.
    """

    def __init__(
        self,
        *,
        name: str = "ViT-B-16-quickgelu",
        size: int = 320,
        weights: str = HUB,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name=name, size=size, weights=weights, config=config)

    def net_layers(self) -> dict[str, Layer]:
        visual = self.net.visual
        patch, depth = visual.patch_size[0], len(visual.transformer.resblocks)
        blocks = {f"block{i + 1}": Layer(visual.conv1.out_channels, patch) for i in range(depth)}
        aligned = Layer(visual.output_dim, patch)
        whole = Layer(visual.output_dim, self.size)
        return blocks | {"values": aligned, "attended": aligned, "global": whole}

    @property
    def default_layers(self) -> list[str]:
        return [name for name in self.layers if name.startswith("block")][-4:]

    def extract(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        visual = self.net.visual
        patches = visual.conv1(images)
        x = self._embed_patches(patches)
        *blocks, last = visual.transformer.resblocks
        tokens = {}
        for index, block in enumerate(blocks, start=1):
            x = _finish(block, x, attend(*_heads(block, x)))
            if f"block{index}" in layers:
                tokens[f"block{index}"] = x

        q, k, v = _heads(last, x)
        if (name := f"block{len(blocks) + 1}") in layers:
            tokens[name] = _finish(last, x, attend(q, k, v))
        if "values" in layers:
            tokens["values"] = visual.ln_post(_merge(last, v)) @ visual.proj
        if "attended" in layers:
            tokens["attended"] = visual.ln_post(_merge(last, attend(q, q, v))) @ visual.proj
        features = {
            name: rearrange(each[:, 1:], "b (h w) c -> b c h w", h=patches.shape[2])
            for name, each in tokens.items()
        }
        if "global" in layers:
            # The last block, for the class token alone.
            whole = _finish(last, x[:, :1], attend(q[:, :, :1], k, v))
            features["global"] = rearrange(visual.ln_post(whole) @ visual.proj, "b 1 c -> b c 1 1")
        return features

    def _embed_patches(self, patches: Tensor) -> Tensor:
        visual = self.net.visual
        first, rest = visual.positional_embedding[:1], visual.positional_embedding[1:]
        grid = rearrange(rest.float(), "(h w) c -> 1 c h w", h=visual.grid_size[0])
        grid = F.interpolate(grid, patches.shape[2:], mode="bicubic").to(patches.dtype)
        x = rearrange(patches + grid, "b c h w -> b (h w) c")
        class_token = (visual.class_embedding + first).expand(x.shape[0], 1, -1)
        return visual.ln_pre(torch.cat([class_token, x], dim=1))
