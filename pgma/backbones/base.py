"""What every backbone promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pgma.backbones.weights import HUB, find_weights
from pgma.errors import PgmaError, unknown_name


class Layer(NamedTuple):
    """A feature map's width, and how many input pixels one of its cells spans."""

    channels: int
    stride: int


class Backbone(ABC):
    """A frozen network that turns images into feature maps, by layer name.

    Making one is free: its weights load on first use. They are no part of a model's
    parameters, so they stay out of optimisers and saved files.

    `size` is the side that a model resizes images to. `weights` is "hub", a folder or
    safetensors file, or "random" for a seeded random network.
    """

    def __init__(self, *, size: int, weights: str = HUB) -> None:
        self.size = size
        self.weights = weights
        self.device = torch.device("cpu")
        self.dtype = torch.float32

    @abstractmethod
    def build(self) -> nn.Module:
        """The network with its weights, on the CPU in fp32."""

    @abstractmethod
    def extract(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """At least `layers`, each (B, C, h, w), from normalised (B, 3, H, W) images."""

    @property
    @abstractmethod
    def layers(self) -> dict[str, Layer]:
        """Every layer on offer, from the input to the output."""

    @property
    def default_layers(self) -> list[str]:
        """The layers that affinities use unless a model says otherwise."""
        return list(self.layers)[-2:]

    @property
    def normalisation(self) -> tuple[Sequence[float], Sequence[float]]:
        """The mean and standard deviation of RGB in [0, 1] that the network was trained with."""
        return self.net.pretrained_cfg["mean"], self.net.pretrained_cfg["std"]

    @cached_property
    def net(self) -> Any:
        """The loaded network."""
        # Loading may happen mid-prediction, and must not disturb the caller's state.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
            torch.default_generator.manual_seed(0)
            return self.build().eval().requires_grad_(False).to(self.device, self.dtype)

    @cached_property
    def _mean_and_std(self) -> Tensor:
        return torch.tensor(self.normalisation, device=self.device)[..., None, None]

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        """Run on this device at this precision from now on."""
        if (device, dtype) != (self.device, self.dtype):
            self.device, self.dtype = device, dtype
            # Reload, since weights rounded to 16 bits cannot be widened again.
            vars(self).pop("net", None)
            vars(self).pop("_mean_and_std", None)

    def layer(self, name: str) -> Layer:
        """One layer's shape."""
        if name not in self.layers:
            raise unknown_name(f"{type(self).__name__} layer", name, self.layers)
        return self.layers[name]

    @torch.no_grad()
    def __call__(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """The named layers, each (B, C, h, w), from (B, 3, H, W) RGB images in [0, 1]."""
        for name in layers:
            self.layer(name)
        mean, std = self._mean_and_std
        with torch.autocast(self.device.type, enabled=False):
            features = self.extract(((images - mean) / std).to(self.dtype), layers)
        return {name: features[name] for name in layers}

    def pretrained(self, make: Callable[[], nn.Module], repo: str, filename: str) -> nn.Module:
        """The network that `make` builds, with the weights that `self.weights` points to."""
        if self.weights == "random":
            return make()
        path = find_weights(self.weights, repo, filename)
        # Random initialisation takes longer than reading the weights.
        with torch.device("meta"):
            net = make()
        try:
            net.load_state_dict(load_file(path), assign=True)
        except RuntimeError:
            raise PgmaError(f"{path} does not fit this backbone: get it from {repo}.") from None
        return net.float()


class TextBackbone(Backbone):
    """A backbone whose `values` layer lies in the same space as its text embeddings."""

    @abstractmethod
    def embed_text(self, names: Sequence[str]) -> Tensor:
        """One fp32 unit vector for each name: (len(names), C)."""
