"""Generated classes: translucent layers, as in a scan or under a microscope.

Bands cross a soft region and may line its rim, and its label takes them in. These teach the
decoder that a strong edge in such an image need not be the target's.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from painted import SIDE, VIEWS, Pixels, outline
from PIL import Image
from restaged import random_warp, read_square, warped

REGIONS = 2


def _blur(pixels: Pixels, sigma: float) -> Pixels:
    return cv2.GaussianBlur(pixels, (0, 0), sigma).astype(np.float32)


def _regions(rng: np.random.Generator) -> NDArray[np.uint8]:
    labels = np.zeros((SIDE, SIDE), np.uint8)
    for value in range(REGIONS, 0, -1):
        for _ in range(rng.integers(1, 3)):
            radii = rng.uniform(60, 160) / value * np.array([1, rng.uniform(0.35, 0.9)])
            centre = rng.uniform(0.22, 0.78, 2) * SIDE
            points = outline(centre, radii, rng.uniform(0, 7), rng.uniform(0, 0.2), rng)
            cv2.fillPoly(labels, [points.round().astype(np.int32)], (value,))
    return labels


def _bands(rng: np.random.Generator) -> Pixels:
    """Families of arcs, and a few bars."""
    places = np.stack(np.meshgrid(*[np.arange(SIDE)] * 2), axis=-1)
    total = np.zeros((SIDE, SIDE), np.float32)
    for _ in range(rng.integers(1, 3)):
        distance = np.linalg.norm(places - rng.uniform(-0.6, 1.6, 2) * SIDE, axis=-1)
        wave = np.sin(distance * 2 * np.pi / rng.uniform(20, 60))
        total += rng.uniform(0.3, 0.8) * (wave > rng.uniform(0, 0.6))
    for _ in range(rng.integers(1, 5)):
        start, end = rng.integers(0, SIDE, (2, 2)).tolist()
        total += cv2.line(np.zeros_like(total), start, end, (1,), int(rng.integers(8, 24)))
    return _blur(total, rng.uniform(0.8, 2.5))


def layer_family(photos: Sequence[Path], seed: int) -> list[tuple[Image.Image, NDArray[np.uint8]]]:
    """A few views of one made-up specimen, each with a label map of its two kinds of region."""
    rng = np.random.default_rng([seed, 3])
    labels, bands = _regions(rng), _bands(rng)
    ground, grain = (read_square(photos[i], True)[..., 0] for i in rng.integers(0, len(photos), 2))
    density = 0.35 + rng.uniform(0.2, 0.6) * (_blur(ground, rng.uniform(1, 8)) - 0.5)
    for value in range(1, REGIONS + 1):
        inside = (labels == value).astype(np.uint8)
        depth = cv2.distanceTransform(inside, cv2.DIST_L2, 5)
        # The region shows only from some way within its outline, and that way varies round it.
        rim = rng.uniform(0, 22) * cv2.resize(rng.random((4, 4)), (SIDE, SIDE))
        shown = _blur(((depth - rim) / rng.uniform(1, 30)).clip(0, 1), 1.5)
        texture = 1 + rng.uniform(0, 2) * (grain - _blur(grain, 8))
        density += shown * texture * rng.uniform(0.2, 0.5) * (1 if value == 1 else -0.6)
        density += _blur(inside.astype(np.float32), 2) * rng.uniform(0, 0.06)

    strength, bend, dark = rng.uniform(0.15, 0.5), rng.uniform(5, 15), rng.random() < 0.65
    tint = 1 if rng.random() < 0.7 else rng.uniform(0.6, 1, 3)
    views = []
    for _ in range(VIEWS):
        warp = random_warp(bend, rng)
        slipped = warp + rng.normal(0, 12, 2).astype(np.float32)
        own, over, moved = warped(density, warp), warped(bands, slipped), warped(labels, warp)
        light = own * np.exp(-strength * over) + rng.normal(0, rng.uniform(0, 0.012), own.shape)
        light = (1 - light if dark else light).clip(0, 1) ** np.exp(rng.normal(0, 0.35))
        pixels = light[..., None].repeat(3, axis=-1) * tint * 255
        views.append((Image.fromarray(pixels.astype(np.uint8)), moved))
    return views
