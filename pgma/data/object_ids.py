"""Telling a mask that numbers its objects from one that holds classes."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A few classes are often one region each, as the parts of a car are. So many seldom are, and
# fewer still run from 1 with no gap.
MANY_IDS, SOME_IDS = 12, 5
# An object behind another is in pieces, and one that the frame cuts may be a sliver.
LEAST_WHOLE = 0.8


class Ids(NamedTuple):
    """Of a mask's values: how many, how many are one region, and if they look like numbering."""

    total: int
    whole: int
    numbered: bool


def count_ids(codes: NDArray[Any], void: Collection[int] = (), coloured: bool = False) -> Ids:
    from skimage.measure import label

    codes = np.where(np.isin(codes, list(void)), 0, codes)
    regions, count = label(codes, connectivity=2, return_num=True)
    id_of = np.zeros(count + 1, codes.dtype)
    id_of[regions] = codes
    ids, pieces = np.unique(id_of[1:], return_counts=True)
    # The rings of a blurred edge can be one region each too, but are one pixel wide.
    corner = regions[:-1, :-1]
    flat = (corner == regions[1:, :-1]) & (corner == regions[:-1, 1:]) & (corner == regions[1:, 1:])
    solid = id_of[np.flatnonzero(np.bincount(corner[flat]))]
    whole = int(np.isin(ids[pieces == 1], solid).sum())
    last = int(ids.max(initial=0))
    return Ids(len(ids), whole, last == len(ids) or (last > 255 and not coloured))


def each_one_region(masks: Sequence[Ids]) -> bool:
    return sum(each.whole for each in masks) >= LEAST_WHOLE * sum(each.total for each in masks)


def are_object_ids(masks: Sequence[Ids]) -> bool:
    """Whether values are one region each, and either many or counted anew in every mask."""
    totals = {each.total for each in masks} - {0}
    most = max(totals, default=0)
    counted = all(each.numbered for each in masks) and (most >= SOME_IDS or len(totals) >= 3)
    return each_one_region(masks) and (counted or most >= MANY_IDS)
