"""The saved-model file: safetensors, with the recipe in its metadata."""

import os
from typing import Any

from torch import Tensor

from pgma.errors import PgmaError, UnknownNameError
from pgma.models.archive import read_archive, write_archive
from pgma.models.model import Model
from pgma.models.recipe import Recipe

FORMAT_VERSION = 1


def model_header(model: Model) -> dict[str, Any]:
    parts = [*model.modules(), *model.encoder.backbones.values()]
    packages = {type(part).__module__.partition(".")[0] for part in parts} - {"pgma", "torch"}
    recipe = model.recipe.to_data()
    return {"recipe": recipe, "trained_on": model.trained_on, "plugins": sorted(packages)}


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    write_archive(path, "model", FORMAT_VERSION, model_header(model), model.state_dict())


def load_model(path: str | os.PathLike[str]) -> Model:
    return rebuild_model(*read_archive(path, "model", FORMAT_VERSION), path)


def rebuild_model(header: dict[str, Any], weights: dict[str, Tensor], path: object) -> Model:
    try:
        model = Model(Recipe.from_data(header["recipe"]))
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
    return model


def read_weights(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    return read_archive(path, "model", FORMAT_VERSION)[1]
