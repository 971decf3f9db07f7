"""Generated classes: regions of one photo, seen again through warps, veils and other light.

Scans, inspected parts and video frames share a layout, and the region wanted need not follow an
edge. These teach the decoder to trust a close match with the example over the query's colours.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from painted import SIDE, VIEWS, Pixels, outline
from PIL import Image, ImageDraw

from pgma.data.labelled import Sample

OBJECT, PATCH = 1, 2


def read_square(path: Path, grey: bool) -> Pixels:
    photo = Image.open(path).convert("L" if grey else "RGB").convert("RGB")
    return np.asarray(photo.resize((SIDE, SIDE)), np.float32) / 255


def _patches(rng: np.random.Generator) -> NDArray[np.bool_]:
    canvas = Image.new("1", (SIDE, SIDE))
    for _ in range(rng.integers(1, 3)):
        radii = rng.uniform(45, 140) * np.array([1, rng.uniform(0.35, 0.9)])
        centre = rng.uniform(0.2, 0.8, 2) * SIDE
        points = outline(centre, radii, rng.uniform(0, 7), rng.uniform(0, 0.25), rng)
        ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), 1)
    return np.asarray(canvas)


def random_warp(bend: float, rng: np.random.Generator) -> Pixels:
    """Where each pixel of a view comes from: (SIDE, SIDE, 2)."""
    places = np.stack(np.meshgrid(*[np.arange(SIDE) - SIDE / 2] * 2), axis=-1)
    linear = np.eye(2) * rng.uniform(0.75, 1.0) + rng.normal(0, 0.07, (2, 2))
    field = cv2.resize(rng.normal(0, bend, (5, 5, 2)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    return (places @ linear + SIDE / 2 + rng.normal(0, 15, 2) + field).astype(np.float32)


def warped(layer: NDArray[Any], warp: Pixels) -> NDArray[Any]:
    """Pixels, or a label map of bytes, as a view sees them."""
    how = cv2.INTER_NEAREST if layer.dtype == np.uint8 else cv2.INTER_LINEAR
    return cv2.remap(layer, warp, None, how, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]


def restage_family(
    sample: Sample, name: str, photos: Sequence[Path], seed: int
) -> list[tuple[Image.Image, NDArray[np.uint8]]]:
    """A few views of one photo, each with a label map of its class `name` and a made-up patch."""
    rng = np.random.default_rng([seed, 1])
    grey = rng.random() < 0.6
    scene = read_square(sample.image, grey)
    if grey and rng.random() < 0.3:
        scene = 1 - scene
    mask = Image.fromarray(sample.mask(name) == 1).resize((SIDE, SIDE))
    labels = np.asarray(mask) * np.uint8(OBJECT)
    patches = _patches(rng)
    if (patches & (labels > 0)).sum() > 0.1 * (labels > 0).sum():
        labels[:] = 0
    labels[patches] = PATCH
    if rng.random() < 0.6:
        cover = cv2.GaussianBlur(patches.astype(np.float32), (0, 0), rng.uniform(3, 14))[..., None]
        scene = scene + cover * rng.uniform(0.2, 0.55) * (float(rng.random() < 0.4) - scene)

    bend, veil = rng.uniform(4, 14), rng.uniform(0, 0.5)
    views = []
    for _ in range(VIEWS):
        warp = random_warp(bend, rng)
        pixels, moved = warped(scene, warp), warped(labels, warp)
        pixels += veil * (read_square(photos[rng.integers(len(photos))], grey) - pixels)
        pixels = pixels.clip(0, 1) ** np.exp(rng.normal(0, 0.35)) * rng.uniform(0.8, 1.25)
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 1.5))
        pixels += rng.normal(0, rng.uniform(0, 0.02), (SIDE, SIDE, 1))
        views.append((Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8)), moved))
    return views


def loosen(labels: NDArray[np.uint8], seed: int) -> NDArray[np.uint8]:
    """Labels as one annotator's habit would have them: wide of the edge, and more so on a side."""
    rng = np.random.default_rng([seed, 2])
    reach, lean = int(rng.integers(4, 15)), rng.uniform(-0.6, 0.6, 2)
    pen = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
    tip = (reach * (1 + lean)).round().astype(int).tolist()
    return np.where(labels > 0, labels, cv2.dilate(labels, pen, anchor=tip)).astype(np.uint8)
