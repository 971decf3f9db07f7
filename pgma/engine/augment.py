"""Changes to images and masks: random ones for training, and damage for robustness tests."""

import random

import cv2
import numpy as np
from numpy.typing import NDArray

from pgma.data.masks import VOID
from pgma.data.pictures import Picture


def scale_rotate_flip(
    picture: Picture, mask: NDArray[np.uint8], rng: random.Random
) -> tuple[Picture, NDArray[np.uint8]]:
    """PGMA-Net's augmentation. The target stays in view, and what comes into view is void."""
    image = np.asarray(picture.preview)
    size = image.shape[1::-1]
    mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT).astype(np.uint8)
    centre = ((size[0] - 1) / 2, (size[1] - 1) / 2)
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(-10, 10), rng.uniform(0.8, 1.25))
    if rng.random() < 0.5:
        matrix[0] = -matrix[0] + (0, 0, size[0] - 1)
    moved = cv2.warpAffine(mask, matrix, size, flags=cv2.INTER_NEAREST, borderValue=(VOID,))
    if (moved == 1).sum() < (mask == 1).sum() / 4:
        return picture, mask
    return Picture(cv2.warpAffine(image, matrix, size, borderValue=(124, 116, 104))), moved  # type: ignore[return-value]


def grow(mask: NDArray[np.bool_], pixels: int) -> NDArray[np.bool_]:
    """A mask dilated, or for negative `pixels` eroded, but never to nothing."""
    if pixels > 0:
        return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5) <= pixels
    depth = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)
    return mask & (depth >= min(1 - pixels, depth.max()))


def add_noise(picture: Picture, sigma: float, seed: int) -> Picture:
    """An image with Gaussian noise of `sigma` grey levels, the same each time for one seed."""
    image = np.asarray(picture.image)
    noise = np.random.default_rng([seed, int(picture.key[:8], 16)]).normal(0, sigma, image.shape)
    return Picture((image + noise).round().clip(0, 255).astype(np.uint8), picture.name)
