"""Drawing training episodes. Each depends on the seed and its place in the run, and no more."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pgma.data.episodes import Episode, draw_episode, draw_lacking, usable_classes
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.masks import VOID
from pgma.data.pictures import Picture
from pgma.data.regions import shrink
from pgma.engine.augment import scale_rotate_flip
from pgma.engine.settings import Settings
from pgma.errors import PgmaError
from pgma.models.graph import Evidence, Kind
from pgma.models.model import Model, Prompt, Shot
from pgma.models.plan import Plan
from pgma.tasks import FSS, Pair, Task

_STEMS = "class label object defect item type region roi Klasse classe objeto category thing part"
_ENDINGS = ["", " {}", " {}", "{}", " {:03d}", " a", " b", " x{}"]


@dataclass(frozen=True)
class Use:
    """Which of a model's pairs an episode feeds, and with what."""

    evidence: Evidence
    pairs: tuple[Pair, ...] | None = None

    def plan(self, model: Model) -> Plan | None:
        return model.find_plan(self.evidence, self.pairs)


@dataclass(frozen=True)
class Lesson:
    """An episode to train on. `misnamed` says that `text` does not describe its class."""

    episode: Episode
    text: str | None
    misnamed: bool


@dataclass(frozen=True)
class Loaded:
    """A lesson's pixels. `truth` is (2, H, W): the target's cover, and what is not void."""

    prompt: Prompt
    query: Picture
    truth: Tensor


class Curriculum:
    """Draws lessons from data sets, and the tasks to run them under."""

    def __init__(self, model: Model, sets: Sequence[LabelledSet], settings: Settings) -> None:
        self.model, self.settings, self.sets = model, settings, list(sets)
        self.classes = [usable_classes(data) for data in sets]
        # Rare classes come up more often than their share, but not as often as common ones.
        self.class_weights = [
            np.cumsum([len(data.by_class[name]) ** 0.5 for name in names]).tolist()
            for data, names in zip(sets, self.classes, strict=True)
        ]
        mix = settings.mix or [len(data.samples) for data in sets]
        if len(mix) != len(sets):
            raise PgmaError(f"The setting mix has {len(mix)} weights: give one for each data set.")
        self.mix = [weight * bool(names) for weight, names in zip(mix, self.classes, strict=True)]
        if not any(self.mix):
            raise PgmaError("No class is in two training images: label at least two of one class.")
        self.tasks = {n: Task.of(n) for n in settings.tasks if n not in ("unnamed", "random")}

    def draw_lesson(self, shots: int, rng: random.Random, index: int | None = None) -> Lesson:
        """A lesson from the set at `index`, or from any."""
        if index is None:
            index = rng.choices(range(len(self.sets)), self.mix)[0]
        data, names = self.sets[index], self.classes[index]
        name = rng.choices(names, cum_weights=self.class_weights[index])[0]
        query = rng.choice(data.by_class[name])
        if rng.random() < self.settings.absent:
            query = self._draw_lacking(data, name, query, rng) or query
        episode = draw_episode(data, query, name, shots, rng)
        if self.settings.negatives and rng.random() < self.settings.negatives:
            negative = self._draw_lacking(data, name, query, rng)
            if negative is not None and negative is not query:
                episode = replace(episode, supports=(*episode.supports, negative))
        text = data.text(name)
        if text is None or rng.random() >= self.settings.wrong_names:
            return Lesson(episode, text, False)
        other = data.text(rng.choice(names))
        junk = rng.choice(_STEMS.split()) + rng.choice(_ENDINGS).format(rng.randint(1, 4))
        return Lesson(
            episode, other if other and other != text and rng.random() < 0.3 else junk, True
        )

    def _draw_lacking(
        self, data: LabelledSet, name: str, like: Sample, rng: random.Random
    ) -> Sample | None:
        near = self.settings.near_misses and rng.random() < self.settings.near_misses
        return (near and draw_lacking(data, name, rng, like)) or draw_lacking(data, name, rng)

    def draw_use(
        self, lessons: Sequence[Lesson], rng: random.Random, kinds: Sequence[Kind | None]
    ) -> Use:
        """A task that these lessons and the model allow, and that reads one of `kinds`."""
        named = all(lesson.text is not None for lesson in lessons)
        trusted = named and not any(lesson.misnamed for lesson in lessons)
        if any(x.episode.name not in s.classes for x in lessons for s in x.episode.supports):
            kinds = [kind for kind in kinds if kind in (Kind.MASK, None)]
        for _ in range(20):
            name = rng.choices(list(self.settings.tasks), list(self.settings.tasks.values()))[0]
            task = self.tasks.get(name, FSS)
            kind = {"mask": Kind.MASK, "box": Kind.BOX, "image": Kind.BARE}.get(task.examples)
            pairs = task.pairs if task.exact else None
            if name == "random":
                pairs = tuple(pair for pair in self.model.recipe.pairs if rng.random() < 0.5)
            has = Evidence(named and name != "unnamed", frozenset([] if kind is None else [kind]))
            # With no mask or box, only the name says what is wanted.
            clear = trusted or kind in (Kind.MASK, Kind.BOX)
            if clear and kind in kinds and Use(has, pairs).plan(self.model):
                return Use(has, pairs)
        return Use(Evidence(named, frozenset([kinds[0] or Kind.MASK])))


def load(lesson: Lesson, use: Use, rng: random.Random | None) -> Loaded:
    """Read a lesson's images and masks, augmented if there is an `rng`."""
    name = lesson.episode.name

    def read(sample: Sample) -> tuple[Picture, np.ndarray]:
        picture = Picture(sample.image)
        mask = sample.mask_on(picture, name)
        return scale_rotate_flip(picture, mask, rng) if rng else (picture, mask)

    shots = []
    for kind in use.evidence.kinds:
        for picture, mask in map(read, lesson.episode.supports):
            shots.append(Shot(picture, shrink(kind.marks(mask == 1)), kind))
    query, mask = read(lesson.episode.query)
    truth = torch.stack([shrink(mask == 1), shrink(mask != VOID)])
    return Loaded(Prompt(lesson.text if use.evidence.text else None, shots), query, truth)


def with_equal_shots(lessons: Sequence[Lesson]) -> list[Lesson]:
    """The lessons, each cut to the fewest examples among them, so that they stack."""
    fewest = min(len(lesson.episode.supports) for lesson in lessons)
    return [
        replace(x, episode=replace(x.episode, supports=x.episode.supports[:fewest]))
        for x in lessons
    ]
