"""A model's backbones, which each image passes once."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from pgma.backbones import Backbone, Layer, TextBackbone
from pgma.data.pictures import Picture
from pgma.errors import PgmaError, unknown_name
from pgma.maps import stack
from pgma.models.cache import FeatureCache
from pgma.registry import BACKBONES, Spec, split_spec

# Larger batches are no faster on a CPU, and cost memory.
BATCH = {"cpu": 4, "cuda": 32}


def digest(data: Any) -> str:
    """A short name for JSON data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=str).encode()).hexdigest()[:16]


class Encoder:
    """Backbones by role, and the layers of each that the model reads."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        if "visual" not in specs:
            raise PgmaError("A model needs a backbone in the role 'visual': add one.")
        self.specs = dict(specs)
        self.backbones: dict[str, Backbone] = {r: BACKBONES.build(s) for r, s in specs.items()}
        self.device, self.dtype = torch.device("cpu"), torch.float32
        self._read: dict[str, set[str]] = defaultdict(set)
        roles = [r for r in ("text", "visual") if isinstance(self.backbones.get(r), TextBackbone)]
        self.text_role = roles[0] if roles else None

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        for backbone in self.backbones.values():
            backbone.to(device, dtype)

    @property
    def batch_size(self) -> int:
        return BATCH.get(self.device.type, BATCH["cpu"])

    def split(self, layer: str) -> tuple[str, str]:
        """A layer's backbone role, and its name there."""
        role, dot, name = layer.partition(".")
        if dot and role == "text" and self.text_role:
            return self.text_role, name
        return (role, name) if dot and role in self.backbones else ("visual", layer)

    def use(self, layer: str) -> str:
        """Note that the model reads a layer, and give its full name."""
        role, name = self.split(layer)
        self._read[role].add(name)
        return f"{role}.{name}"

    def shape(self, layer: str) -> Layer:
        role, name = self.split(layer)
        return self.backbones[role].layer(name)

    def embed(self, names: Sequence[str]) -> Tensor:
        """Names as unit vectors: (len(names), C)."""
        backbone = self.backbones.get(self.text_role or "text")
        if not isinstance(backbone, TextBackbone):
            raise unknown_name("backbone role", "text", self.backbones)
        return backbone.embed_text(names)

    def cache_name(self, role: str) -> str:
        """What a backbone's features are filed under."""
        return digest([split_spec(self.specs[role]), self.backbones[role].dtype])

    def sides(self, layers: Collection[str]) -> dict[str, int]:
        """The input size of each backbone that these layers need."""
        roles = sorted({self.split(layer)[0] for layer in layers})
        return {role: self.backbones[role].size for role in roles}

    def run(self, role: str, pixels: Tensor) -> dict[str, Tensor]:
        """A backbone's (B, C, h, w) layers, from (B, H, W, 3) bytes."""
        images = rearrange(pixels, "b h w c -> b c h w") / 255
        return self.backbones[role](images, sorted(self._read[role]))

    def __call__(
        self,
        pictures: Sequence[Picture],
        layers: Collection[str],
        cache: FeatureCache | None = None,
    ) -> dict[str, Tensor]:
        """The pictures' (N, C, h, w) features, by full layer name."""
        features: dict[str, Tensor] = {}
        for role in self.sides(layers):
            names = [name for each, name in map(self.split, layers) if each == role]
            if cache is None and len(pictures) <= self.batch_size:
                found = self.run(role, self._pixels(role, pictures))
            else:
                found = self._encode_each_once(role, names, pictures, cache)
            features |= {f"{role}.{name}": found[name] for name in names}
        return features

    def _pixels(self, role: str, pictures: Sequence[Picture]) -> Tensor:
        batch = torch.stack([picture.pixels(self.backbones[role].size) for picture in pictures])
        if self.device.type == "cuda":
            batch = batch.pin_memory()
        return batch.to(self.device, non_blocking=self.device.type == "cuda")

    def _encode_each_once(
        self, role: str, names: list[str], pictures: Sequence[Picture], cache: FeatureCache | None
    ) -> dict[str, Tensor]:
        filed_as = self.cache_name(role)
        distinct = {picture.key: picture for picture in pictures}
        found = {key: hit for key in distinct if cache and (hit := cache.get(filed_as, key, names))}
        missing = [key for key in distinct if key not in found]
        for start in range(0, len(missing), self.batch_size):
            keys = missing[start : start + self.batch_size]
            batch = self.run(role, self._pixels(role, [distinct[key] for key in keys]))
            for index, key in enumerate(keys):
                own = {
                    name: rearrange(each[index], "c h w -> h w c") for name, each in batch.items()
                }
                found[key] = cache.put(filed_as, key, own) if cache else own
        dtype = self.backbones[role].dtype
        stacked = {n: stack([found[each.key][n] for each in pictures]) for n in names}
        return {n: x.to(self.device, dtype).permute(0, 3, 1, 2) for n, x in stacked.items()}
