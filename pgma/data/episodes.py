"""Seeded episodes: a query, a class, and examples of it."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, cycle, islice, pairwise

from pgma.data.labelled import LabelledSet, Sample

CLASS_FIRST = {"sampling_with_an_episode_count": "a class, then its images"}
"""Among a set's facts, this asks for HSNet's way of drawing COCO-20i's episodes."""


@dataclass(frozen=True)
class Episode:
    query: Sample
    name: str
    supports: tuple[Sample, ...]


def seeded(*parts: object) -> random.Random:
    """A generator that depends on these values alone, in every process and Python version."""
    return random.Random(" ".join(map(str, parts)))


def draw_episode(
    data: LabelledSet, query: Sample, name: str, shots: int, rng: random.Random
) -> Episode:
    """Up to `shots` other images of the class. More shots extend the draw for fewer."""
    holders = data.by_class[name]
    supports: dict[Sample, None] = {}
    available = len(holders) - (name in query.classes)
    while len(supports) < min(shots, available):
        if (sample := rng.choice(holders)) is not query:
            supports[sample] = None
    return Episode(query, name, tuple(supports))


def usable_classes(data: LabelledSet, shots: int = 1) -> list[str]:
    """The classes that have an image to query, and another to learn from if that is needed."""
    return [name for name in data.classes if len(data.by_class[name]) > min(shots, 1)]


def scoring_episodes(
    data: LabelledSet, shots: int, seed: int, count: int | None = None, absent: bool = False
) -> list[Episode]:
    """Each (query, class) pair once, or `count` of them for each fold, grouped by class.

    With `absent`, each query is swapped for an image that lacks the class.
    """
    folds: dict[int | None, list[str]] = {}
    for name in usable_classes(data, shots):
        folds.setdefault(data.folds.get(name), []).append(name)
    class_first = count and CLASS_FIRST.items() <= data.facts.items()
    episodes = []
    for fold, names in folds.items():
        pairs = [(sample, name) for name in names for sample in data.by_class[name]]
        sizes, rng = [len(data.by_class[name]) for name in names], seeded(seed, fold)
        draw = _draw_classes if class_first else _draw_pairs
        times = Counter(draw(sizes, count or len(pairs), rng))
        for place, repeat in sorted((each, n) for each in times for n in range(times[each])):
            query, name = pairs[place]
            rng = seeded(seed, name, query.image.name, repeat, *[query.page] * bool(query.page))
            if absent and (query := draw_lacking(data, name, rng)) is None:  # type: ignore[assignment]
                continue
            episodes.append(draw_episode(data, query, name, shots, rng))
    return episodes


def _draw_pairs(sizes: Sequence[int], count: int, rng: random.Random) -> list[int]:
    """Places among the pairs of classes of these sizes. None repeats until all have been drawn."""
    order = list(range(sum(sizes)))
    rng.shuffle(order)
    return list(islice(cycle(order), count))


def _draw_classes(sizes: Sequence[int], count: int, rng: random.Random) -> list[int]:
    """Places among the same pairs, with every class as likely as any other."""
    spans = [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
    return [rng.choice(rng.choice(spans)) for _ in range(count)]


def draw_lacking(
    data: LabelledSet, name: str, rng: random.Random, like: Sample | None = None
) -> Sample | None:
    """A labelled image without the class, if a few tries find one.

    With `like`, it is another image that shares some other class with that one.
    """
    among: Sequence[Sample] = data.samples
    if like is not None:
        if not (shared := sorted(like.classes & data.by_class.keys() - {name})):
            return None
        among = data.by_class[rng.choice(shared)]
    tries = (s for s in (rng.choice(among) for _ in range(50)) if s is not like)
    return next((s for s in tries if name not in s.classes and (s.classes or s.negative)), None)
