"""Colour and local contrast: features at the scale of edges and thin lines."""

from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgma.backbones.base import Backbone, Layer
from pgma.maps import resize
from pgma.registry import BACKBONES


def _blur(maps: Tensor, radius: int) -> Tensor:
    for kernel in ((1, 2 * radius + 1), (2 * radius + 1, 1)):
        padding = (kernel[0] // 2, kernel[1] // 2)
        maps = F.avg_pool2d(maps, kernel, 1, padding, count_include_pad=False)
    return maps


@BACKBONES.register("pixels")
class Pixels(Backbone):
    """Fixed filters with no weights. The layer `fine` is at the input's size, and `local` at half.

    Their first six maps are brightness, two opponent colours and contrast at three scales.
    """

    # Faint contrasts need more than 16 bits, and cost nothing here.
    follows_autocast = False

    def __init__(self, *, size: int = 256) -> None:
        super().__init__(size=size)

    def build(self) -> nn.Module:
        return nn.Identity()

    @property
    def normalisation(self) -> tuple[Sequence[float], Sequence[float]]:
        return (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)

    @property
    def layers(self) -> dict[str, Layer]:
        return {"fine": Layer(16, 1), "local": Layer(16, 2)}

    @property
    def default_layers(self) -> list[str]:
        return ["local"]

    def extract(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        grids = {x: [max(n // self.layers[x].stride, 1) for n in images.shape[-2:]] for x in layers}
        return {name: self._filter(resize(images, grid)) for name, grid in grids.items()}

    def _filter(self, images: Tensor) -> Tensor:
        red, green, blue = images.split(1, dim=1)
        light = (red + green + blue) / 3
        colour = torch.cat([light, 2 * (red - green), red + green - 2 * blue], dim=1)
        near, middle, far = (_blur(colour, radius) for radius in (1, 3, 8))
        contrasts = torch.cat(
            [colour[:, :1] - near[:, :1], (near - middle)[:, :1], (colour - far)[:, :1]], 1
        )
        # Relative to the image's own contrast, so that exposure does not matter.
        scale = contrasts.square().mean(dim=(2, 3), keepdim=True).sqrt() + 0.02
        contrasts = torch.tanh(contrasts / scale / 3)
        texture = _blur(contrasts[:, :2].abs(), 2)
        products = [colour.square(), colour * colour.roll(1, dims=1)]
        features = [colour, contrasts, texture, 2 * (colour - far)[:, 1:], *products]
        return torch.cat(features, dim=1)
