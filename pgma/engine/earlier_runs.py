"""Resuming a run that began with an earlier release's `base` or `fast`."""

from pgma.engine.run_folder import RunFolder
from pgma.models import Model
from pgma.models.encoder import digest
from pgma.models.factory import SHIPPED_BEFORE, is_shipped
from pgma.models.recipes import first_design
from pgma.models.saving import load_model


def as_begun(model: Model, folder: RunFolder | None) -> tuple[Model, str]:
    """The model to train in a folder, and what its record calls the start.

    It is `model` itself, unless the run there began with what that name used to mean.
    """
    held = folder.begun_from() if folder else None
    if model.trained_on:
        start = model.fingerprint()
        is_earlier = held in SHIPPED_BEFORE.get(model.name, ()) and is_shipped(model)
    else:
        start = digest(model.recipe.to_data())
        is_earlier = held != start and held == digest(first_design(model.recipe).to_data())
    if folder is None or held is None or not is_earlier:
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
    for part in earlier.children():
        part.to(model.device)
    return earlier, held
