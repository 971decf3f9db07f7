"""Labelled sets as torch datasets of episodes.

An episode is a dict: `query` and `target`; `support` and `masks`, one for each example; `text`;
and its class's `name`. A mask is 1 on the class, 255 where it is void, and 0 elsewhere.
"""

import os
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Any

from mmengine.registry import DATASETS
from torch.utils.data import Dataset

from pgma.data import benchmarks, splits
from pgma.data.augment import Augmentation
from pgma.data.episodes import (
    Episode,
    draw_episode,
    draw_lacking,
    scoring_episodes,
    seeded,
    usable_classes,
)
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.sources import as_labelled
from pgma.errors import PgmaError, unknown_name
from pgma.registry import split_spec

type Source = LabelledSet | str | os.PathLike[str] | Mapping[str, Any]
"""Labels, their path, or a benchmark as `dict(type="pascal5i", root=..., split=..., fold=...)`."""

_BENCHMARKS = ("pascal5i", "coco20i", "fss1000", "coco_to_pascal")
_STEMS = "class label object defect item type region roi Klasse classe objeto category thing part"
_ENDINGS = ["", " {}", " {}", "{}", " {:03d}", " a", " b", " x{}"]


def meaningless_name(rng: random.Random) -> str:
    """A name such as people give a class when they do not describe it."""
    return rng.choice(_STEMS.split()) + rng.choice(_ENDINGS).format(rng.randint(1, 4))


def read_sets(data: Source | Sequence[Source]) -> list[LabelledSet]:
    """One set for each source, without the images that have only boxes."""

    def read(source: Any) -> LabelledSet:
        if isinstance(source, Mapping):
            name, options = split_spec(source)
            if name not in _BENCHMARKS:
                raise unknown_name("benchmark", name, _BENCHMARKS)
            source = getattr(benchmarks, name)(**options)
        return as_labelled(source, "train")

    return [read(each) for each in (data if isinstance(data, list | tuple) else [data])]


@dataclass(frozen=True)
class Drawn:
    """An episode whose pixels are not read yet. `misnamed` says that `text` is not its class's."""

    episode: Episode
    text: str | None
    misnamed: bool = False
    augment: Augmentation | None = None

    def load(self) -> dict[str, Any]:
        """The episode with its pixels. Augmenting is left to training, which does whole batches."""
        episode = self.episode

        def read(sample: Sample) -> tuple[Any, Any]:
            picture = sample.picture()
            return picture, sample.mask_on(picture, episode.name)

        (query, target), *shown = map(read, (episode.query, *episode.supports))
        return {
            "query": query,
            "target": target,
            "support": [picture for picture, _ in shown],
            "masks": [mask for _, mask in shown],
            "text": self.text,
            "name": episode.name,
            "misnamed": self.misnamed,
            "augment": self.augment and asdict(self.augment),
        }


@DATASETS.register_module()
class TrainingEpisodes(Dataset[Any]):
    """Random episodes. Each depends on the seed and its index alone, so a run can resume.

    The options are `pgma.train`'s settings of the same names. With a `pool`, there are at most
    that many episodes, and an item is just the index of one in `self.pool`. With `lazy`, an item
    is a `Drawn`, for `collate_episodes` to read, which need not decode an image each time.
    """

    def __init__(
        self,
        data: Source | Sequence[Source],
        *,
        length: int = 2**21,
        shots: int | Sequence[int] = 1,
        unseen: Collection[str] = (),
        hold_out: float = 0.0,
        mix: Sequence[float] | None = None,
        absent: float = 0.0,
        wrong_names: float = 0.0,
        negatives: float = 0.0,
        near_misses: float = 0.0,
        augment: bool | Mapping[str, float] = True,
        pool: int | None = None,
        seed: int = 0,
        lazy: bool = False,
    ) -> None:
        self.sets, _ = splits.hold_out(read_sets(data), hold_out, seed, unseen)
        self.length, self.seed, self.lazy = length, seed, lazy
        self.augment = Augmentation.of(augment)
        self.shots = [shots] if isinstance(shots, int) else list(shots)
        self.wrong_names, self.negatives, self.near_misses = wrong_names, negatives, near_misses
        # With no absence to learn from, presence would only learn to say yes.
        lacking = any(
            not x.classes >= set(each.classes) for each in self.sets for x in each.samples
        )
        self.absent = absent * lacking
        self._names = [usable_classes(each) for each in self.sets]
        self._allowed = [set(usable_classes(each.without(unseen))) for each in self.sets]
        # Rare classes come up more often than their share, but not as often as common ones.
        self._weights = [
            list(accumulate(len(each.by_class[name]) ** 0.5 for name in names))
            for each, names in zip(self.sets, self._names, strict=True)
        ]
        mix = mix or [len(each.samples) for each in self.sets]
        if len(mix) != len(self.sets):
            raise PgmaError(f"The setting mix has {len(mix)} weights: give one for each data set.")
        self._mix = [weight * bool(names) for weight, names in zip(mix, self._names, strict=True)]
        if not any(self._mix):
            raise PgmaError("No class is in two training images: label at least two of one class.")
        drawn_from = (names for names, weight in zip(self._allowed, mix, strict=True) if weight)
        self.classes = sorted(set().union(*drawn_from))
        if not self.classes:
            raise PgmaError("Every class is held out or unseen: leave at least one to train on.")
        self.pool = self._draw_pool(pool) if pool else []
        self.metainfo = {"classes": self.classes}

    def __len__(self) -> int:
        return len(self.pool) or self.length

    def __getitem__(self, index: int) -> dict[str, Any] | Drawn | int:
        if not 0 <= index < len(self):
            raise IndexError(index)
        if self.pool:
            return index
        rng, drawn = seeded(self.seed, "episode", index), None
        while drawn is None:
            drawn = self._draw(rng.choices(range(len(self.sets)), self._mix)[0], rng)
        drawn = replace(drawn, augment=self.augment)
        return drawn if self.lazy else drawn.load()

    def _draw_pool(self, size: int) -> list[Drawn]:
        # Each episode has a stream of its own, so that another mix, size or fold keeps most.
        tries = (
            self._draw(source, seeded(self.seed, "pool", source, index))
            for source, weight in enumerate(self._mix)
            for index in range(round(size * weight / sum(self._mix)))
        )
        if not (pool := list(filter(None, tries))):
            raise PgmaError("The pool holds no episode to train on: make it larger.")
        # In this order, the episodes of one query follow each other and share its work.
        return sorted(pool, key=lambda each: (each.episode.query.image, each.episode.query.page))

    def _draw(self, source: int, rng: random.Random) -> Drawn | None:
        """An episode of one set, or None if the draw falls on an unseen class."""
        data, names, shots = self.sets[source], self._names[source], rng.choice(self.shots)
        name = rng.choices(names, cum_weights=self._weights[source])[0]
        if name not in self._allowed[source]:
            return None
        query = rng.choice(data.by_class[name])
        if rng.random() < self.absent:
            query = self._draw_lacking(data, name, query, rng) or query
        episode = draw_episode(data, query, name, shots, rng)
        if self.negatives and rng.random() < self.negatives:
            negative = self._draw_lacking(data, name, query, rng)
            if negative is not None and negative is not query:
                episode = replace(episode, supports=(*episode.supports, negative))
        text = data.text(name)
        if text is None or rng.random() >= self.wrong_names:
            return Drawn(episode, text)
        other = data.text(rng.choice(names))
        junk = meaningless_name(rng)
        return Drawn(
            episode, other if other and other != text and rng.random() < 0.3 else junk, True
        )

    def _draw_lacking(
        self, data: LabelledSet, name: str, like: Sample, rng: random.Random
    ) -> Sample | None:
        near = self.near_misses and rng.random() < self.near_misses
        return (near and draw_lacking(data, name, rng, like)) or draw_lacking(data, name, rng)


@DATASETS.register_module()
class ValidationEpisodes(Dataset[dict[str, Any]]):
    """Each (query, class) pair once, up to `episodes` in all, shared evenly between the sets.

    With `hold_out`, it has just the images that `TrainingEpisodes` leaves out for that share.
    """

    def __init__(
        self,
        data: Source | Sequence[Source],
        *,
        episodes: int = 100,
        shots: int = 1,
        hold_out: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.sets = read_sets(data)
        if hold_out:
            _, self.sets = splits.hold_out(self.sets, hold_out, seed, ())
        self.drawn = []
        for each in self.sets:
            pairs = sum(len(each.by_class[name]) for name in usable_classes(each))
            count = max(min(pairs, episodes // len(self.sets)), 1)
            chosen = scoring_episodes(replace(each, folds={}), shots, 0, count)
            self.drawn += [Drawn(episode, each.text(episode.name)) for episode in chosen]
        if not self.drawn:
            raise PgmaError("No class is in two validation images: give or hold out more of them.")
        self.metainfo = {"classes": sorted({each.episode.name for each in self.drawn})}

    def __len__(self) -> int:
        return len(self.drawn)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.drawn[index].load()
