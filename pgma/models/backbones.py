"""A model's backbones, by role."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgma.backbones import Backbone, Layer, TextBackbone
from pgma.errors import PgmaError, unknown_name
from pgma.maps import wide_dtype, widen
from pgma.registry import BACKBONES, Spec

type Features = dict[str, Tensor]
"""Feature maps by full layer name, such as `visual.block12`."""


class Backbones(nn.ModuleDict):
    """`backbones["visual"]` and so on, and the layers of each that the model reads."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        if "visual" not in specs:
            raise PgmaError("A model needs a backbone in the role 'visual': add one.")
        super().__init__({role: BACKBONES.build(spec) for role, spec in specs.items()})
        roles = [x for x in ("text", "visual") if x in self and isinstance(self[x], TextBackbone)]
        self.text_role = roles[0] if roles else None

    def __getitem__(self, role: str) -> Backbone:
        return super().__getitem__(role)  # type: ignore[return-value]

    def __setitem__(self, role: str, backbone: Any) -> None:
        if role in self:
            backbone.read |= self[role].read
        super().__setitem__(role, backbone)

    @property
    def read(self) -> dict[str, set[str]]:
        """The layers that the model reads, by role."""
        return defaultdict(set, {role: self[role].read for role in self if self[role].read})

    def split(self, layer: str) -> tuple[str, str]:
        """A layer's backbone role, and its name there."""
        role, dot, name = layer.partition(".")
        if dot and role == "text" and self.text_role:
            return self.text_role, name
        if dot and role in self:
            return role, name
        if dot and layer not in self["visual"].described().layers and not name.isdecimal():
            raise PgmaError(
                f"The layer {layer!r} needs a backbone in the role {role!r}: add one to "
                f"`backbones`, or use one of {', '.join(self)}."
            )
        return "visual", layer

    def use(self, layer: str) -> str:
        """Note that the model reads a layer, and give its full name."""
        role, name = self.split(layer)
        self[role].read.add(name)
        return f"{role}.{name}"

    def shape(self, layer: str) -> Layer:
        role, name = self.split(layer)
        return self[role].layer(name)

    def by_role(self, layers: Iterable[str]) -> dict[str, list[str]]:
        """Some layers' names, under the backbones that give them."""
        names = defaultdict(list)
        for role, name in sorted(map(self.split, layers)):
            names[role].append(name)
        return dict(names)

    def forward(self, images: Tensor, layers: Collection[str]) -> Features:
        """The (B, C, h, w) layers of (B, 3, H, W) images, squeezed to each backbone's size."""
        features: Features = {}
        for role, names in self.by_role(layers).items():
            square, size = images, (self[role].size,) * 2
            if images.shape[-2:] != size:
                square = F.interpolate(widen(images), size, mode="bicubic", antialias=True)
            found = self[role](square.clamp(0, 1), names)
            features |= {f"{role}.{name}": each for name, each in found.items()}
        return features

    @torch.compiler.disable
    def embed(self, names: Sequence[str]) -> Tensor:
        """Names as unit vectors: (len(names), C)."""
        backbone = self[self.text_role] if self.text_role else None
        if not isinstance(backbone, TextBackbone):
            raise unknown_name("backbone role", "text", self)
        wide = wide_dtype(backbone.dtype)
        return backbone.frozen().embed_text(names).to(wide)

    # torch reads a child's parameters without asking it, which would miss a network not yet loaded.

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        for role in self if recurse else ():
            self[role].load()
        return super().named_parameters(prefix, recurse, remove_duplicate)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for backbone in self.values():
            backbone.requires_grad_(requires_grad)
        return self
