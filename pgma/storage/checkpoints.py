"""mmengine's checkpoint dict as a safetensors file, which `Runner.resume` can read."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from pgma.errors import PgmaError
from pgma.storage import migrations
from pgma.storage.archive import read_archive, write_archive

FORMAT_VERSION = 2


def write_checkpoint(path: str | os.PathLike[str], checkpoint: Mapping[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}

    def pack(value: Any) -> Any:
        match value:
            case Tensor():
                tensors[name := str(len(tensors))] = value
                return {"tensor": name}
            case Mapping():
                return {"dict": [[pack(key), pack(each)] for key, each in value.items()]}
            case tuple():
                return {"tuple": [pack(each) for each in value]}
            case list():
                return [pack(each) for each in value]
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
        raise PgmaError(
            f"A hook put a {type(value).__name__} in the checkpoint, which could not be loaded "
            f"without running code: store tensors, numbers, text, lists and dicts."
        )

    write_archive(path, "checkpoint", FORMAT_VERSION, {"content": pack(checkpoint)}, tensors)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    header, tensors = read_archive(path, "checkpoint", FORMAT_VERSION)
    if header["version"] < FORMAT_VERSION:
        return migrations.checkpoint(header, tensors)

    def unpack(value: Any) -> Any:
        match value:
            case {"tensor": name}:
                return tensors[name]
            case {"dict": items}:
                return {unpack(key): unpack(each) for key, each in items}
            case {"tuple": items}:
                return tuple(map(unpack, items))
            case list():
                return [unpack(each) for each in value]
        return value

    return dict(unpack(header["content"]))
