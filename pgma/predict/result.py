"""What a segmenter finds in one image."""

import copy
import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from pgma.data import drawing
from pgma.data.object_maps import Ids, value_of_each
from pgma.data.pictures import Picture
from pgma.errors import PgmaError, unknown_name
from pgma.files import atomic_path
from pgma.maps import resize
from pgma.models import Recipe
from pgma.objects import Objects
from pgma.objects.measuring import Row, in_units, measure
from pgma.predict.certainty import expected_iou


class Result:
    """`names` and `scores` have an entry for each target: how sure it is to be present, in [0, 1].

    The maps are made, at the image's own size, when they are first asked for. If the prompt asks
    for `objects`, they are (H, W) ids from 1 with 0 for none, and `labels` covers just them.
    `object_scores` say how sure each is, from id 1 on.
    """

    def __init__(
        self,
        picture: Picture,
        names: Sequence[str],
        logits: Sequence[Tensor],
        scores: Sequence[float],
        certainty_weights: Sequence[float] = Recipe.certainty,
    ) -> None:
        self.picture = picture
        self.names = tuple(names)
        self.scores: NDArray[np.float32] = np.array(scores, np.float32)
        self._logits, self._certainty_weights = list(logits), certainty_weights
        self.objects: Ids | None = None
        self.object_scores: list[float] = []

    def with_objects(self, labels: NDArray[np.uint8], objects: Objects) -> Result:
        """A copy that holds objects, whose targets are in `labels`."""
        result = copy.copy(self)
        result.labels, result.objects = labels, objects.ids
        result.object_scores = objects.scores[1:].astype(float).round(4).tolist()
        return result

    def _object_targets(self) -> list[str]:
        if self.objects is None:
            raise PgmaError("This result has no objects: prompt with objects=True.")
        return [self.names[x - 1] for x in value_of_each(self.objects, self.labels)[1:].tolist()]

    @property
    def counts(self) -> dict[str, int]:
        """How many objects each target has."""
        targets = self._object_targets()
        return {name: targets.count(name) for name in self.names}

    def table(self, pixel_size: float | None = None) -> list[Row]:
        """A row of measurements for each object. `pixel_size` puts sizes in its unit."""
        targets = self._object_targets()
        assert self.objects is not None
        return in_units(
            measure(self.objects, targets, self.object_scores, self.picture), pixel_size
        )

    def _restore(self, index: int) -> Tensor:
        """A target's logits at the image's own size."""
        return resize(self._logits[index], self.picture.size[::-1])

    @cached_property
    def labels(self) -> NDArray[np.uint8]:
        """(H, W): 0 for background, and i for the i-th target."""
        found = [index for index, logits in enumerate(self._logits) if logits.max() > 0]
        if len(found) == 1:
            return (self._restore(found[0]).numpy() > 0).view(np.uint8) * np.uint8(found[0] + 1)
        labels = np.zeros(self.picture.size[::-1], np.uint8)
        best = np.zeros(labels.shape if found else (), np.float32)
        for index in found:
            logits = self._restore(index).numpy()
            inside = logits > 0
            # Where targets overlap, the one that is surer of the pixel and of itself wins.
            claim = (self.scores[index] + 1e-6) / (1 + np.exp(-logits[inside]))
            held = best[inside]
            labels[inside] = np.where(claim > held, index + 1, labels[inside])
            best[inside] = np.maximum(claim, held)
        return labels

    def probability(self, target: int | str) -> NDArray[np.float32]:
        """(H, W) for one target, by its name or its place in `names`, before targets compete."""
        return torch.sigmoid(self._restore(self._index(target))).numpy()

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """(targets, H, W)."""
        stacked = np.empty((len(self.names), *self.picture.size[::-1]), np.float32)
        for index in range(len(self.names)):
            stacked[index] = self.probability(index)
        return stacked

    def mask(self, target: int | str = 0) -> NDArray[np.bool_]:
        """The pixels that one target won, by its name or its place in `names`."""
        return self.labels == self._index(target) + 1

    @property
    def certainty(self) -> float:
        """The IoU to expect of the least sure target's mask, in [0, 1]."""
        targets = zip(self._logits, self.scores.tolist(), strict=True)
        return min(expected_iou(*each, self._certainty_weights) for each in targets)

    def _index(self, target: int | str) -> int:
        if not isinstance(target, str):
            return range(len(self.names))[target]
        if target not in self.names:
            raise unknown_name("target", target, self.names)
        return self.names.index(target)

    def overlay(self) -> Image.Image:
        """The image, no larger than a screen, with the targets tinted, outlined and named."""
        captions = [f"{n} {s:.2f}" for n, s in zip(self.names, self.scores, strict=True)]
        if self.objects is not None:
            captions = [f"{name}: {count}" for name, count in self.counts.items()]
        return drawing.overlay(self.picture.preview, self.labels, captions, self.objects)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `labels` as a palette PNG."""
        with atomic_path(path) as scratch:
            drawing.palette_image(self.labels).save(scratch, "PNG", compress_level=1)

    def _repr_png_(self) -> bytes:
        return drawing.encode_image(self.overlay())

    def __repr__(self) -> str:
        scores = ", ".join(f"{n} {s:.2f}" for n, s in zip(self.names, self.scores, strict=True))
        return f"<Result {self.picture.size[0]} x {self.picture.size[1]}: {scores}>"
