"""The plainest splitter."""

import numpy as np
from numpy.typing import NDArray

from pgma.data.object_maps import regions
from pgma.data.pictures import Picture
from pgma.objects.base import Objects, Splitter, means
from pgma.registry import SPLITTERS


@SPLITTERS.register("regions")
class RegionSplitter(Splitter):
    """Each connected region is one object, and the mask stays as it is."""

    def split(self, picture: Picture, probability: NDArray[np.float32]) -> Objects:
        return connected(probability)


def connected(probability: NDArray[np.float32]) -> Objects:
    ids = regions(probability > 0.5)
    return Objects(ids, means(ids, probability))
