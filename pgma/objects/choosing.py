"""The default splitter, which chooses among the others."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from pgma.data.object_maps import Ids, regions
from pgma.data.pictures import Picture
from pgma.fitting.base import Track
from pgma.objects.base import Objects, Scene, diameters
from pgma.objects.regions import connected
from pgma.objects.sam import MOST_POINTS, SamSplitter
from pgma.objects.watershed import WatershedSplitter
from pgma.registry import SPLITTERS

# Examples are of packed things if they show many objects each, or convex ones that are
# several or touch. A gap is a share of the image's side.
MANY, SEVERAL, LEAST_SOLIDITY, LEAST_GAP = 12, 4, 0.8, 0.01
# SAM is tried on this many examples, and may miscount them by this share.
TRIED, MOST_MISCOUNT = 3, 0.25
# Packed objects are as sure as this, if they are few and if they are many. Parts seldom are.
SURE_IF_FEW, SURE_IF_MANY = 0.78, 0.71


@SPLITTERS.register("auto")
class ChoosingSplitter(WatershedSplitter):
    """`watershed` for things that are small or packed, and `sam` for others.

    Where the examples show a few objects, each a region of its own, it is `regions`.
    """

    def learn(self, scenes: Iterable[Scene], track: Track) -> Mapping[str, Tensor]:
        shown = [each for each in scenes if (each.mask == 1).any()]
        told = [each for each in shown if each.ids.any()]
        pieces = [each.ids for each in told] or [regions(each.mask == 1) for each in shown]
        count = np.mean([len(diameters(each)) for each in pieces] or [0])
        touching = not all(map(_lie_apart, told))
        packed = count >= MANY or ((count >= SEVERAL or touching) and _are_convex(pieces))
        settled = "packed" in self.learnt
        if packed or (touching and (settled or not self._sam_counts_right(told[:TRIED]))):
            return {"packed": torch.tensor(True), **super().learn(told, track)}
        return {"apart": torch.tensor(True)} if told and not touching else {}

    @property
    def _sam(self) -> SamSplitter:
        return SamSplitter(device=self.device, dtype=self.dtype)

    def _sam_counts_right(self, scenes: Sequence[Scene]) -> bool:
        """Whether SAM sees about as many objects in the examples' own masks as they say."""
        found = [self._sam.split(Picture(x.image), (x.ids > 0).astype("f")) for x in scenes]
        ratio = sum(len(diameters(x.ids)) for x in found) / sum(x.ids.max() for x in scenes)
        return bool(abs(ratio - 1) <= MOST_MISCOUNT)

    def split(self, picture: Picture, probability: NDArray[np.float32]) -> Objects:
        if "apart" in self.learnt:
            return self._without_specks(connected(probability))
        found = super().split(picture, probability)
        if self.learnt or _looks_packed(found, probability):
            return found
        sam = self._sam.split(picture, probability)
        return sam if sam.ids.any() else self._without_specks(connected(probability))


def _are_convex(examples: Sequence[Ids]) -> bool:
    from skimage.measure import regionprops

    objects = [each for ids in examples for each in regionprops(ids)]
    solidity = np.average([x.solidity for x in objects], weights=[x.area for x in objects])
    return bool(solidity >= LEAST_SOLIDITY)


def _lie_apart(scene: Scene) -> bool:
    """Whether any two objects have a gap that a predicted mask would keep."""
    window = 2 * math.ceil(LEAST_GAP * max(scene.ids.shape)) + 1
    highest = ndimage.maximum_filter(scene.ids, window)
    return bool((highest == scene.ids)[scene.ids > 0].all())


def _looks_packed(found: Objects, probability: NDArray[np.float32]) -> bool:
    many = len(diameters(found.ids)) >= 2 * SEVERAL
    if found.sureness > (SURE_IF_MANY if many else SURE_IF_FEW):
        return True
    return many and bool(regions(probability > 0.5).max() > MOST_POINTS)
