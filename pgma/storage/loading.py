"""`pgma.load`, and the models that ship with pgma."""

import os
import pickle
from pathlib import Path

import torch

from pgma.errors import PgmaError, unknown_name
from pgma.hardware import Device
from pgma.models import RECIPES, Model, build
from pgma.storage.archive import under
from pgma.storage.models import fingerprint, load_model, read_model, rebuild_model, recipe_of

DEFAULT_MODEL = "base"
READY = ("base", "fast", "large", "free", "pgma-rn50", "protoformer-rn50")
SHIPPED = Path(__file__).parent / "shipped"
RUN_MODEL = "model.safetensors"


def load(
    name: str | os.PathLike[str] = DEFAULT_MODEL, device: Device = None, precision: str = "auto"
) -> Model:
    """A model that is ready to use: one of `READY`, a saved file or a training run."""
    path = Path(name).expanduser()
    if isinstance(name, str) and name in RECIPES:
        path = shipped_file(name)
        if name == "free":
            return build(name, device, precision)
        if name not in READY:
            raise untrained_error(name)
    elif path.is_dir():
        path /= RUN_MODEL
    elif not path.exists() and not path.suffix and len(path.parts) == 1:
        raise unknown_name("model", str(name), RECIPES)
    read = _from_mmengine if path.suffix == ".pth" and path.is_file() else load_model
    return read(path).place(device, precision)


def shipped_file(name: str) -> Path:
    return SHIPPED / f"{name}.safetensors"


def _from_mmengine(path: Path) -> Model:
    """The model in a file of mmengine's `CheckpointHook`."""
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        header, state = checkpoint["pgma"], checkpoint["state_dict"]
    except pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError, IndexError:
        raise PgmaError(f"{path} is not a checkpoint of a pgma model: give a saved one.") from None
    return rebuild_model(header, under("model.", state), path)


def is_shipped(model: Model) -> bool:
    """Whether `load(model.name)` gives this same model."""
    if model.name not in READY:
        return False
    # Loading may need backbones that another model of this name has no use for.
    file = shipped_file(model.name)
    if file.exists() and recipe_of(read_model(file)[0]).backbones != model.recipe.backbones:
        return False
    return fingerprint(load(model.name, "cpu")) == fingerprint(model)


def untrained_error(name: str) -> PgmaError:
    return PgmaError(
        f"{name} has an untrained decoder: run `pgma train DATA --model {name} --out RUN`, then "
        f"use the model RUN; or use base, fast or free."
    )
