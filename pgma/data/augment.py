"""Random changes to training images."""

import random

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pgma.data.masks import VOID
from pgma.data.pictures import Picture

MEAN_COLOUR = [124.0, 116.0, 104.0]


def scale_rotate_flip(
    picture: Picture, mask: NDArray[np.uint8], rng: random.Random
) -> tuple[Picture, NDArray[np.uint8]]:
    """PGMA-Net's augmentation. The target stays in view, and what comes into view is void."""
    from torchvision.transforms.v2 import InterpolationMode, functional

    image = picture.preview
    labels = Image.fromarray(mask).resize(image.size, Image.Resampling.NEAREST)
    if rng.random() < 0.5:
        image, labels = functional.hflip(image), functional.hflip(labels)
    motion = (rng.uniform(-10, 10), [0, 0], rng.uniform(0.8, 1.25), [0, 0])
    moved = np.asarray(functional.affine(labels, *motion, fill=[VOID]))
    if (moved == 1).mean() < (mask == 1).mean() / 4:
        return picture, mask
    return Picture(
        functional.affine(image, *motion, InterpolationMode.BILINEAR, MEAN_COLOUR)
    ), moved
