"""Damage to images and masks, for tests of robustness."""

import cv2
import numpy as np
from numpy.typing import NDArray

from pgma.data.pictures import Picture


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
