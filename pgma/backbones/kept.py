"""Keeping in the user's cache folder what takes seconds to make and is the same in every run.

A file that is missing, damaged or cannot be written only costs the time to make it again.
"""

import json
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from pgma.files import atomic_path, digest

UNUSED_DAYS = 30


def folder() -> Path:
    return user_cache_path("pgma") / "backbones"


def recall(identity: object) -> dict[str, Tensor] | None:
    """The tensors that were kept under an identity, if they are whole."""
    path = folder() / digest(identity)
    try:
        tensors = load_file(path)
        whole = tensors.pop("checksum").tolist() == _checksum(tensors)
    except OSError, SafetensorError, KeyError:
        return None
    with suppress(OSError):
        path.touch()
    return tensors if whole else None


def keep(identity: object, tensors: dict[str, Tensor]) -> None:
    with suppress(OSError, SafetensorError), atomic_path(folder() / digest(identity)) as scratch:
        save_file(tensors | {"checksum": torch.tensor(_checksum(tensors))}, scratch)


def remembered(identity: object, make: Callable[[], Any]) -> Any:
    """What `make` gives, as JSON data. It is called only if that has not been kept."""
    if kept := recall(identity):
        return json.loads(kept["json"].numpy().tobytes())
    text = json.dumps(make())
    keep(identity, {"json": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)})
    return json.loads(text)


def forget_unused() -> None:
    """Remove what no run has read for a while, such as the files of earlier releases."""
    for path in folder().glob("*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > UNUSED_DAYS * 86400:
                path.unlink()


def _checksum(tensors: dict[str, Tensor]) -> int:
    total = 0
    for name, each in sorted(tensors.items()):
        total = zlib.crc32(each.numpy(), zlib.crc32(name.encode(), total))
    return total
