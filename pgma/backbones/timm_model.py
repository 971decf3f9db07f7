"""Any timm model that gives feature maps."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor, nn

from pgma.backbones.base import Layer
from pgma.backbones.published import Published
from pgma.backbones.weights import HUB, find_weights
from pgma.errors import PgmaError, unknown_name
from pgma.registry import BACKBONES


@BACKBONES.register("timm")
class TimmModel(Published):
    """Any timm model with feature maps, as `level1`, `level2` and so on.

    `config` goes to `timm.create_model`: a transformer needs `{"img_size": size}`.
    """

    def __init__(
        self,
        *,
        name: str = "resnet18.a1_in1k",
        size: int = 384,
        weights: str = HUB,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name=name, size=size, weights=weights, config=config)

    def source(self) -> tuple[str, str]:
        import timm

        if not timm.is_model(self.name):
            raise unknown_name("timm model", self.name, timm.list_models())
        published = timm.get_pretrained_cfg(self.name)
        return getattr(published, "hf_hub_id", None) or self.name, "model.safetensors"

    def create(self, **options: Any) -> nn.Module:
        """The timm model, with its weights."""
        import timm

        repo, filename = self.source()
        # These would let a saved recipe have timm unpickle a file.
        if refused := [key for key in self.config if "pretrained" in key or "checkpoint" in key]:
            raise PgmaError(f"A backbone's config cannot set {refused[0]}: use `weights`.")
        if self.weights != "random":
            path = find_weights(self.weights, repo, filename)
            if path.suffix != ".safetensors":
                raise PgmaError(f"{path} is not a .safetensors file: get that one from {repo}.")
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(path)}}
        return timm.create_model(self.name, **options | self.config)

    def build(self) -> nn.Module:
        return self.create(features_only=True)

    def net_layers(self) -> dict[str, Layer]:
        info = self.net.feature_info
        shapes = zip(info.channels(), info.reduction(), strict=True)
        return {f"level{index}": Layer(*shape) for index, shape in enumerate(shapes, start=1)}

    def extract(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        maps = self.net(images)
        if getattr(self.net, "output_fmt", "NCHW") == "NHWC":
            maps = [each.permute(0, 3, 1, 2) for each in maps]
        return dict(zip(self.layers, maps, strict=True))
