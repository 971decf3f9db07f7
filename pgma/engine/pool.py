"""Training on a fixed pool of episodes, whose frozen work is done once."""

import ast
import functools
import hashlib
import inspect
import random
import textwrap
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from rich.progress import Progress
from torch import Tensor, nn

from pgma.data.episodes import seeded
from pgma.data.labelled import Sample
from pgma.data.pictures import Picture
from pgma.engine.feeds import ANY_KIND, Feed, Inputs
from pgma.engine.lessons import Lesson, Use, load
from pgma.errors import PgmaError
from pgma.maps import resize
from pgma.models.cache import FeatureCache
from pgma.models.encoder import digest
from pgma.models.graph import Evidence, Kind
from pgma.models.model import Model
from pgma.models.plan import Node, Plan, Values, query_side
from pgma.needs import Query, Step, Support

_DECIDE_CHANNELS = ("backbones", "pairs", "assembler", "layers", "options", "stand_ins")

Row = dict[str, Tensor]


class PooledFeed(Feed):
    """Episodes that are assembled once, as far as no parameter has a say, and then reused.

    They are also flipped, if the decoder `mirrors`. With a cache folder, runs with one seed
    share the pool.
    """

    cache: FeatureCache

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        model, settings = self.model, self.settings
        self.cache = self.cache or FeatureCache()
        self.decoder_only = only_decoder_learns(model)
        self.filed_as = "assembled-" + _wiring(model)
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
        self._key = functools.cache(lambda image: Picture(image).key)
        self._frozen: dict[Evidence, dict[str, Node]] = {}

    def prepare(self, bar: Progress) -> None:
        # In order, the episodes of one query follow each other and share its work.
        for index in bar.track(range(len(self.pool)), description="Assembling episodes"):
            self.assembled(index, self.all_evidence(index))

    def draw(self, rng: random.Random) -> Any:
        batch = []
        for index in rng.choices(range(len(self.pool)), k=self.settings.batch_size):
            lesson, kind = self.pool[index]
            use = self.curriculum.draw_use(
                [lesson], rng, [kind, None] if kind is Kind.MASK else [kind]
            )
            batch.append((index, use, self.settings.augment and rng.random() < 0.5))
        return batch

    def all_evidence(self, index: int) -> Evidence:
        lesson, kind = self.pool[index]
        return Evidence(lesson.text is not None, frozenset([kind]))

    def _digest(self, sample: Sample, name: str) -> str:
        if (sample, name) not in self._digests:
            content = self._key(sample.image).encode() + sample.mask(name).tobytes()
            self._digests[sample, name] = hashlib.sha256(content).hexdigest()
        return self._digests[sample, name]

    def frozen(self, index: int, has: Evidence) -> dict[str, Node]:
        """The last nodes that no parameter affects, by name. Any episode's `index` will do."""
        if has not in self._frozen:
            plan = self.plan(Use(has))
            nodes = _outputs(plan)
            if not self.decoder_only:
                # A step may hold parameters anywhere, so ask autograd.
                values = self.frozen_inputs(plan, [load(self.pool[index][0], Use(has), None)])
                with torch.enable_grad():
                    self.model.compute(nodes.values(), values)
                last = dict.fromkeys(_before_learning(nodes.values(), values))
                nodes = {f"value{i}": node for i, node in enumerate(last)}
            self._frozen[has] = nodes
        return self._frozen[has]

    @torch.no_grad()
    def assembled(self, index: int, has: Evidence) -> Row:
        """An episode's truth and frozen values, but for features, which the cache has already."""
        lesson, _ = self.pool[index]
        episode = lesson.episode
        frozen = self.frozen(index, has)
        nodes = {n: x for n, x in frozen.items() if self.decoder_only or not _is_features(x)}
        samples = (episode.query, *(episode.supports if has.kinds else ()))
        images = [self._digest(each, episode.name) for each in samples]
        key = digest([images, lesson.text if has.text else None, min(has.kinds, default=None)])
        # What the query alone decides is most of the bulk, and is kept once for all its episodes.
        shared = [name for name, node in nodes.items() if not node.sees_prompt]
        files = {key: [*(name for name in nodes if name not in shared), "truth"]}
        if shared:
            query = [self._key(episode.query.image), has.text, bool(has.kinds), shared]
            files[digest(query)] = shared
        kept = {file: self.cache.get(self.filed_as, file, names) for file, names in files.items()}
        found = self._assemble(lesson, has, nodes, frozen) if None in kept.values() else {}
        row: Row = {}
        for file, names in files.items():
            row |= kept[file] or self.cache.put(self.filed_as, file, {n: found[n] for n in names})
        return row

    def _assemble(
        self, lesson: Lesson, has: Evidence, nodes: dict[str, Node], frozen: dict[str, Node]
    ) -> Row:
        loaded = load(lesson, Use(has), None)
        values = self.frozen_inputs(self.plan(Use(has)), [loaded])
        if self._last_query[0] == loaded.query.key:
            values.update(self._last_query[1])
        outputs = self.model.compute(nodes.values(), values)
        self._last_query = (loaded.query.key, query_side(values))
        found = {n: _cast(x[0], torch.float16) for n, x in zip(nodes, outputs, strict=True)}
        side = max(values[node].shape[-1] for node in frozen.values())
        return found | {"truth": resize(loaded.truth, (max(side, 64),) * 2).half()}

    def _finished(self, indices: Sequence[int], has: Evidence) -> list[Row]:
        """Some episodes' channels, extras and truth, through the parts that learn."""
        rows = [self.assembled(index, has) for index in indices]
        if self.decoder_only:
            return rows
        episodes = [self.pool[index][0].episode for index in indices]
        frozen = self.frozen(indices[0], has)
        values = {x: self._stack(rows, n) for n, x in frozen.items() if not _is_features(x)}
        for side, samples in (
            (Query, [each.query for each in episodes]),
            (Support, [sample for each in episodes for sample in each.supports]),
        ):
            wanted = {x.leaf.layer: x for x in frozen.values() if isinstance(x.leaf, side)}
            pictures = [Picture(each.image) for each in samples]
            for layer, x in self.model.encoder(pictures, wanted, self.cache).items():
                values[wanted[layer]] = x if side is Query else x.unflatten(0, (len(rows), -1))
        nodes = _outputs(self.plan(Use(has)))
        outputs = [each.unbind() for each in self.model.compute(nodes.values(), values)]
        return [
            dict(zip(nodes, own, strict=True)) | {"truth": row["truth"]}
            for row, *own in zip(rows, *outputs, strict=True)
        ]

    def _stack(self, rows: Sequence[Row], name: str) -> Any:
        """One value of every row, as zeros where it is dropped; or None if it always is."""
        like = next((row[name] for row in rows if name in row), None)
        if like is None:
            return None
        each = [row[name] if name in row else torch.zeros_like(like) for row in rows]
        if like.ndim == 3 and like.stride(0) == 1:
            # Features come channels-last, and turning them over costs more than their convolution.
            stacked = torch.stack([x.movedim(0, -1) for x in each]).movedim(-1, 1)
        else:
            stacked = torch.stack(each)
        return _cast(stacked, torch.float32).to(self.model.device)

    def inputs(self, batch: Any) -> Inputs:
        alike = defaultdict(list)
        for place, (index, use, _) in enumerate(batch):
            has = self.all_evidence(index) if self.decoder_only else use.evidence
            alike[has, len(self.pool[index][0].episode.supports)].append(place)
        rows: list[Row] = [{}] * len(batch)
        for (has, _), places in alike.items():
            finished = self._finished([batch[place][0] for place in places], has)
            for place, row in zip(places, finished, strict=True):
                _, use, flip = batch[place]
                dropped = {f"channel{i}" for i, x in enumerate(self.plan(use).channels) if not x}
                flip &= self.model.decoder.mirrors
                rows[place] = {
                    n: x.flip(-1) if flip else x for n, x in row.items() if n not in dropped
                }
        return Inputs(
            [self._stack(rows, f"channel{i}") for i in range(len(self.model.channels))],
            [self._stack(rows, f"extra{i}") for i in range(len(self.model.decoder.needs))],
            self._stack(rows, "truth"),
        )


def only_decoder_learns(model: Model) -> bool:
    """Whether nothing that learns comes before the decoder's `forward`."""
    steps = [need.function for need in model.decoder.needs if isinstance(need, Step)]
    owners = [model.graph, *(getattr(step, "__self__", step) for step in steps)]
    return not any(list(each.parameters()) for each in owners if isinstance(each, nn.Module))


def _outputs(plan: Plan) -> dict[str, Node]:
    channels = {f"channel{i}": node for i, node in enumerate(plan.channels) if node}
    return channels | {f"extra{i}": node for i, node in enumerate(plan.extras)}


def _cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.to(dtype) if values.is_floating_point() else values


def _is_features(node: Node) -> bool:
    return isinstance(node.leaf, Query | Support)


def _before_learning(nodes: Iterable[Node], values: Values) -> Iterator[Node]:
    for node in nodes:
        yield from _before_learning(node.inputs, values) if values[node].requires_grad else [node]


def _wiring(model: Model) -> str:
    """A digest of all that decides an episode's frozen values."""
    recipe = model.recipe.to_data()
    # A researcher edits a prior and trains again, and must not get the old channels.
    code: list[Any] = [_source(type(part)) for part in model.graph.parts.values()]
    code += [
        _source(x.function) + str(x.needs) if isinstance(x, Step) else x
        for x in model.decoder.needs
    ]
    if not all(each.requires_grad for each in model.parameters()):
        # Frozen weights would decide those values too, and another run's may differ.
        code.append(uuid.uuid4().hex)
    return digest([[recipe[key] for key in _DECIDE_CHANNELS], model.encoder.dtype, code])


def _source(definition: Any) -> str:
    """A class's or function's code, or where that cannot be read, a name that never recurs."""
    try:
        return ast.dump(ast.parse(textwrap.dedent(inspect.getsource(definition))))
    except (OSError, TypeError):
        return uuid.uuid4().hex
