"""All the training images and masks, decoded once and kept on the device."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import batched
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from numpy.lib.format import open_memmap
from PIL import Image

from pgma.data.labelled import LabelledSet, Sample

SIDE, POINTS = 512, 16
ARRAYS = ("images", "masks", "points")

type Entry = tuple[int, Sample, dict[str, int]]
"""An image's row, its sample, and the row of each class's mask."""


def _decode(folder: Path, entries: Sequence[Entry]) -> None:
    images, masks, points = (open_memmap(folder / f"{name}.npy") for name in ARRAYS)
    for row, sample, classes in entries:
        picture = sample.picture()
        images[row] = picture.pixels(SIDE).numpy()
        for name, own in classes.items():
            mask = Image.fromarray(sample.mask_on(picture, name))
            masks[own] = np.asarray(mask.resize((SIDE, SIDE), Image.Resampling.NEAREST))
            if len(inside := np.flatnonzero(masks[own] == 1)):
                rows, columns = np.divmod(np.random.default_rng(own).choice(inside, POINTS), SIDE)
                points[own] = (np.stack([columns, rows], axis=1) + 0.5) / SIDE * 2 - 1


class Library:
    """`images` (N, S, S, 3) and `masks` (M, S, S) as bytes, and some `points` on each mask.

    Mask 0 is empty, and stands for any class that an image lacks.
    """

    def __init__(
        self, sources: Mapping[str, LabelledSet], folder: Path, device: torch.device
    ) -> None:
        self._rows: dict[Sample, Entry] = {}
        count = 1
        for data in sources.values():
            for sample in data.samples:
                names = sorted(sample.classes.intersection(data.classes))
                classes = {name: count + index for index, name in enumerate(names)}
                self._rows[sample] = (len(self._rows), sample, classes)
                count += len(classes)
        folder = folder / f"library-{len(self._rows)}-{count}"
        if not (folder / "whole").exists():
            self._write(folder, count)
        images, masks, self.points = (open_memmap(folder / f"{x}.npy", "c") for x in ARRAYS)
        self.images, self.masks = (torch.from_numpy(x).to(device) for x in (images, masks))

    def _write(self, folder: Path, count: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        open_memmap(folder / "images.npy", "w+", np.uint8, (len(self._rows), SIDE, SIDE, 3))
        open_memmap(folder / "masks.npy", "w+", np.uint8, (count, SIDE, SIDE))
        open_memmap(folder / "points.npy", "w+", np.float32, (count, POINTS, 2))
        with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
            list(pool.map(partial(_decode, folder), batched(self._rows.values(), 32, strict=False)))
        (folder / "whole").touch()

    def rows(self, sample: Sample, name: str) -> tuple[int, int]:
        """The rows of an image, and of a class's mask on it."""
        row, _, classes = self._rows[sample]
        return row, classes.get(name, 0)
