"""Generated classes: lines, leaves, blobs, specks and cells painted on training photos.

Labelled photos hold objects. These teach the decoder targets that are thin, scattered, or told
apart by colour and texture alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

SIDE = 448
OVERSAMPLE = 2
VIEWS = 4
KINDS = (
    "line",
    "line",
    "branch",
    "leaves",
    "leaves",
    "blob",
    "blob",
    "specks",
    "ring",
    "mesh",
    "cells",
)
Pixels = NDArray[np.float32]


@dataclass
class Surface:
    """A texture: part of a photo, with its contrast, colour and grain changed."""

    photo: Image.Image
    extent: float
    contrast: float
    colour: Pixels
    grain: float
    coarseness: int

    @classmethod
    def draw(cls, photos: Sequence[Path], rng: np.random.Generator) -> Surface:
        photo = Image.open(photos[rng.integers(len(photos))]).convert("RGB")
        if rng.random() < 0.4:
            photo = photo.convert("L").convert("RGB")
        colour = rng.uniform(40, 210) + rng.normal(0, rng.choice([3, 15, 45]), 3)
        contrast, grain = rng.choice([0.1, 0.25, 0.6, 1.0]), rng.uniform(1, 22)
        return cls(photo, rng.uniform(0.15, 0.9), contrast, colour, grain, rng.integers(1, 7))

    def render(self, rng: np.random.Generator) -> Pixels:
        side = self.extent * min(self.photo.size)
        x, y = (rng.uniform(0, length - side) for length in self.photo.size)
        crop = np.asarray(self.photo.resize((SIDE, SIDE), box=(x, y, x + side, y + side)))
        cells = SIDE // self.coarseness
        noise = Image.fromarray(rng.normal(0, self.grain, (cells, cells)).astype(np.float32))
        grain = np.asarray(noise.resize((SIDE, SIDE)))[..., None]
        varied = self.colour + rng.normal(0, 6) + rng.normal(0, 3, 3)
        return (crop - crop.mean(axis=(0, 1))) * self.contrast + varied + grain


def _walk(start: Pixels, steps: int, wobble: float, rng: np.random.Generator) -> Pixels:
    heading = rng.uniform(0, 7) + rng.normal(0, 0.08, steps).cumsum() + rng.normal(0, wobble, steps)
    return start + np.stack([np.cos(heading), np.sin(heading)], axis=1).cumsum(axis=0) * 7


def outline(
    centre: Pixels, radii: Pixels, turn: float, rough: float, rng: np.random.Generator
) -> Pixels:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    swell = 1 + sum(
        rng.normal(0, rough / k) * np.sin(k * angles + rng.uniform(0, 7)) for k in range(2, 9)
    )
    points = (
        (radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)) * swell * np.exp(1j * turn)
    )
    return centre + np.stack([points.real, points.imag], axis=1)


@dataclass
class Paint:
    """One class: a kind of shape, filled with a surface or shading what lies beneath."""

    kind: str
    scale: float
    rough: float
    slim: float
    surface: Surface | None
    shade: float
    blur: float

    @classmethod
    def draw(cls, photos: Sequence[Path], rng: np.random.Generator) -> Paint:
        kind = str(rng.choice(KINDS))
        shaded = rng.random() < (0.6 if kind in ("line", "branch", "mesh") else 0.25)
        surface = None if shaded else Surface.draw(photos, rng)
        shade = rng.uniform(0.35, 0.8) ** rng.choice([1, 1, -0.7])
        blur = rng.uniform(0.3, 7 if kind == "blob" and shaded else 1.4)
        return cls(
            kind,
            rng.uniform(0.5, 1.8),
            rng.uniform(0, 0.5),
            rng.uniform(0.1, 0.6),
            surface,
            shade,
            blur,
        )

    def stencil(self, rng: np.random.Generator) -> Image.Image:
        if self.kind in ("mesh", "cells"):
            return self._tessellation(rng)
        canvas = Image.new("L", (SIDE * OVERSAMPLE,) * 2)
        pen = ImageDraw.Draw(canvas)

        def stroke(points: Pixels, width: float) -> None:
            for index in range(0, len(points) - 1, 3):
                piece = (points[index : index + 4] * OVERSAMPLE).ravel().tolist()
                pen.line(
                    piece, 255, max(round(width * OVERSAMPLE * rng.uniform(0.7, 1.3)), 2), "curve"
                )

        def fill(points: Pixels) -> None:
            pen.polygon((points * OVERSAMPLE).ravel().tolist(), 255)

        for _ in range(rng.integers(6, 30) if self.kind == "specks" else rng.integers(1, 4)):
            centre, size = rng.uniform(30, SIDE - 30, 2), self.scale * rng.uniform(0.7, 1.4)
            turn = rng.uniform(0, 7)
            if self.kind in ("line", "branch"):
                path = _walk(centre, rng.integers(30, 80), 1.6 * self.rough, rng)
                path += centre - path[len(path) // 2]
                stroke(path, 4.5 * size)
                for _ in range(rng.integers(2, 6) if self.kind == "branch" else 0):
                    stroke(
                        _walk(rng.choice(path), rng.integers(6, 25), 1.6 * self.rough, rng),
                        3 * size,
                    )
            elif self.kind == "leaves":
                for angle in rng.uniform(0, 7, rng.integers(3, 10)):
                    length = 26 * size * rng.uniform(0.6, 1.3)
                    tip = centre + 1.3 * length * np.array([np.cos(angle), np.sin(angle)])
                    stroke(np.stack([centre, tip]), 2.5 * size)
                    fill(
                        outline(
                            tip, length * np.array([1, self.slim]), angle, 1.5 * self.rough, rng
                        )
                    )
            else:
                radii = (7 if self.kind == "specks" else 50) * size * np.array([1, self.slim + 0.4])
                points = outline(centre, radii, turn, self.rough, rng)
                if self.kind == "ring":
                    stroke(np.concatenate([points, points[:1]]), 5 * size)
                else:
                    fill(points)
        return canvas.reduce(OVERSAMPLE)

    def _tessellation(self, rng: np.random.Generator) -> Image.Image:
        """The walls of bent Voronoi cells, or some of the cells, rounded."""
        spacing = 38 * self.scale**1.5 * rng.uniform(0.8, 1.25)
        seeds = (rng.random((SIDE, SIDE)) > spacing**-2).astype(np.uint8)
        _, cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)
        bend = cv2.resize(rng.normal(0, 20 * self.rough, (14, 14, 2)), (SIDE, SIDE))
        places = (np.stack(np.meshgrid(*[np.arange(SIDE)] * 2), axis=-1) + bend).astype(np.float32)
        cells = cv2.remap(cells.astype(np.float32), places, None, cv2.INTER_NEAREST, None, 2)
        within = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((2, 2))) == 0
        depth = cv2.distanceTransform(within.astype(np.uint8), cv2.DIST_L2, 5)
        depth = cv2.GaussianBlur(depth, (0, 0), 1 if self.kind == "mesh" else spacing / 10)
        wall = 1 + self.slim * spacing / 9
        chosen = (rng.random(int(cells.max()) + 1) < rng.uniform(0.2, 1))[cells.astype(int)]
        inside = depth < wall if self.kind == "mesh" else (depth > wall + spacing / 14) & chosen
        return Image.fromarray(inside.astype(np.uint8) * 255)


def paint_family(photos: Sequence[Path], seed: int) -> list[tuple[Image.Image, NDArray[np.uint8]]]:
    """A few images of one made-up domain, with label maps. The last lacks one of two classes."""
    rng = np.random.default_rng(seed)
    ground = Surface.draw(photos, rng)
    paints = [Paint.draw(photos, rng), Paint.draw(photos, rng)]
    if paints[0].surface and rng.random() < 0.3:
        # Look-alikes that differ in shape alone.
        paints[1].surface = paints[0].surface
        paints[1].kind = str(rng.choice([kind for kind in KINDS if kind != paints[0].kind]))
    # A tessellation fills the image, so it goes under the other class.
    under = [paint.kind in ("mesh", "cells") for paint in paints]
    views = []
    for view in range(VIEWS + 1):
        pixels, labels = ground.render(rng), np.zeros((SIDE, SIDE), np.uint8)
        for index in sorted(rng.permutation(2)[: 1 + (view < VIEWS)], key=lambda i: not under[i]):
            paint = paints[index]
            stencil = paint.stencil(rng)
            cover = (
                np.asarray(stencil.filter(ImageFilter.GaussianBlur(paint.blur)))[..., None] / 255
            )
            fill = paint.surface.render(rng) if paint.surface else pixels * paint.shade
            pixels = pixels + cover * (fill - pixels)
            labels[np.asarray(stencil) >= 128] = index + 1
        views.append((Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), labels))
    return views
