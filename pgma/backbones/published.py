"""Backbones with published weights, which need no torch network while they stay frozen on a CPU."""

import hashlib
import inspect
import threading
import warnings
from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pgma import __version__
from pgma.backbones import runtime
from pgma.backbones.base import Backbone, Layer
from pgma.backbones.kept import remembered
from pgma.backbones.weights import HUB, find_weights
from pgma.errors import PgmaError
from pgma.transient import Transient

# torch.export patches torch itself while it traces.
_CONVERTING = threading.Lock()


class Published(Backbone):
    """A library's network by its `name` there. `config` overrides the architecture's sizes.

    Its layers' shapes and its OpenVINO graph are kept on disk, so a later run never builds it.
    """

    def __init__(
        self, *, name: str, size: int, weights: str = HUB, config: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(size=size, weights=weights)
        self.name = name
        self.config = dict(config or {})
        self._converts = True
        self._converted: Transient[runtime.Converted] = Transient()

    @abstractmethod
    def source(self) -> tuple[str, str]:
        """The hub repository that has the weights, and the file's name there."""

    @abstractmethod
    def net_layers(self) -> dict[str, Layer]:
        """`layers`, read from the network."""

    @cached_property
    def layers(self) -> dict[str, Layer]:
        if self.has_net or not self.has_identity:
            return self.net_layers()
        shapes = remembered(["layers", self.identity()], self.frozen().net_layers)
        return {name: Layer(*shape) for name, shape in shapes.items()}

    @property
    def has_identity(self) -> bool:
        """Whether `identity` tells all. A subclass of the user's may compute anything."""
        return self.weights != "random" and type(self).__module__.startswith(f"{__package__}.")

    def identity(self) -> list[object]:
        """All that decides what the frozen network computes."""
        architecture = [type(self).__name__, self._options(), _code()]
        path = find_weights(self.weights, *remembered(["source", architecture], self.source))
        return [architecture, path.resolve(), path.stat().st_size, path.stat().st_mtime_ns]

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def forward(self, images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        may_convert = images.is_cpu and not self.has_net and not torch.compiler.is_compiling()
        found = self._through_openvino(images, layers) if may_convert else None
        return found or super().forward(images, layers)

    @torch.compiler.disable
    def _through_openvino(
        self, images: Tensor, layers: Collection[str]
    ) -> dict[str, Tensor] | None:
        """The layers, or None for work that only torch can do."""
        dtype = self.frozen().dtype
        fits = layers and images.shape[1:] == (3, self.size, self.size) and dtype in runtime.TYPES
        if not (fits and _is_plain(images) and self.has_identity and runtime.is_available()):
            return None
        for name in layers:
            self.layer(name)
        if (converted := self._convert()) is None:
            return None
        # Asking at once for all that the model reads spares compiling again.
        wanted = {*layers, *self.read.intersection(self.described().layers)}
        found = converted(images, wanted, dtype)
        return {name: found[name] for name in layers}

    def _convert(self) -> runtime.Converted | None:
        with _CONVERTING, torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            own = self._converted.value
            if self._converts and (own is None or own.size != self.size):
                try:
                    own = runtime.converted(self.identity(), self.name, self.size, self._whole)
                except PgmaError:
                    raise
                except Exception as error:  # The tracer and the converter share no class of error.
                    reason = str(error).strip().partition("\n")[0]
                    note = f"{self.name} stays on torch, as OpenVINO cannot run it: {reason}"
                    warnings.warn(note, stacklevel=1)
                    own, self._converts = None, False
                self._converted = Transient(own)
            return own

    def _whole(self) -> nn.Module:
        return _EveryLayer(type(self)(**self._options()).running())


class _EveryLayer(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.layers = backbone, list(backbone.layers)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return self.backbone(image, self.layers)


def _is_plain(images: Tensor) -> bool:
    """Whether only the values matter: no gradient, tracer or transform follows the tensor."""
    followed = (images.requires_grad and torch.is_grad_enabled()) or torch.jit.is_tracing()
    return type(images) is Tensor and torch.func.debug_unwrap(images) is images and not followed


@cache
def _code() -> list[str]:
    """What builds the networks. An editable install can change without a new version."""
    own = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    libraries = map(version, ("torch", "timm", "open_clip_torch"))
    return [__version__, hashlib.sha256(own).hexdigest(), *libraries]
