"""The saved-model file: safetensors, with the recipe in its metadata."""

import os
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pgma.errors import PgmaError, UnknownNameError
from pgma.files import digest
from pgma.models import Model, Recipe
from pgma.models.weights import checksum, checksums, is_untrained, learnt_weights
from pgma.storage import migrations
from pgma.storage.archive import read_archive, write_archive

FORMAT_VERSION = 3
_OWN_LOOP = {"data": ["outside pgma.train"], "classes": [], "settings": {}}


def plugins_of(model: Model) -> list[str]:
    """The packages other than pgma that define a model's components."""
    parts = [*model.graph.modules(), *model.decoder.modules(), *model.backbones.values()]
    return sorted({type(part).__module__.partition(".")[0] for part in parts} - {"pgma", "torch"})


def model_header(model: Model) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "recipe": model.recipe.to_data(),
        "trained_on": model.trained_on or ([] if is_untrained(model) else [_OWN_LOOP]),
        "plugins": plugins_of(model),
    }


def fingerprint(model: Model) -> str:
    """A digest of all that decides a model's output."""
    weights = {name: checksum(each) for name, each in learnt_weights(model).items()}
    return digest([model.recipe.to_data() | {"training": None}, weights])


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    write_model(path, model_header(model), learnt_weights(model))


def write_model(
    path: str | os.PathLike[str], header: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> None:
    write_archive(path, "model", FORMAT_VERSION, header, weights)


def read_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    return read_archive(path, "model", FORMAT_VERSION)


def recipe_of(header: dict[str, Any]) -> Recipe:
    """A saved model's recipe, without the cost of building it."""
    return Recipe(**migrations.recipe(header))


def load_model(path: str | os.PathLike[str]) -> Model:
    return rebuild_model(*read_model(path), path)


def rebuild_model(header: dict[str, Any], weights: dict[str, Tensor], path: object) -> Model:
    try:
        model = Model(recipe_of(header))
    except UnknownNameError as error:
        plugins = " or ".join(header["plugins"] or ["that defines its parts"])
        plugins = plugins.replace("__main__", "in the script that saved it")
        raise PgmaError(
            f"{path} needs the plug-in {plugins}: install or import that first. {error}"
        ) from None
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise PgmaError(
            f"The weights in {path} do not fit its recipe: use the plug-ins it was trained with."
        ) from None
    model.trained_on = header["trained_on"]
    model.as_drawn = {} if model.trained_on else checksums(model)
    return model
