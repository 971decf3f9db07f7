"""A result's objects, or else its separate regions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_masks
from scipy import ndimage

from pgma.data.object_maps import Ids


@dataclass(frozen=True)
class Instance:
    """An object, or a region with no `id`. `mask` is its box, whose top left is at `x`, `y`."""

    target: int
    x: int
    y: int
    mask: NDArray[np.bool_]
    id: int | None = None

    def mean(self, values: NDArray[Any]) -> float:
        """The mean, over the region, of a map of the whole image."""
        height, width = self.mask.shape
        return float(values[self.y : self.y + height, self.x : self.x + width][self.mask].mean())

    def outline(self) -> NDArray[Any]:
        """One polygon through the centres of its rim pixels, with a slit to each hole or piece."""
        contours, family = cv2.findContours(
            self.mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
        )
        rings = [contour[:, 0] for contour in contours]
        polygon = rings.pop(int(np.argmin(family[0, :, 3])))
        # Holes nearest the top first: each then finds a short slit to what is already joined.
        for hole in sorted(rings, key=lambda ring: ring[:, 1].min()):
            hole = np.roll(hole, -int(hole[:, 1].argmin()), axis=0)
            at = int(np.square(polygon - hole[0]).sum(axis=1).argmin())
            polygon = np.concatenate([polygon[: at + 1], hole, hole[:1], polygon[at:]])
        # Formats want three points even of a speck.
        return np.resize(polygon, (max(len(polygon), 3), 2)) + np.array([self.x, self.y])

    def polygons(self) -> list[list[NDArray[Any]]]:
        """For each piece, its outer ring and then its holes, along the very edges of its pixels."""
        from skimage.measure import label

        found = []
        # A ring may not touch itself, so pixels that share only a corner are separate pieces.
        pieces = label(self.mask, connectivity=1)
        for number, (rows, columns) in enumerate(ndimage.find_objects(pieces), start=1):
            corner = np.array([self.x + columns.start, self.y + rows.start])
            found.append([ring + corner for ring in _rings(pieces[rows, columns] == number)])
        return found

    def rle(self, size: tuple[int, int]) -> dict[str, Any]:
        """COCO's run-length code, made without a mask of the whole image."""
        width, height = size
        columns, rows = np.nonzero(np.diff(np.pad(self.mask.T, ((0, 0), (1, 1))), axis=1))
        edges, repeats = np.unique((columns + self.x) * height + rows + self.y, return_counts=True)
        counts = np.diff(
            edges[(repeats == 1) & (edges < width * height)], prepend=0, append=width * height
        )
        code = coco_masks.frPyObjects(
            {"size": [height, width], "counts": counts.tolist()}, height, width
        )
        return {"size": [height, width], "counts": code["counts"].decode()}


def _rings(piece: NDArray[np.bool_]) -> list[NDArray[Any]]:
    from skimage.measure import find_contours

    rings = []
    for contour in find_contours(np.pad(piece, 1), 0.5, fully_connected="high"):
        # Each point is the middle of a pixel's side. A slanted step goes round a corner.
        start, end = contour[:-1, ::-1] - 0.5, contour[1:, ::-1] - 0.5
        turns = (start != end).all(axis=1)
        rings.append(np.where(start % 1 == 0, start, end)[turns].astype(np.int32))
    return sorted(rings, key=lambda ring: ring[:, 0].min())


def object_instances(labels: NDArray[np.uint8], ids: Ids) -> Iterator[Instance]:
    """Each object, by rising id."""
    for number, box in enumerate(ndimage.find_objects(ids), start=1):
        if box:
            mask = ids[box] == number
            yield Instance(int(labels[box][mask][0]) - 1, box[1].start, box[0].start, mask, number)


def find_instances(labels: NDArray[np.uint8], target: int) -> Iterator[Instance]:
    """Each region of one class, which counts from 0."""
    mask = (labels == target + 1).view(np.uint8)
    _, regions, stats, _ = cv2.connectedComponentsWithStats(mask)
    for number, (x, y, width, height, _) in enumerate(stats[1:].tolist(), start=1):
        yield Instance(target, x, y, regions[y : y + height, x : x + width] == number)
