"""Keeping what the frozen backbones give, so that no image passes one twice."""

import os
import shutil
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from pgma.files import atomic_path
from pgma.hardware import gpu_memory

type Features = dict[str, Tensor]

CPU_BYTES, GPU_SHARE = 4 * 2**30, 0.25


class FeatureCache:
    """Features by backbone and image content.

    The latest `gigabytes` stay in memory: by default 4, or a quarter of the GPU's that holds them.
    With a `folder`, all are kept there instead, in 16 bits, for later runs; nothing removes them.
    """

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, gigabytes: float | None = None
    ) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.gigabytes, self._held = gigabytes, 0
        self._recent: OrderedDict[tuple[str, str], Features] = OrderedDict()

    def get(self, backbone: str, image: str, layers: Collection[str]) -> Features | None:
        """An image's (h, w, C) layers, if all of them are here."""
        features = self._recent.get((backbone, image))
        if features is not None and features.keys() >= set(layers):
            self._recent.move_to_end((backbone, image))
            return features
        if self.folder is None or not (path := self.path(backbone, image)).exists():
            return None
        with safe_open(path, "pt") as file:
            if not set(file.keys()) >= set(layers):
                return None
            return {layer: file.get_tensor(layer) for layer in layers}

    def put(self, backbone: str, image: str, features: Features) -> Features:
        """Keep an image's layers, and give them back as `get` will."""
        if self.folder is not None:
            features = {
                name: each.to("cpu", torch.float16).contiguous() for name, each in features.items()
            }
            with atomic_path(self.path(backbone, image)) as scratch:
                save_file(features, scratch)
            return features
        # A view would keep its whole batch alive.
        features = {
            name: each.clone() if each.untyped_storage().nbytes() > each.nbytes else each
            for name, each in features.items()
        }
        self._held += _size(features) - _size(self._recent.pop((backbone, image), {}))
        self._recent[backbone, image] = features
        room = self._room(next(iter(features.values())).device)
        while self._held > room:
            self._held -= _size(self._recent.popitem(last=False)[1])
        return features

    def _room(self, device: torch.device) -> float:
        if self.gigabytes is not None:
            return self.gigabytes * 2**30
        return CPU_BYTES if (memory := gpu_memory(device)) is None else GPU_SHARE * memory

    def forget(self, backbone: str) -> None:
        """Remove all that is filed under one name."""
        for key in [key for key in self._recent if key[0] == backbone]:
            self._held -= _size(self._recent.pop(key))
        if self.folder is not None:
            shutil.rmtree(self.folder / backbone, ignore_errors=True)

    def path(self, backbone: str, image: str) -> Path:
        assert self.folder is not None
        return self.folder / backbone / f"{image}.safetensors"


def _size(features: Features) -> int:
    return sum(each.nbytes for each in features.values())
