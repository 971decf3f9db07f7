"""From a network's maps to objects: a watershed, whose basins merge unless a border parts them."""

import heapq
from collections import defaultdict
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pgma.data.object_maps import Ids, regions


def flood(inside: NDArray[np.bool_], depth: NDArray[Any], border: NDArray[Any], wall: float) -> Ids:
    """The objects in a mask. Basins stay apart where the border between them averages `wall`."""
    from skimage.segmentation import watershed

    height = np.where(inside, cv2.GaussianBlur(depth - border, (0, 0), 1), np.float32(-2))
    peaks = inside & (height == cv2.dilate(height, np.ones((3, 3), np.uint8)))
    basins = watershed(-height, regions(peaks), connectivity=2, mask=inside)
    return _merged(int(basins.max()), _contacts(basins, border), wall)[basins]


def _contacts(basins: Ids, border: NDArray[Any]) -> dict[int, dict[int, complex]]:
    """For basins that touch, the summed border between them, plus its length times 1j."""
    count, pairs, strengths = int(basins.max()) + 1, [], []
    for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        a, b = basins[one], basins[other]
        a, b = a[meet := (a != b) & (a > 0) & (b > 0)].astype(np.int64), b[meet]
        pairs.append(np.minimum(a, b) * count + np.maximum(a, b))
        strengths.append(np.maximum(border[one][meet], border[other][meet]))
    keys, places = np.unique(np.concatenate(pairs), return_inverse=True)
    sums = np.bincount(places, np.concatenate(strengths)) + 1j * np.bincount(places)
    contacts: dict[int, dict[int, complex]] = defaultdict(dict)
    for key, total in zip(keys.tolist(), sums.tolist(), strict=True):
        first, second = divmod(key, count)
        contacts[first][second] = contacts[second][first] = total
    return contacts


def _merged(count: int, contacts: dict[int, dict[int, complex]], wall: float) -> Ids:
    """Each basin's object. The weakest border goes first, so one leak joins no two objects."""
    queue = [
        (x.real / x.imag, a, b) for a, own in contacts.items() for b, x in own.items() if a < b
    ]
    heapq.heapify(queue)
    merges = []
    while queue and queue[0][0] < wall:
        strength, kept, gone = heapq.heappop(queue)
        if (total := contacts[kept].get(gone)) is None or total.real / total.imag != strength:
            continue
        if len(contacts[kept]) < len(contacts[gone]):
            kept, gone = gone, kept
        merges.append((kept, gone))
        for other, part in contacts.pop(gone).items():
            del contacts[other][gone]
            if other != kept:
                total = contacts[other][kept] = contacts[kept][other] = (
                    contacts[kept].get(other, 0) + part
                )
                heapq.heappush(queue, (total.real / total.imag, kept, other))
    owners = np.arange(count + 1, dtype=np.int32)
    for kept, gone in reversed(merges):
        owners[gone] = owners[kept]
    return owners
