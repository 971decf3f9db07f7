"""Drawing episodes in groups: a few views of one class serve as each other's examples."""

import math
import random
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from library import Library
from views import PLAIN, Style, View

import pgma
from pgma.data.datasets import meaningless_name
from pgma.data.episodes import draw_lacking
from pgma.data.labelled import LabelledSet, Sample
from pgma.tasks import Inputs, Kind

PHOTOS = ("voc", "coco-train", "coco-val")
SIZES = {True: [3, 3, 4, 6], False: [3, 4, 4, 11]}
SHOTS = {True: {1: 12, 2: 2, 3: 2, 5: 3}, False: {1: 8, 2: 1, 3: 3, 5: 2, 10: 5}}
EPISODES_A_VIEW = 3
ABSENT, NEGATIVES, WRONG_NAMES, LOOK_ALIKES = 0.25, 0.08, 0.12, 4
_MASK, _BOX, _BARE = (frozenset([kind]) for kind in Kind)
UNNAMED, NAMED = Inputs(False, _MASK), Inputs(True, _MASK)
TASKS = {
    True: {
        NAMED: 34,
        UNNAMED: 34,
        Inputs(True): 16,
        Inputs(True, _BOX): 6,
        Inputs(False, _BOX): 3,
        Inputs(True, _BARE): 7,
    },
    False: {NAMED: 25, UNNAMED: 72, Inputs(False, _BOX): 3},
}


class Episode(NamedTuple):
    """`query` and `supports` are places among a round's views. `concept` is a (source, class)."""

    concept: int
    query: int
    supports: list[int]
    has: Inputs
    text: str


def _pick[Item](weights: Mapping[Item, float], rng: random.Random) -> Item:
    return rng.choices(list(weights), list(weights.values()))[0]


class Groups:
    """`shares` says how many episodes each concept, a class of a source, is to get."""

    def __init__(
        self,
        sources: Mapping[str, LabelledSet],
        shares: Mapping[tuple[str, str], float],
        library: Library,
        model: pgma.Model,
    ) -> None:
        self.sources, self.library, self.concepts = sources, library, list(shares)
        self._weights = {i: shares[x] / self._usual_size(*x) for i, x in enumerate(shares)}
        self._alike = {key: _look_alikes(sources[key], model) for key in PHOTOS if key in sources}

    def _usual_size(self, key: str, name: str) -> float:
        held = len(self.sources[key].by_class[name])
        return float(np.minimum(SIZES[key in PHOTOS], held).mean())

    def draw(self, count: int, seed: int, plain: bool = False) -> tuple[list[View], list[Episode]]:
        """About `count` views, and the episodes among them.

        `plain` ones are as users pose them: not augmented, and with no hard negatives sought.
        """
        rng, numbers = random.Random(seed), np.random.default_rng(seed)
        views: list[View] = []
        episodes: list[Episode] = []
        while len(views) < count:
            concept = _pick(self._weights, rng)
            key, name = self.concepts[concept]
            data, photo = self.sources[key], key in PHOTOS
            style = Style.draw(numbers, photo=photo or key in ("backgrounds", "parts"))
            style = PLAIN if plain else style
            every = data.by_class[name]
            holders = rng.sample(every, min(rng.choice(SIZES[photo]), len(every)))
            tries = math.floor(len(holders) * ABSENT / (1 - ABSENT) + rng.random())
            found = (
                draw_lacking(data, name, rng) if plain else self._lacking(key, name, holders, rng)
                for _ in range(tries)
            )
            lacking = list(filter(None, found))
            first = len(views)
            for sample in holders + lacking:
                views.append(style.view(*self.library.rows(sample, name), self.library, numbers))
            shown, every_view = range(first, first + len(holders)), range(first, len(views))
            # A group has names or none, so that CLIP need not see every view.
            tasks = TASKS[photo and style.natural]
            named = _pick(tasks, rng).text
            for query in list(every_view) * EPISODES_A_VIEW:
                has = _pick({each: x for each, x in tasks.items() if each.text == named}, rng)
                others = [each for each in shown if each != query]
                possible = {k: x for k, x in SHOTS[photo].items() if k <= len(others)}
                shots = _pick(possible, rng) if has.kinds == _MASK else len(has.kinds)
                supports = rng.sample(others, shots)
                spare = [each for each in every_view[len(shown) :] if each != query]
                if spare and shots > 1 and rng.random() < 2 * NEGATIVES:
                    supports[-1] = rng.choice(spare)
                episodes.append(Episode(concept, query, supports, has, _text(data, name, has, rng)))
        return views, episodes

    def _lacking(
        self, key: str, name: str, holders: list[Sample], rng: random.Random
    ) -> Sample | None:
        """An image without the class: mostly with a look-alike, or with what is often beside it."""
        data, luck = self.sources[key], rng.random()
        if key in self._alike and luck < 0.4:
            sample = rng.choice(data.by_class[rng.choice(self._alike[key][name])])
            return None if name in sample.classes else sample
        near = luck < 0.75 and draw_lacking(data, name, rng, rng.choice(holders))
        return near or draw_lacking(data, name, rng)


def _text(data: LabelledSet, name: str, has: Inputs, rng: random.Random) -> str:
    """The class's words; or, beside a mask, at times another class's or meaningless ones."""
    text = data.text(name)
    if text and (has != NAMED or rng.random() >= WRONG_NAMES):
        return text
    return (rng.random() < 0.3 and data.text(rng.choice(data.classes))) or meaningless_name(rng)


def _look_alikes(data: LabelledSet, model: pgma.Model) -> dict[str, list[str]]:
    """For each class, those whose names CLIP finds closest."""
    names = [name for name in data.classes if data.by_class[name]]
    with model.autocast():
        vectors = model.backbones.embed([data.text(name) or name for name in names])
    nearest = (vectors @ vectors.T).argsort(dim=1, descending=True)[:, 1 : LOOK_ALIKES + 1]
    return {
        name: [names[i] for i in own] for name, own in zip(names, nearest.tolist(), strict=True)
    }
