"""Generated pictures of discs that touch, with an id for each."""

import numpy as np
from tiny import RED

import pgma
from pgma.engine.object_evaluation import Matches, class_scores


def discs(seed, rows=2, columns=4, radius=11):
    """Rows of shaded red discs, each of which presses against the next."""
    rng = np.random.default_rng(seed)
    step, pitch = 2 * radius - 2, 3 * radius
    y, x = np.mgrid[: rows * pitch + radius, : columns * step + 2 * radius]
    row = ((y - radius // 2) // pitch).clip(0, rows - 1)
    column = ((x - radius) // step).clip(0, columns - 1)
    middles = (row + 0.5) * pitch + radius // 2 + rng.integers(-2, 3, (rows, columns))[row, column]
    out = np.hypot(y - middles, x - (column + 0.5) * step - radius + 0.5) / radius
    ids = ((row * columns + column + 1) * (out < 1)).astype(np.uint16)
    pixels = rng.normal(128, 4, (*ids.shape, 3))
    pixels[ids > 0] = np.outer(1 - 0.3 * out[ids > 0] ** 4, RED)
    return pixels.astype(np.uint8), ids


def prompt(finder, name="disc", objects="watershed"):
    """Its example has a plain mask, so nothing is learnt."""
    pixels, ids = discs(0)
    target = pgma.Target(name, pgma.Example(pixels, ids > 0))
    return finder.prompt(target, objects=objects, zoom=1, fit=False)


def f1(found, truth):
    mask = (truth > 0).view(np.uint8)
    return class_scores([Matches.of(found, np.ones(found.max()), truth, mask, 0)])["f1"]
