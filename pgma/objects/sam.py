"""The splitter for everyday things, which are few, large and made of parts."""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from pgma.data.object_maps import Ids, regions
from pgma.data.pictures import Picture
from pgma.models.sam import Embedding, Sam, load_sam
from pgma.objects.base import Objects, Splitter, means
from pgma.objects.crops import enlarged, resample
from pgma.objects.regions import connected
from pgma.registry import SPLITTERS

SIDE = 512
CELLS = SIDE // 4
# In cells: a point gains nothing by lying deeper in the mask, or further from the others.
MOST_POINTS, DEEP, FAR = 16, 5, 24
# A logistic regression on `traits`, from training/train_outlines.py.
WEIGHTS = (0.94, 4.46, -3.56, 2.36, 3.09, -7.37)
LEAST_CHANCE, LEAST_NEW = 0.3, 0.7
# What SAM leaves out stays in where the target is this likely.
SURE = 0.9


class Candidates(NamedTuple):
    """Outlines that might be objects: (N, CELLS, CELLS) logits, and SAM's own (N,) scores."""

    logits: NDArray[np.float32]
    scores: NDArray[np.float32]

    def traits(self, probability: NDArray[np.float32]) -> NDArray[Any]:
        """(N, 6): what tells a whole object from a part of one, or from another thing.

        They are SAM's score; the target's chance inside it, and just outside; its share of a
        connected region; its size; and one.
        """
        pieces, rows = regions(probability > 0.5), []
        areas = np.bincount(pieces.ravel(), minlength=2)
        for mask, score in zip(self.logits > 0, self.scores, strict=True):
            ring = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)) > mask
            chances = [probability[each].sum() / (each.sum() + 1) for each in (mask, ring)]
            share = (np.bincount(pieces[mask], minlength=len(areas)) / areas.clip(1))[1:].max()
            rows.append([score, *chances, share**0.5, np.log1p(mask.sum()) / 8, 1])
        return np.array(rows)


@lru_cache(maxsize=1)
def _embedding(sam: Sam, picture: Picture) -> Embedding:
    return sam.encode(picture.pixels(SIDE))


def _points(inside: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Cells that lie deep in a mask, and far from each other."""
    depth = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    rows, columns = np.indices(depth.shape)
    apart, points = np.full(depth.shape, FAR, float), list[tuple[int, int]]()
    while len(points) < MOST_POINTS:
        merit = depth.clip(max=DEEP) * apart + depth / 10
        if points and merit.max() < FAR / 2:
            break
        y, x = divmod(int(merit.argmax()), CELLS)
        points.append((x, y))
        apart = np.minimum(apart, np.hypot(rows - y, columns - x))
    return points


def candidates(sam: Sam, picture: Picture, probability: NDArray[np.float32]) -> Candidates:
    """SAM's three readings of each of some points on a (CELLS, CELLS) map of the target."""
    points = (torch.tensor(_points(probability > 0.5))[:, None] + 0.5) / CELLS
    found = sam.decode(_embedding(sam, picture), points, torch.ones(len(points), 1).int())
    return Candidates(*(each.flatten(0, 1).numpy() for each in found))


@SPLITTERS.register("sam")
class SamSplitter(Splitter):
    """SAM 2.1 outlines what lies at points on the mask, and the likeliest whole objects stay."""

    def split(self, picture: Picture, probability: NDArray[np.float32]) -> Objects:
        from skimage.segmentation import watershed

        rough = resample(probability, (CELLS, CELLS))
        found = candidates(load_sam(SIDE, self.device, self.dtype), picture, rough)
        chances = 1 / (1 + np.exp(-found.traits(rough) @ WEIGHTS))
        ids, kept = _without_overlap(found.logits > 0, chances)
        inside = probability > SURE
        if kept:
            inside |= resample(found.logits[kept].max(axis=0), probability.shape[::-1]) > 0
        ids = watershed(np.zeros(ids.shape), ids, mask=(rough > 0.5) | (ids > 0))
        ids = enlarged(ids, inside)

        # A region that SAM found nothing in is one object, if the model is sure of it.
        pieces, sureness = connected(probability)
        free = (means(pieces, ids > 0) == 0) & (sureness > SURE)
        ids = np.where(free[pieces], pieces + len(kept), ids)
        return Objects(ids, np.concatenate([[0], chances[kept], LEAST_CHANCE * sureness[1:]]))


def _without_overlap(masks: NDArray[np.bool_], chances: NDArray[Any]) -> tuple[Ids, list[int]]:
    """The likeliest masks that are mostly new, as ids from 1, and which those are."""
    ids, kept = np.zeros(masks.shape[1:], np.int32), []
    for index in np.argsort(-chances, kind="stable")[: (chances > LEAST_CHANCE).sum()]:
        if (new := masks[index] & (ids == 0)).sum() > LEAST_NEW * masks[index].sum():
            kept.append(int(index))
            ids[new] = len(kept)
    return ids, kept
