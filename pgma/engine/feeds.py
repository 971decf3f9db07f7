"""A training step's batch: drawn and read in a worker, then run through the frozen parts."""

import random
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from rich.progress import Progress
from torch import Tensor
from torch.utils.data import Dataset

from pgma.data.episodes import seeded
from pgma.data.labelled import class_identity
from pgma.engine.lessons import Curriculum, Lesson, Loaded, Use, load, with_equal_shots
from pgma.errors import PgmaError
from pgma.models.cache import FeatureCache
from pgma.models.graph import Kind
from pgma.models.model import Model
from pgma.models.plan import Plan, Values

ANY_KIND = (Kind.MASK, Kind.BOX, Kind.BARE, None)


class Inputs(NamedTuple):
    """What the decoder takes, and the answer."""

    channels: list[Tensor | None]
    extras: list[Tensor]
    truth: Tensor


class Feed(Dataset[Any]):
    """New episodes at every step, which share one task. Item i is this process's step i."""

    metainfo: dict[str, Any] = {}  # noqa: RUF012

    def __init__(
        self,
        curriculum: Curriculum,
        steps: int,
        rank: int,
        cache: FeatureCache | None,
        unseen: Collection[str],
    ) -> None:
        self.curriculum, self.steps, self.rank, self.cache = curriculum, steps, rank, cache
        self.model: Model = curriculum.model
        self.settings = curriculum.settings
        self.unseen = set(map(class_identity, unseen))
        self.first_step = 0

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> Any:
        # On resuming, the runner reads through the steps that are already done.
        return (
            self.draw(seeded(self.settings.seed, self.rank, step))
            if step >= self.first_step
            else ()
        )

    def prepare(self, bar: Progress) -> None:
        """Do whatever is best done before the first step."""

    def allows(self, lesson: Lesson) -> bool:
        return class_identity(lesson.episode.name) not in self.unseen

    def draw(self, rng: random.Random) -> Any:
        shots = rng.choice(self.settings.shot_counts)
        drawn = (self.curriculum.draw_lesson(shots, rng) for _ in range(10**6))
        allowed = filter(self.allows, drawn)
        lessons = with_equal_shots([next(allowed) for _ in range(self.settings.batch_size)])
        use = self.curriculum.draw_use(lessons, rng, ANY_KIND)
        loaded = [load(lesson, use, rng if self.settings.augment else None) for lesson in lessons]
        if self.cache is None:
            plan = self.plan(use)
            for side in self.model.encoder.sides(plan.query_layers).values():
                for each in loaded:
                    for picture in (each.query, *(shot.picture for shot in each.prompt.shots)):
                        picture.pixels(side)
        return use, loaded

    def plan(self, use: Use) -> Plan:
        if (plan := use.plan(self.model)) is None:
            raise PgmaError(f"No pair of {self.model.name} can run on this data: name its classes.")
        return plan

    def frozen_inputs(self, plan: Plan, loaded: Sequence[Loaded]) -> Values:
        prompts = self.model.prompt_inputs(plan, [each.prompt for each in loaded], self.cache)
        return {**prompts, **self.model.query_inputs([plan], [x.query for x in loaded], self.cache)}

    def inputs(self, batch: Any) -> Inputs:
        use, loaded = batch
        plan = self.plan(use)
        values = self.frozen_inputs(plan, loaded)
        truth = torch.stack([each.truth for each in loaded]).to(self.model.device)
        return Inputs(
            self.model.compute(plan.channels, values),
            self.model.compute(plan.extras, values),
            truth,
        )
