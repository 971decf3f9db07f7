"""What makes a run the same run, so that it resumes and no other does."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pgma import processes
from pgma.data.datasets import TrainingEpisodes, ValidationEpisodes
from pgma.data.labelled import LabelledSet
from pgma.errors import PgmaError
from pgma.models import Model
from pgma.models.weights import redraw
from pgma.storage.runs import RunFolder

# Reading more images and masks than this would hold up each start by minutes.
MOST_READ = 20_000


def count_images(dataset: Any) -> int:
    """The images behind labelled sets, or the items of another dataset."""
    if not isinstance(dataset, TrainingEpisodes):
        return len(dataset)
    return len({(sample.image, sample.page) for each in dataset.sets for sample in each.samples})


def training_record(dataset: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's entry in `model.trained_on`."""
    own = isinstance(dataset, TrainingEpisodes)
    return {
        "data": [each.name for each in dataset.sets] if own else [_name(dataset)],
        "images": count_images(dataset),
        "classes": list(getattr(dataset, "metainfo", {}).get("classes", [])),
        "settings": json.loads(json.dumps(settings, default=_name)),
    }


def claim(
    folder: RunFolder, model: Model, record: Mapping[str, Any], train: Any, val: Any, seed: int
) -> None:
    """Seed the model's new weights, and have the first process claim the folder for all."""
    redraw(model, seed)
    rank, count = processes.join()
    refusals = []
    if rank == 0:
        unfrozen = {
            role: sum(x.numel() for x in backbone.parameters() if x.requires_grad)
            for role, backbone in model.backbones.items()
            if backbone.has_net
        }
        sets = train.sets if isinstance(train, TrainingEpisodes) else []
        class_lists = ([x.image.name, *sorted(x.classes)] for each in sets for x in each.samples)
        try:
            identity = {
                "set of labels": _content(train),
                "validation set": _content(val),
                "number of processes": count,
                "share of its backbones unfrozen": {k: n for k, n in unfrozen.items() if n},
            }
            folder.claim(model, {**record, **identity}, class_lists)
        except PgmaError as error:
            refusals.append(error)
    for refusal in processes.gather(refusals):
        raise refusal


def _name(value: object) -> str:
    return getattr(value, "__qualname__", type(value).__qualname__)


def _content(dataset: Any) -> str | None:
    if isinstance(dataset, TrainingEpisodes | ValidationEpisodes):
        return _digest_of(dataset.sets)
    # Another dataset's items may be random, so they say nothing of whether it has changed.
    return None if dataset is None else f"{_name(dataset)} of {len(dataset)}"


def _digest_of(sets: Sequence[LabelledSet]) -> str:
    """A digest of the classes' words, the images and their masks."""
    content = hashlib.sha256(repr([sorted(map(x.text, x.classes), key=str) for x in sets]).encode())
    samples = [sample for each in sets for sample in each.samples]
    stride = len(samples) // MOST_READ + 1
    for index, sample in enumerate(samples):
        content.update(repr([sample.image.name, sample.page, sorted(sample.classes)]).encode())
        if index % stride == 0:
            content.update(sample.picture().key.encode())
            for name in sorted(sample.classes):
                content.update(sample.mask(name).tobytes())
    return content.hexdigest()[:16]
