"""The container of every file that pgma saves: tensors and a JSON header, and never code."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pgma.errors import PgmaError
from pgma.files import atomic_path


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    header: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
) -> None:
    """Write a safetensors file whose metadata says what it is."""
    if Path(path).is_dir():
        raise PgmaError(f"{path} is a folder: give a file name for the {kind}.")
    if Path(path).expanduser().exists() and _kind_of(Path(path).expanduser()) not in (
        kind,
        "empty",
    ):
        raise PgmaError(f"{path} exists and is not a saved {kind}: choose another file name.")
    # Copies, because safetensors refuses views that share memory.
    stored = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
    metadata = {"pgma": json.dumps({"kind": kind, "version": version, **header})}
    with atomic_path(Path(path).expanduser()) as scratch, scratch.open("wb") as file:
        file.write(save(stored, metadata))
        # Without this, a power cut could leave an empty file in place of the last good one.
        file.flush()
        os.fsync(file.fileno())


def _kind_of(path: Path) -> str | None:
    try:
        with safe_open(path, "pt") as file:
            return str(json.loads((file.metadata() or {})["pgma"])["kind"])
    except SafetensorError, KeyError, json.JSONDecodeError:
        return None if path.stat().st_size else "empty"


def read_archive(
    path: str | os.PathLike[str], kind: str, version: int
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and tensors of a file of this kind, in this format version or an earlier one."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise PgmaError(f"{path} does not exist: give the path of a saved {kind}.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["pgma"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError, KeyError, json.JSONDecodeError:
        raise PgmaError(f"{path} is not a pgma {kind}, or is damaged: save it again.") from None
    if header["kind"] != kind:
        raise PgmaError(f"{path} is a saved {header['kind']}: give a saved {kind} here.")
    if header["version"] > version:
        raise PgmaError(
            f"{path} is in format {header['version']}, from a later pgma: upgrade pgma."
        )
    return header, tensors


def under[Value](prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """The entries whose names have this prefix, without it."""
    return {k.removeprefix(prefix): x for k, x in named.items() if k.startswith(prefix)}
