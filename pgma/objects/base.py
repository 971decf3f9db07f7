"""What every splitter promises."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from pgma.data.object_maps import Ids
from pgma.data.pictures import Picture
from pgma.fitting.base import Track


@dataclass(frozen=True, eq=False)
class Scene:
    """An example of a target."""

    image: NDArray[np.uint8]  # (H, W, 3)
    mask: NDArray[np.uint8]  # (H, W): 1 on the target, 255 where unknown, and 0 elsewhere
    ids: Ids  # (H, W): objects from 1 with no gap, and 0 wherever the example does not say

    @cached_property
    def anchors(self) -> NDArray[np.float64]:
        """(N, 3): the x and y of the middle of each object's box, and the object's diameter."""
        boxes = filter(None, ndimage.find_objects(self.ids))
        middles = np.reshape([(x.start + x.stop, y.start + y.stop) for y, x in boxes], (-1, 2)) / 2
        return np.column_stack([middles, diameters(self.ids)])


class Objects(NamedTuple):
    """(H, W) `ids`, with 0 for none. `scores[i]` is in [0, 1], and says how sure object i is."""

    ids: Ids
    scores: NDArray[Any]

    @property
    def sureness(self) -> float:
        """The mean score over the objects' pixels."""
        areas = np.bincount(self.ids.ravel())[1:]
        return float(areas @ self.scores[1 : len(areas) + 1] / max(areas.sum(), 1))


class Splitter(ABC):
    """Cuts one target into objects. It may redraw their outlines, and drop specks."""

    def __init__(self, *, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.learnt: dict[str, Tensor] = {}

    def learn(self, scenes: Iterable[Scene], track: Track) -> Mapping[str, Tensor]:
        """What to keep of the examples. It becomes `learnt`, and is saved with the prompt.

        Under a warm start, `learnt` already holds what an earlier prompt kept.
        """
        return {}

    @abstractmethod
    def split(self, picture: Picture, probability: NDArray[np.float32]) -> Objects:
        """The objects, given the target's (H, W) chance at each pixel. Some are over a half."""


def diameters(ids: Ids) -> NDArray[np.float64]:
    """For each object, that of a disc of its area."""
    areas = np.bincount(ids.ravel())[1:]
    return 2 * np.sqrt(areas[areas > 0] / np.pi)


def means(ids: Ids, values: NDArray[Any]) -> NDArray[np.float64]:
    """The mean of a map under each id from 0."""
    return np.bincount(ids.ravel(), values.ravel()) / np.bincount(ids.ravel()).clip(min=1)
