"""Random crops of labelled objects, with the maps that `BorderNet` should give for them."""

from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from pgma.data.masks import VOID
from pgma.objects.base import Scene
from pgma.objects.network import network_input

# A border is taught this many pixels beyond the objects, where a rough mask may bridge a gap.
BORDER_REACH = 3


def draw_crop(
    scene: Scene, diameters: tuple[float, float], side: int, rng: np.random.Generator
) -> Tensor:
    """(10, side, side): the inputs, the three true maps, and each map's weights.

    It shows a random object, scaled to a diameter in this range.
    """
    x, y, own = scene.anchors[rng.integers(len(scene.anchors))]
    diameter = float(np.exp(rng.uniform(*np.log(diameters))))
    filling = min(side / max(scene.ids.shape), diameters[1] / own)
    scale = min(max(diameter / own, filling), 3) * np.exp(rng.uniform(-0.12, 0.12, 2))
    spans = np.minimum(np.ceil(side / scale), scene.ids.shape).astype(int)
    corner = (y, x) - spans * rng.uniform(0.15, 0.85, 2)
    top, left = corner.clip(0, scene.ids.shape - spans).astype(int)
    window = np.s_[top : top + spans[0], left : left + spans[1]]
    size = (spans * scale).clip(1, side).astype(int)[::-1].tolist()
    image = resample(scene.image[window], size)
    ids, mask = (
        cv2.resize(each[window], size, interpolation=cv2.INTER_NEAREST_EXACT)
        for each in (scene.ids, scene.mask)
    )
    inputs = network_input(image, _roughen(mask == 1, own * scale.mean(), rng))
    inputs[:3] *= float(np.exp(rng.normal(0, 0.3)))
    crop = torch.cat([inputs, torch.from_numpy(_true_maps(ids, mask))])
    crop = crop.flip([axis for axis in (1, 2) if rng.random() < 0.5])
    crop = crop.mT if rng.random() < 0.5 else crop
    return F.pad(crop, (0, side - crop.shape[2], 0, side - crop.shape[1]))


def resample(values: NDArray[Any], size: Any) -> NDArray[Any]:
    """An image or a map at a (width, height)."""
    shrinks = size[0] < values.shape[1]
    return cv2.resize(values, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def enlarged(ids: NDArray[Any], inside: NDArray[np.bool_]) -> NDArray[Any]:
    """Objects from a coarser grid, with the outline of a finer mask."""
    if ids.shape != inside.shape:
        grown = cv2.dilate(ids.astype(np.float32), np.ones((3, 3))).astype(np.int32)
        filled = np.where(ids > 0, ids, grown)
        ids = cv2.resize(filled, inside.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return ids * inside


def _roughen(
    mask: NDArray[np.bool_], diameter: float, rng: np.random.Generator
) -> NDArray[np.float32]:
    """A mask as a model might find it: blurred, too wide or too narrow, and wrong in places."""
    height, width = mask.shape

    def resampled(values: NDArray[Any], cell: float) -> NDArray[Any]:
        coarse = resample(values, (int(width / cell) + 1, int(height / cell) + 1))
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    blur = min(diameter * rng.uniform(0.1, 0.55) ** 2, 10) + 0.5
    soft = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), blur)
    cell = max(diameter * rng.uniform(0.3, 1.2), 4)
    noise = resampled(rng.standard_normal(mask.shape, np.float32), cell) * cell
    logits = soft - rng.uniform(0.3, 0.55) + noise * rng.uniform(0, 0.22)
    return 1 / (1 + np.exp(-logits * rng.uniform(4, 14))).astype(np.float32)


def _distance_from(where: NDArray[np.bool_]) -> NDArray[Any]:
    return cv2.distanceTransform((~where).view(np.uint8), cv2.DIST_L2, 5).clip(max=1e4)


def _rims(ids: NDArray[Any]) -> NDArray[np.bool_]:
    cross, values = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)), ids.astype(np.float32)
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, cross) > 0


def depths(ids: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """How deep each pixel is in its object, from 0 to 1; and each id's greatest depth in pixels."""
    depth = (_distance_from(_rims(ids)) + 0.5) * (ids > 0)
    radii = np.ones(ids.max() + 1, np.float32)
    np.maximum.at(radii, ids.ravel(), depth.ravel())
    return depth / radii[ids], radii


def _true_maps(ids: NDArray[Any], mask: NDArray[Any]) -> NDArray[np.float32]:
    depth, radii = depths(ids)
    gap, places = ndimage.distance_transform_edt(ids == 0, return_indices=True)
    nearest = ids[tuple(places)]
    border = np.exp(-np.square(_distance_from(_rims(nearest)) / (radii / 5).clip(1.5, 4)[nearest]))
    known = mask != VOID
    split = known & ((ids > 0) | (mask == 0))
    near = split & (gap <= BORDER_REACH) & (nearest > 0)
    return np.array([mask == 1, depth, border, known, split, near], np.float32)
