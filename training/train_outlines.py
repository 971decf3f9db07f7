"""Fit the `sam` splitter's choice of whole objects: python training/train_outlines.py coco

It prints the `WEIGHTS` of pgma/objects/sam.py. Only train2017 is read.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import pgma
from pgma.data import coco20i
from pgma.data.regions import shrink
from pgma.models.sam import load_sam
from pgma.objects.crops import resample
from pgma.objects.sam import CELLS, SIDE, Candidates, candidates

# An outline is surely wrong at the first IoU, and surely right at the second.
WRONG, RIGHT = 0.35, 0.8
PENALTY = 3e-4


def best_ious(found: Candidates, ids: np.ndarray) -> np.ndarray:
    """Each candidate's IoU with the true object that it fits best."""
    truths = np.array([shrink(ids == x, CELLS).flatten() for x in np.unique(ids[ids > 0])])
    masks = (found.logits > 0).reshape(len(found.logits), -1)
    both = masks @ truths.T
    return (both / (masks.sum(axis=1)[:, None] + truths.sum(axis=1) - both)).max(axis=1)


def fit(traits: np.ndarray, ious: np.ndarray) -> np.ndarray:
    right = np.interp(ious, [WRONG, RIGHT], [0, 1])

    def loss(weights: np.ndarray) -> float:
        logits = traits @ weights
        return (np.logaddexp(0, logits) - right * logits).mean() + PENALTY * weights @ weights

    return minimize(loss, np.zeros(traits.shape[1])).x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--images", type=int, default=5, help="of each class")
    given = parser.parse_args()
    data, model, rows = coco20i(given.coco.resolve(), "train"), pgma.load(), []
    for name, samples in data.by_class.items():
        segmenter = model.prompt(name, assume_present=True)
        for sample in samples[: given.images]:
            if (
                ids := sample.objects_on(picture := sample.picture(), name)
            ) is not None and ids.any():
                rough = resample(segmenter(picture).probability(0), (CELLS, CELLS))
                found = candidates(load_sam(SIDE), picture, rough)
                rows.append((found.traits(rough), best_ious(found, ids)))
    print(tuple(fit(*map(np.concatenate, zip(*rows, strict=True))).round(2).tolist()))


if __name__ == "__main__":
    main()
