"""What every backbone promises."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, NamedTuple, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pgma.backbones.weights import HUB, find_weights
from pgma.errors import PgmaError, unknown_name
from pgma.maps import wide_dtype
from pgma.transient import Transient


class Layer(NamedTuple):
    """A feature map's width, and how many input pixels one of its cells spans."""

    channels: int
    stride: int


class Backbone(nn.Module, ABC):
    """A network that turns images into feature maps, by layer name.

    Making one is free, since its weights load on first use. It then runs a frozen copy of the
    network, at the precision of the surrounding autocast, which stays out of optimisers and saved
    files. Asking for `net` or the parameters, or unfreezing it, loads the network as an ordinary
    submodule, and from then on that is what runs. It always runs in eval mode.

    `size` is the side that a model resizes images to. `weights` is "hub", a folder or
    safetensors file, or "random" for a seeded random network.
    """

    follows_autocast: ClassVar[bool] = True
    net: Any
    anchor: Tensor
    mean_and_std: Tensor

    def __init__(self, *, size: int, weights: str = HUB) -> None:
        super().__init__()
        self.size = size
        self.weights = weights
        # The layers that its model reads.
        self.read: set[str] = set()
        # Whatever moves or casts this module does so to the anchor, before any weight is loaded.
        self.register_buffer("anchor", torch.zeros(()), persistent=False)
        self._is_copy = False
        self._copy: Transient[Self] = Transient()
        self._compiled: Transient[Callable[..., dict[str, Tensor]]] = Transient()
        self.register_load_state_dict_pre_hook(_complete_state)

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

    def for_inference(self, net: Any) -> nn.Module:
        """`build`'s network, changed in any way that suits weights that never change."""
        return net

    def for_training(self, net: Any) -> nn.Module:
        """As much of `build`'s network as can be trained."""
        return net

    def forward(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        """The named layers, each (B, C, h, w), from (B, 3, H, W) RGB images in [0, 1]."""
        running = self if self.has_net else self.running()
        for name in layers:
            running.layer(name)
        mean, std = running.mean_and_std
        images = ((images - mean) / std).to(running.dtype)
        plain = self._autocasting() and (running._is_copy or not self.follows_autocast)
        with torch.autocast(self.device.type, enabled=False) if plain else nullcontext():
            if self._compiled.value is None:
                features = running.extract(images, layers)
                return {name: features[name] for name in layers}
            features = self._compiled.value(running, images, layers)
        # A CUDA graph reuses its outputs' memory at its next run.
        return {name: features[name].clone() for name in layers}

    def layer(self, name: str) -> Layer:
        """One layer's shape."""
        if name not in (layers := self.described().layers):
            raise unknown_name(f"{type(self).__name__} layer", name, layers)
        return layers[name]

    # The two forms of the network

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def dtype(self) -> torch.dtype:
        return self.anchor.dtype

    @property
    def has_net(self) -> bool:
        """Whether the network is loaded as a submodule."""
        return "net" in self._modules

    def frozen(self) -> Self:
        """A stand-in with the published weights, on this device and at the current precision."""
        if self._is_copy:
            return self
        if not self.follows_autocast:
            dtype = wide_dtype(self.dtype)
        else:
            dtype = (
                torch.get_autocast_dtype(self.device.type) if self._autocasting() else self.dtype
            )
        own = self._copy.value
        if own is None or (own.device, own.dtype) != (self.device, dtype):
            # It loads anew, since weights rounded to 16 bits cannot be widened again.
            own = copy.copy(self)
            fresh = {"_modules": {}, "_buffers": {"anchor": self.anchor.to(dtype, copy=True)}}
            vars(own).update(fresh, _is_copy=True, _copy=Transient())
            self._copy = Transient(own)
        return own

    def described(self) -> Self:
        """Whichever form is at hand, to ask about layers."""
        return self if self.has_net else self._copy.value or self.frozen()

    def published(self) -> nn.Module:
        """The network as `weights` has it, on the CPU in fp32."""
        # Loading may happen mid-prediction, and must not disturb the caller's state.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
            torch.default_generator.manual_seed(0)
            with torch.autocast("cpu", enabled=False):
                net = (self.for_inference if self._is_copy else self.for_training)(self.build())
            return net.eval().requires_grad_(False)

    def load(self) -> Self:
        """Load the network as the submodule `net`."""
        if not self.has_net:
            with torch.inference_mode(False):
                self._modules["net"] = self.published().to(self.device, self.dtype)
                scaling = torch.tensor(self.normalisation, device=self.device)[..., None, None]
            self.register_buffer("mean_and_std", scaling, persistent=False)
        return self

    @torch.compiler.disable
    def running(self) -> Self:
        """Whichever form runs, loaded."""
        return self if self.has_net else self.frozen().load()

    def _autocasting(self) -> bool:
        return self.device.type != "meta" and torch.is_autocast_enabled(self.device.type)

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

    # torch's own methods, for a network that may not be loaded yet

    def __getattr__(self, name: str) -> Any:
        if name == "net":
            self.load()
        return super().__getattr__(name)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        if recurse:
            self.load()
        return super().named_parameters(prefix, recurse, remove_duplicate)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return super().requires_grad_(requires_grad) if requires_grad or self.has_net else self

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def compile(self, **options: Any) -> None:  # type: ignore[override]
        self._compiled = Transient(torch.compile(type(self).extract, **options))


def _complete_state(backbone: Backbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Weights that a state dict leaves out are the published ones."""
    if any(key.startswith(f"{prefix}net.") for key in state):
        backbone.load()
    if backbone.has_net and not backbone.state_dict(prefix=prefix).keys() <= state.keys():
        state |= backbone.published().state_dict(prefix=f"{prefix}net.") | state


class TextBackbone(Backbone):
    """A backbone whose `values` layer lies in the same space as its text embeddings."""

    @abstractmethod
    def embed_text(self, names: Sequence[str]) -> Tensor:
        """One fp32 unit vector for each name: (len(names), C)."""
