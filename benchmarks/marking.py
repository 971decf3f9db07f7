"""The click or the strokes that a hasty user would give in place of an example's whole mask.

As a script, it scores one click against the whole mask on PASCAL-5i, with no name.
"""

import argparse
import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import skeletonize

import pgma
from pgma.data import pascal5i
from pgma.data.episodes import Episode, scoring_episodes
from pgma.engine.report import Outcome, Report

COVER = 0.02
# As shares of an image's side.
STROKE_WIDTH, STROKE_REACH = 0.01, 0.06


def clicked(example: pgma.Example) -> pgma.Example:
    """One click, at the point of the mask that is furthest from its outline."""
    depth = ndimage.distance_transform_edt(np.pad(np.asarray(example.mask), 1))[1:-1, 1:-1]
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return pgma.Example(example.picture, points=[(int(x), int(y))])


def scribbled(example: pgma.Example, seed: int = 0) -> pgma.Example:
    """Strokes over 2% of the pixels: half on the target, if its skeleton has room for that."""
    mask, known, rng = np.asarray(example.mask), example.known, np.random.default_rng(seed)
    on = _strokes(mask, COVER / 2 * mask.size, rng)
    off = _strokes(~mask if known is None else known & ~mask, COVER * mask.size - on.sum(), rng)
    return pgma.Example(example.picture, on, background=off)


def _strokes(region: NDArray[np.bool_], area: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Random stretches of a region's skeleton, thickened within it, of at most this area."""
    side, skeleton = math.sqrt(region.size), skeletonize(region)
    strokes = np.zeros_like(region)
    if not skeleton.any():
        return strokes
    near = ndimage.distance_transform_edt(~skeleton) <= STROKE_WIDTH * side / 2
    left = np.argwhere(region & near)
    while len(left) and (room := int(area - strokes.sum())):
        distances = np.linalg.norm(left - rng.choice(left), axis=1)
        stretch = distances.argsort()[
            : min(room, np.count_nonzero(distances <= STROKE_REACH * side))
        ]
        strokes[*left[stretch].T] = True
        left = np.delete(left, stretch, axis=0)
    return strokes


def score(
    model: pgma.Model, episodes: Iterable[Episode], mark: Callable[[pgma.Example], pgma.Example]
) -> list[Outcome]:
    outcomes, cache = [], pgma.FeatureCache(gigabytes=1)
    for each in episodes:
        examples = [mark(pgma.Example.of_sample(x, each.name)) for x in each.supports]
        target = pgma.Target(examples=examples)
        result = model.prompt(target, assume_present=True, fit=False, cache=cache)(each.query.image)
        truth = each.query.mask_on(result.picture, each.name)
        outcomes.append(Outcome.measure(each.name, str(each.query.image), (), result.mask(), truth))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model", default="base")
    given = parser.parse_args()
    model, episodes = (
        pgma.load(given.model),
        scoring_episodes(pascal5i(given.voc, given.split), 1, 0),
    )
    for title, mark in (("The whole mask", lambda example: example), ("One click", clicked)):
        print(f"{title}: {Report(score(model, episodes, mark), {}, {}).miou:.1f} mIoU")


if __name__ == "__main__":
    main()
