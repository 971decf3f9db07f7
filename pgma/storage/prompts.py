"""The saved-prompt file: its targets as tensors and a header, with the model that they are for."""

import os
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pgma.hardware import Device
from pgma.models import Model
from pgma.models.weights import learnt_weights
from pgma.storage import migrations
from pgma.storage.archive import read_archive, under, write_archive
from pgma.storage.loading import is_shipped, load
from pgma.storage.models import model_header, rebuild_model
from pgma.tasks import Preset, Task

FORMAT_VERSION = 3


@dataclass(frozen=True)
class SavedPrompt:
    """`header` and `tensors` describe the targets."""

    model: Model
    task: Task
    header: dict[str, Any]
    tensors: dict[str, Tensor]


def write_prompt(path: str | os.PathLike[str], prompt: SavedPrompt) -> None:
    model, task, tensors = prompt.model, prompt.task, dict(prompt.tensors)
    # A shipped model and a preset are named, so that the prompt follows their updates.
    if not (named := is_shipped(model)):
        tensors |= {f"model/{name}": each for name, each in learnt_weights(model).items()}
    header = prompt.header | {
        "model": model.name if named else model_header(model),
        "task": task.name if isinstance(task, Preset) else task.to_data(),
    }
    write_archive(path, "prompt", FORMAT_VERSION, header, tensors)


def read_prompt(
    path: str | os.PathLike[str], model: Model | None, device: Device, precision: str
) -> SavedPrompt:
    """A saved prompt, for `model` if that is given."""
    header, tensors = read_archive(path, "prompt", FORMAT_VERSION)
    header = {"objects": False} | migrations.prompt(header)
    if model is None and isinstance(header["model"], str):
        model = load(header["model"], device, precision)
    elif model is None:
        model = rebuild_model(header["model"], under("model/", tensors), path)
        model.place(device, precision)
    task = header["task"]
    return SavedPrompt(
        model, Task.of(task) if isinstance(task, str) else Task(**task), header, tensors
    )
