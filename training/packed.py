"""Generated scenes of things that touch: cells, grains, rods and tiles, under many lightings."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from pgma.objects.base import Scene

SIDE = 224


def _noise(rng: Generator, cell: float) -> NDArray:
    cells = int(SIDE / cell) + 2
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def _outline(rng: Generator, kind: str, stretch: float, wobble: float) -> NDArray:
    """The complex points of a shape with about the area of the unit disc."""
    corners = {"grain": rng.integers(4, 9), "tile": 4}.get(kind, 40)
    angles = (
        np.arange(corners) + 0.5 + (kind == "grain") * rng.uniform(-0.3, 0.3, corners)
    ) / corners
    points = np.exp(2j * np.pi * angles) * (1.15 if corners < 40 else 1)
    if kind == "rod":
        points = (points + np.sign(points.real) * (stretch - 1)) / np.sqrt(stretch)
        return points + 1j * rng.normal(0, wobble) * points.real**2 / stretch
    for waves in range(2, 7) if kind == "blob" else ():
        points *= 1 + rng.normal(0, wobble / waves) * np.cos(
            2 * np.pi * (waves * angles + rng.random())
        )
    return points.real * np.sqrt(stretch) + 1j * points.imag / np.sqrt(stretch)


def _places(rng: Generator, radius: float, most: int, spacing: float) -> tuple[NDArray, NDArray]:
    """The complex centres and the radii of things that are scattered, or lie against others."""
    spread, clinging = rng.choice([0.05, 0.15, 0.25, 0.45]), rng.choice([0, 0.4, 0.7, 0.95])
    centres, radii = np.array([SIDE / 2 * (1 + 1j)]), np.array([radius])
    for _ in range(5 * most):
        own, other = max(radius * np.exp(rng.normal(0, spread)), 2), rng.integers(len(radii))
        place = complex(*rng.uniform(0, SIDE, 2))
        if rng.random() < clinging:
            reach = (own + radii[other]) * (spacing + rng.uniform(0.01, 0.15))
            place = centres[other] + reach * np.exp(2j * np.pi * rng.random())
        inside = -own < min(place.real, place.imag) and max(place.real, place.imag) < SIDE + own
        if inside and len(radii) < most and (abs(centres - place) >= spacing * (radii + own)).all():
            centres, radii = np.append(centres, place), np.append(radii, own)
    return centres, radii


def _shapes(rng: Generator, radius: float, fill: float) -> NDArray:
    """Ids of shapes that hide each other, or that flatten where they meet."""
    kind = rng.choice(["ellipse", "blob", "grain", "rod", "tile"], p=[0.33, 0.35, 0.12, 0.12, 0.08])
    longest = rng.uniform(2, 6) if kind == "rod" else rng.choice([1.05, 1.4, 1.8, 2.5])
    wobble, squeezed = rng.uniform(0.05, 0.4), rng.random() < 0.55
    most = int(np.clip(fill * SIDE**2 / (np.pi * radius**2), 2, 350))
    ids, claims = np.zeros((SIDE, SIDE), np.int32), np.zeros((SIDE, SIDE), np.float32)
    places = zip(*_places(rng, radius, most, rng.uniform(0.7, 1.1)), strict=True)
    for number, (centre, own) in enumerate(places, start=1):
        outline = _outline(rng, kind, longest ** rng.uniform(0.4, 1), wobble)
        points = outline * own * np.exp(2j * np.pi * rng.random()) + centre
        points = np.stack([points.real, points.imag], axis=1)
        low, high = (x.clip(0, SIDE).astype(int) for x in (points.min(0) - 2, points.max(0) + 3))
        window = np.s_[low[1] : high[1], low[0] : high[0]]
        if not ids[window].size:
            continue
        drawn = np.zeros(ids[window].shape, np.uint8)
        cv2.fillPoly(drawn, [((points - low) * 8).astype(np.int32)], 1, shift=3)
        claim = cv2.distanceTransform(drawn, cv2.DIST_L2, 3) if squeezed else drawn * float(number)
        ids[window][claim > claims[window]] = number
        claims[window] = np.maximum(claims[window], claim)
    return ids


def _mosaic(rng: Generator, radius: float) -> NDArray:
    """Ids of cells with no gap between them: a tissue, or a grid of panels."""
    warp = rng.uniform(0, 0.25) * radius
    y, x = np.mgrid[:SIDE, :SIDE]
    turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random() * (rng.random() < 0.7))
    if rng.random() < 0.3:
        u, v = (
            each // (1.8 * radius * rng.uniform(0.6, 1.6)) for each in (turned.real, turned.imag)
        )
        ids = np.unique(u * 1000 + v, return_inverse=True)[1] + 1
    else:
        centres, _ = _places(rng, radius * 0.8, int(SIDE**2 / radius**2 / 3) + 2, 0.9)
        pixels = np.stack([x + warp * _noise(rng, radius), y + warp * _noise(rng, radius)], axis=2)
        gaps, ids = cKDTree(np.stack([centres.real, centres.imag], axis=1)).query(pixels)
        ids = (ids + 1) * (gaps < radius * rng.uniform(1.1, 2.5))
    patch = _noise(rng, SIDE / 2) > rng.uniform(-2, 0.3)
    kept = np.bincount(ids.ravel(), patch.ravel()) > np.bincount(ids.ravel()) / 2
    return (ids * kept[ids]).astype(np.int32)


def _texture(rng: Generator, photos: Sequence[NDArray]) -> NDArray:
    if rng.random() < 0.6:
        return sum(_noise(rng, x) for x in np.exp(rng.uniform(0.3, 2.8, 2)))[..., None] * 0.7
    photo = photos[rng.integers(len(photos))]
    top, left = (rng.integers(side - SIDE + 1) for side in photo.shape[:2])
    patch = photo[top : top + SIDE, left : left + SIDE].astype(np.float32)
    return (patch - patch.mean()) / (patch.std() + 10)


def _paint(rng: Generator, ids: NDArray, photos: Sequence[NDArray], glowing: bool) -> NDArray:
    """Each object in one style: its own brightness, shading, a rim, a core and a texture."""

    def sometimes(chance: float, low: float, high: float) -> float:
        return rng.uniform(low, high) * (rng.random() < chance)

    count = ids.max() + 1
    rim = cv2.morphologyEx(ids.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0
    distance = cv2.distanceTransform((~rim).view(np.uint8), cv2.DIST_L2, 5).clip(max=SIDE)
    radii = np.ones(count, np.float32)
    np.maximum.at(radii, ids.ravel(), distance.ravel())
    depth = distance / radii[ids]
    dome = np.sqrt(1 - (1 - depth) ** 2)
    light = np.exp(rng.normal(0, rng.uniform(0, 0.4), count))[ids]
    light *= 1 - sometimes(0.7, 0 if glowing else -0.6, 0.7) * (1 - dome)
    slope = np.gradient(cv2.GaussianBlur(dome * radii[ids], (0, 0), 1))[rng.integers(2)]
    light += sometimes(0.05 if glowing else 0.35, -0.4, 0.4) * slope.clip(-1.5, 1.5)
    edge = np.exp(-np.square(distance / rng.uniform(0.7, 3))) * (1 + 0.4 * _noise(rng, 12))
    light *= 1 + sometimes(0.25 if glowing else 0.65, -0.8, 0.8) * edge
    light *= 1 + sometimes(0.2, -0.7, 0.7) * (depth + 0.1 * _noise(rng, 8) > rng.uniform(0.4, 0.8))
    light *= 1 + sometimes(0.3, -0.6, 0.9) * (_noise(rng, rng.uniform(2, 7)) > 1.3)
    # Each object shows its own part of the texture.
    y, x = (np.mgrid[:SIDE, :SIDE] + rng.integers(SIDE, size=(2, count))[:, ids]) % SIDE
    grain = 1 + sometimes(0.85, 0.02, 0.3) * _texture(rng, photos)[y, x]
    colours = rng.uniform(0.15, 0.8) + rng.normal(0, 0.12, 3)
    colours = colours + rng.normal(0, sometimes(0.3, 0, 0.15), (count, 3))
    return abs(colours)[ids] * light[..., None] * grain


def packed_scene(seed: int, photos: Sequence[NDArray]) -> Scene:
    """`photos` give textures. None may be smaller than the scene."""
    rng = np.random.default_rng(seed)
    radius, glowing = np.exp(rng.uniform(np.log(4), np.log(40))), rng.random() < 0.3
    fill = rng.choice([0.08, 0.2, 0.4, 0.7, 1.3])
    tiled = rng.random() < 0.17 and radius > 6
    ids = _mosaic(rng, radius) if tiled else _shapes(rng, radius, fill)
    # What is left of a hidden object is no object to count.
    slivers = (np.bincount(ids.ravel()) < 0.15 * radius**2)[ids] & (ids > 0)
    ground = rng.uniform(0, 0.12) if glowing else rng.uniform(0, 1) + rng.normal(0, 0.08, 3)
    texture = _texture(rng, photos) * rng.uniform(0, 0.15 if glowing else 0.4) ** 2
    image = ground + texture + np.zeros(3)
    if rng.random() < 0.35:
        others = _shapes(rng, radius * np.exp(rng.normal(0, 0.6)).clip(0.5, 2), 0.15)
        image = np.where(others[..., None] > 0, _paint(rng, others, photos, False), image)
    halo = cv2.GaussianBlur((ids > 0).astype(np.float32), (0, 0), rng.uniform(1, 6))[..., None]
    image = image + halo * (rng.uniform(0, 0.15) if glowing else rng.normal(0, 0.12))
    image = np.where(
        ids[..., None] > 0, _paint(rng, ids, photos, glowing) + glowing * ground, image
    )
    image *= np.exp(rng.uniform(0, 0.3) * _noise(rng, 150))[..., None]
    blur = 0.4 + rng.random() ** 2 * min(radius / 4, 2.5)
    image = cv2.GaussianBlur(image.astype(np.float32), (0, 0), blur)
    image += _noise(rng, rng.uniform(1, 2))[..., None] * rng.uniform(0.03, 0.25) ** 2
    image /= max(np.quantile(image[::4, ::4], rng.uniform(0.9, 1) ** 0.3), 1)
    if rng.random() < 0.55:
        image = image.mean(axis=2, keepdims=True).repeat(3, axis=2)
    image = 1 - image if rng.random() < 0.25 else image
    pixels = (image.clip(0, 1) * 255).astype(np.uint8)
    return Scene(pixels, (ids > 0).view(np.uint8), np.where(slivers, 0, ids))
