"""The three ways to get a model."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from pgma.errors import PgmaError, unknown_name
from pgma.models.model import Model
from pgma.models.recipe import Recipe
from pgma.models.recipes import RECIPES
from pgma.models.saving import load_model
from pgma.registry import Spec
from pgma.tasks import Pair, Task

DEFAULT_MODEL = "base"
READY = ("base", "fast", "free")
SHIPPED = Path(__file__).parent / "weights"
# The fingerprints of weights that shipped before today's. Runs begun from them still resume.
SHIPPED_BEFORE = {
    "base": ("3d863219140b9e97", "344004ed22891fb5", "7bdedac0c79f3208"),
    "fast": ("fd218231cf0c2de1", "f5f78d86e7f7e44e", "39ba82285ea3e888"),
}
RUN_MODEL = "model.safetensors"
Device = str | torch.device | None


def load(
    name: str | os.PathLike[str] = DEFAULT_MODEL, device: Device = None, precision: str = "auto"
) -> Model:
    """A model that is ready to use: `base`, `fast`, `free`, a saved file or a training run."""
    path = Path(name).expanduser()
    if isinstance(name, str) and name in RECIPES:
        path = SHIPPED / f"{name}.safetensors"
        if name == "free":
            return build(name, device, precision)
        if name not in READY:
            raise untrained_error(name)
    elif path.is_dir():
        path /= RUN_MODEL
    elif not path.exists() and not path.suffix and len(path.parts) == 1:
        raise unknown_name("model", str(name), RECIPES)
    return load_model(path).place(device, precision)


def is_shipped(model: Model) -> bool:
    """Whether `load(model.name)` gives this same model."""
    return model.name in READY and load(model.name, "cpu").fingerprint() == model.fingerprint()


def untrained_error(name: str) -> PgmaError:
    return PgmaError(
        f"{name} has an untrained decoder: run `pgma train DATA --model {name} --out RUN`, then "
        f"use the model RUN; or use base, fast or free."
    )


def build(name: str, device: Device = None, precision: str = "auto", **changes: Any) -> Model:
    """A named recipe's model, untrained. `changes` replace fields of its `Recipe`."""
    if name not in RECIPES:
        raise unknown_name("recipe", name, RECIPES)
    known = [field.name for field in fields(Recipe)]
    for key in changes.keys() - known:
        raise unknown_name("recipe field", key, known)
    if "pairs" in changes:
        changes["pairs"] = tuple(map(Pair.of, changes["pairs"]))
    return Model(replace(RECIPES[name], **changes)).place(device, precision)


def compose(
    task: Task | str,
    *,
    backbones: Mapping[str, Spec] | None = None,
    device: Device = None,
    precision: str = "auto",
    **fields: Any,
) -> Model:
    """A model with a task's pairs. `fields` are those of `Recipe`, such as `decoder`.

    With no `backbones`, whatever is not given is as in `free`.
    """
    task = Task.of(task)
    free = RECIPES["free"]
    fields = {"decoder": "mean", **fields, "pairs": task.pairs}
    if backbones is None:
        fields["options"] = {**free.options, **fields.get("options", {})}
    else:
        fields = {"backbones": backbones, "layers": (), "options": {}, **fields}
    name = fields.pop("name", task.name)
    model = build("free", device, precision, **fields)
    model.recipe = replace(model.recipe, name=name)
    return model
