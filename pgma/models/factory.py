"""Making a model from a named recipe, or from a task."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from pgma.errors import unknown_name
from pgma.hardware import Device
from pgma.models.model import Model
from pgma.models.recipe import Recipe
from pgma.models.recipes import RECIPES
from pgma.registry import Spec
from pgma.tasks import Task


def build(name: str, device: Device = None, precision: str = "auto", **changes: Any) -> Model:
    """A named recipe's model, untrained. `changes` replace fields of its `Recipe`."""
    if name not in RECIPES:
        raise unknown_name("recipe", name, RECIPES)
    return _changed(RECIPES[name], changes).place(device, precision)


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
    fields = {"name": task.name, "decoder": "mean", **fields, "pairs": task.pairs}
    if backbones is None:
        fields["options"] = {**free.options, **fields.get("options", {})}
    else:
        fields = {"backbones": backbones, "layers": (), "options": {}, **fields}
    return _changed(free, fields).place(device, precision)


def _changed(recipe: Recipe, changes: dict[str, Any]) -> Model:
    known = [field.name for field in fields(Recipe)]
    for key in changes.keys() - known:
        raise unknown_name("recipe field", key, known)
    # The recipe's presets are of its own pairs.
    derived: dict[str, Any] = {"tasks": {}} if "pairs" in changes else {}
    return Model(replace(recipe, **derived | changes))
