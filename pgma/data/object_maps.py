"""Maps with an id for each object, and 0 for none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.masks import VOID

type Ids = NDArray[np.int32]


def regions(values: NDArray[Any]) -> Ids:
    """An id for each connected region of one value."""
    from skimage.measure import label

    return label(values, connectivity=2).astype(np.int32)


def in_order(ids: NDArray[Any]) -> Ids:
    """The same objects, numbered from 1 as their first pixels come."""
    _, firsts, places = np.unique(ids[held := ids != 0], return_index=True, return_inverse=True)
    ordered = np.zeros(ids.shape, np.int32)
    ordered[held] = firsts.argsort().argsort()[places] + 1
    return ordered


def value_of_each(ids: Ids, values: NDArray[Any]) -> NDArray[Any]:
    """For each id from 0, what a map holds under it. The map must be constant on each object."""
    table = np.zeros(ids.max() + 1, values.dtype)
    table[ids] = values
    return table


def carried_over(ids: Ids, labels: NDArray[np.uint8]) -> Ids:
    """Objects as they lie on labels that have since been painted over.

    A line rubbed through an object cuts it. New paint joins the object that it touches, and is
    otherwise a new one.
    """
    from skimage.segmentation import watershed

    classes = np.where(labels == VOID, 0, labels)
    pieces = regions(classes)
    rubbed = np.bincount(ids[classes == 0], minlength=ids.max() + 1) > 0
    whole = ids.astype(np.int64) * 256 + classes
    kept = np.where(rubbed[ids], -regions(whole * (classes > 0)), whole)
    kept = in_order(kept * ((ids > 0) & (classes > 0)))
    for index in np.unique(classes[(kept == 0) & (classes > 0)]):
        own = classes == index
        kept[own] = watershed(~own, kept * own, connectivity=2, mask=own)[own]
    return in_order(np.where(kept > 0, kept, -pieces))
