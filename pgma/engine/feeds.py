"""A training step's batch: drawn and read in a worker, then run through the frozen parts."""

import ast
import hashlib
import inspect
import random
import textwrap
import uuid
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.data import Dataset

from pgma.data.episodes import seeded
from pgma.data.labelled import Sample, class_identity
from pgma.data.pictures import Picture
from pgma.engine.lessons import Curriculum, Lesson, Loaded, Use, load, with_equal_shots
from pgma.errors import PgmaError
from pgma.maps import resize
from pgma.models.cache import FeatureCache
from pgma.models.encoder import digest
from pgma.models.graph import Evidence, Kind
from pgma.models.model import Model
from pgma.models.plan import Node, Plan, Values, query_side
from pgma.needs import Step

ANY_KIND = (Kind.MASK, Kind.BOX, Kind.BARE, None)
_DECIDE_CHANNELS = ("backbones", "pairs", "assembler", "layers", "options", "stand_ins")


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


class PooledFeed(Feed):
    """A fixed pool of episodes, each assembled once and then reused with flips and fewer pairs.

    Only the decoder can learn this way. With a cache folder, runs with one seed share the pool.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        model, settings = self.model, self.settings
        if not can_pool(model):
            raise PgmaError(f"{model.name} learns before its decoder's inputs: set pool=None.")
        self.cache = self.cache or FeatureCache()
        recipe = model.recipe.to_data()
        wiring = [recipe[key] for key in _DECIDE_CHANNELS]
        # A researcher edits a prior and trains again, and must not get the old channels.
        code: list[Any] = [_source(type(part)) for part in model.graph.parts.values()]
        code += [
            _source(x.function) + str(x.needs) if isinstance(x, Step) else x
            for x in model.decoder.needs
        ]
        self.filed_as = "assembled-" + digest([wiring, model.encoder.dtype, code])
        self.pool = []
        # Each set has a stream of its own, so that a change of mix or size keeps most episodes.
        for source, weight in enumerate(self.curriculum.mix):
            for index in range(round((settings.pool or 0) * weight / sum(self.curriculum.mix))):
                rng = seeded(settings.seed, "pool", source, index)
                lesson = self.curriculum.draw_lesson(rng.choice(settings.shot_counts), rng, source)
                kinds = self.curriculum.draw_use([lesson], rng, ANY_KIND).evidence.kinds
                if self.allows(lesson):
                    self.pool.append((lesson, min(kinds, default=Kind.MASK)))
        if not self.pool:
            raise PgmaError("The pool holds no episode to train on: make it larger.")
        self.pool.sort(key=lambda entry: entry[0].episode.query.image)
        self._last_query: tuple[str, Values] = ("", {})
        self._digests: dict[tuple[Sample, str], str] = {}

    def prepare(self, bar: Progress) -> None:
        # In order, the episodes of one query follow each other and share its work.
        for index in bar.track(range(len(self.pool)), description="Assembling episodes"):
            self.assembled(index)

    def draw(self, rng: random.Random) -> Any:
        batch = []
        for index in rng.choices(range(len(self.pool)), k=self.settings.batch_size):
            lesson, kind = self.pool[index]
            use = self.curriculum.draw_use(
                [lesson], rng, [kind, None] if kind is Kind.MASK else [kind]
            )
            batch.append((index, use, self.settings.augment and rng.random() < 0.5))
        return batch

    def _digest(self, sample: Sample, name: str) -> str:
        if (sample, name) not in self._digests:
            content = Picture(sample.image).key.encode() + sample.mask(name).tobytes()
            self._digests[sample, name] = hashlib.sha256(content).hexdigest()
        return self._digests[sample, name]

    @torch.no_grad()
    def assembled(self, index: int) -> dict[str, Tensor]:
        """All the channels, the extras and the truth of one episode of the pool."""
        assert self.cache is not None
        lesson, kind = self.pool[index]
        episode = lesson.episode
        full = Use(Evidence(lesson.text is not None, frozenset([kind])))
        plan = self.plan(full)
        nodes: dict[str, Node] = {f"channel{i}": n for i, n in enumerate(plan.channels) if n}
        nodes |= {f"extra{i}": node for i, node in enumerate(plan.extras)}
        images = [self._digest(each, episode.name) for each in (episode.query, *episode.supports)]
        key = digest([images, lesson.text, kind])
        if (found := self.cache.get(self.filed_as, key, [*nodes, "truth"])) is None:
            loaded = load(lesson, full, None)
            values = self.frozen_inputs(plan, [loaded])
            if self._last_query[0] == loaded.query.key:
                values.update(self._last_query[1])
            outputs = self.model.compute(nodes.values(), values)
            self._last_query = (loaded.query.key, query_side(values))
            found = {name: each[0].half() for name, each in zip(nodes, outputs, strict=True)}
            side = max(each.shape[-1] for each in found.values())
            truth = resize(loaded.truth, (max(side, 64),) * 2).half()
            found = self.cache.put(self.filed_as, key, found | {"truth": truth})
        return found

    def inputs(self, batch: Any) -> Inputs:
        rows = []
        for index, use, flip in batch:
            dropped = {f"channel{i}" for i, node in enumerate(self.plan(use).channels) if not node}
            found = self.assembled(index)
            rows.append(
                {n: x.flip(-1) if flip else x for n, x in found.items() if n not in dropped}
            )

        def stack(name: str) -> Any:
            like = next((row[name] for row in rows if name in row), None)
            if like is None:
                return None
            each = [row.get(name, torch.zeros_like(like)) for row in rows]
            return torch.stack(each).to(self.model.device, torch.float32)

        return Inputs(
            [stack(f"channel{index}") for index in range(len(self.model.channels))],
            [stack(f"extra{index}") for index in range(len(self.model.decoder.needs))],
            stack("truth"),
        )


def can_pool(model: Model) -> bool:
    """Whether nothing that learns comes before the decoder's `forward`."""
    steps = [need.function for need in model.decoder.needs if isinstance(need, Step)]
    owners = [model.graph, *(getattr(step, "__self__", step) for step in steps)]
    return not any(list(each.parameters()) for each in owners if isinstance(each, nn.Module))


def _source(definition: Any) -> str:
    """A class's or function's code, or where that cannot be read, a name that never recurs."""
    try:
        return ast.dump(ast.parse(textwrap.dedent(inspect.getsource(definition))))
    except (OSError, TypeError):
        return uuid.uuid4().hex
