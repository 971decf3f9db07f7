"""Knowing the model that a run began from again, even after pgma's own models have changed."""

from typing import Any

import torch

from pgma.files import digest
from pgma.models import RECIPES, Model
from pgma.models.weights import checksum, learnt_weights, still_as_drawn
from pgma.storage.loading import READY, shipped_file
from pgma.storage.models import read_model, recipe_of


def origin(model: Model) -> str:
    """A digest of a model's name, and of how it differs from what pgma gives under that name."""
    return digest([model.name, *differences(model)])


def differences(model: Model) -> tuple[Any, dict[str, str]]:
    """What a user changed in the recipe, and the weights that are not pgma's or newly drawn."""
    recipe, weights, drawn = (
        RECIPES.get(model.name),
        dict[str, torch.Tensor](),
        still_as_drawn(model),
    )
    if model.trained_on and model.name in READY and shipped_file(model.name).exists():
        header, weights = read_model(shipped_file(model.name))
        recipe = recipe_of(header)
    changed = {
        name: checksum(own)
        for name, own in learnt_weights(model).items()
        if name not in drawn
        and not torch.equal(own.cpu(), weights.get(name, own * 0).to(own.cpu()))
    }
    unset = {"training": None}
    return _changes(model.recipe.to_data() | unset, recipe and recipe.to_data() | unset), changed


def _changes(own: Any, usual: Any) -> Any:
    if isinstance(own, dict) and isinstance(usual, dict):
        differing = (key for key in own.keys() | usual.keys() if own.get(key) != usual.get(key))
        return {key: _changes(own.get(key), usual.get(key)) for key in differing}
    if isinstance(own, list) and isinstance(usual, list) and own[: len(usual)] == usual:
        return {"added": own[len(usual) :]}
    return own
