"""Resuming a run that began with an earlier release's `base` or `fast`."""

from torch import nn

from pgma.engine.run_folder import RunFolder
from pgma.models import Model
from pgma.models.encoder import digest
from pgma.models.factory import SHIPPED_BEFORE, is_shipped, load
from pgma.models.recipes import first_design
from pgma.models.saving import load_model


def as_begun(model: Model, folder: RunFolder | None) -> tuple[Model, str]:
    """The model to train in a folder, and what its record calls the start.

    It is `model` itself, unless the run there began with what that name used to mean.
    """
    start = model.fingerprint() if model.trained_on else digest(model.recipe.to_data())
    if folder is None or (held := folder.begun_from()) is None or held == start:
        return model, start
    if not model.trained_on:
        is_earlier = held == digest(first_design(model.recipe).to_data())
    elif held in SHIPPED_BEFORE.get(model.name, ()):
        is_earlier = is_shipped(model)
    else:
        is_earlier = _extended_alike(model, folder)
    if not is_earlier:
        return model, start

    if folder.model.exists():
        saved = load_model(folder.model)
        earlier = Model(saved.recipe, model.encoder)
        earlier.load_state_dict(saved.state_dict())
        earlier.trained_on = saved.trained_on[:-1]
    elif folder.checkpoint.exists() and folder.weight_names() != set(model.state_dict()):
        earlier = Model(first_design(model.recipe), model.encoder)
        earlier.trained_on = model.trained_on
    else:
        return model, held
    return nn.Module.to(earlier, model.device), held


def _extended_alike(model: Model, folder: RunFolder) -> bool:
    """Whether `model` and the run's start are two releases' models with the same added pairs."""
    if model.name not in SHIPPED_BEFORE or not folder.model.exists():
        return False
    shipped, saved = load(model.name, "cpu"), load_model(folder.model)
    if (saved.name, len(saved.trained_on), model.trained_on) != (model.name, 2, shipped.trained_on):
        return False
    own, theirs = (set(x.recipe.pairs) - set(shipped.recipe.pairs) for x in (model, saved))
    # No list holds the fingerprints of extended models, so the start is known by its data.
    was_shipped = set(saved.trained_on[0]["data"]) <= set(shipped.trained_on[0]["data"])
    return bool(own) and own == theirs and was_shipped
