"""The models and photos that are timed."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import pgma
from pgma.storage.loading import READY

PHOTOS = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]
CAT = 2


def photos() -> Iterator[np.ndarray]:
    """Real photos that never repeat, so that no cache can help."""
    for shift in itertools.count():
        yield np.roll(PHOTOS[shift % len(PHOTOS)], shift, axis=1)


def example(photo: np.ndarray, shift: int = 0) -> pgma.Example:
    mask = np.zeros(photo.shape[:2], bool)
    height, width = mask.shape
    mask[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4] = True
    return pgma.Example(photo, np.roll(mask, 4 * shift, axis=1))


def get_model(name: str, device: str | None, precision: str) -> pgma.Model:
    """A ready model, or a recipe whose untrained decoder takes the same time."""
    if name in READY:
        model = pgma.load(name, device, precision)
        # The examples here are arbitrary, so their name would be ignored and CLIP never run.
        model.recipe = replace(model.recipe, least_name_recall=0)
        return model
    model = pgma.build(name, device, precision)
    # The command line refuses a model with no training on record.
    model.trained_on = [{"classes": []}]
    return model


def labelled_folder(folder: Path, count: int) -> Path:
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for index, photo in zip(range(count), photos(), strict=False):
        Image.fromarray(photo).save(folder / "images" / f"{index}.jpg")
        Image.fromarray(example(photo).mask).save(folder / "masks" / f"{index}.png")
    return folder
