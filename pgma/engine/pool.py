"""A fixed pool of episodes, whose frozen work is done once."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import pgma
from pgma.data.datasets import Drawn
from pgma.data.episodes import seeded
from pgma.data.labelled import Sample
from pgma.engine.batches import LoadedEpisode, Offer
from pgma.engine.channel_drop import ChannelDrop, Choice
from pgma.files import digest
from pgma.maps import resize, wide_dtype
from pgma.models import Model
from pgma.models.plan import Node, Values, query_side
from pgma.needs import Query, Support
from pgma.predict import FeatureCache
from pgma.predict.encoder import Encoder
from pgma.predict.prompting import predicting
from pgma.storage.models import plugins_of
from pgma.tasks import Kind

type Row = dict[Node | None, Tensor]
"""An episode's frozen values, and its truth under None."""


@dataclass(frozen=True)
class _Unread:
    """Stands in for a sample's picture, whose file is then read only if the cache lacks it."""

    sample: Sample
    key: str

    def pixels(self, side: int) -> Tensor:
        return self.sample.picture().pixels(side)


class Pool:
    """Keeps, for each episode, the last values that no parameter affects.

    Features are left to the cache. An episode's examples are always read as one kind, which is
    drawn once, so that it is assembled only one way.
    """

    def __init__(
        self, episodes: Sequence[Drawn], drop: ChannelDrop, cache: FeatureCache, seed: int
    ) -> None:
        self.episodes, self.model, self.cache = episodes, drop.model, cache
        self.encoder = Encoder(self.model, cache)
        self.choices = [_choices(x, drop, seed) for x in episodes]
        self.is_shared = _is_wholly_known(self.model)
        self.filed_as = "assembled-" + (_wiring(self.model) if self.is_shared else uuid.uuid4().hex)
        self._frontiers: dict[Choice, list[Node]] = {}
        self._files: dict[int, dict[str, dict[str, Node | None]]] = {}
        self._last_query: tuple[str, Values] = ("", {})
        self._grid: Sequence[int] = ()
        self._pictures: dict[Sample, Any] = {}
        self._dtype = wide_dtype(self.model.compute_dtype)

    def close(self) -> None:
        """Remove what no other run can use."""
        if not self.is_shared:
            self.cache.forget(self.filed_as)

    def row(self, index: int) -> Row:
        """An episode's frozen values, assembled now if the cache lacks them."""
        loaded = None
        if index not in self._files:
            loaded = LoadedEpisode.of(self.episodes[index].load())
            self._files[index] = self._name_files(loaded, self.choices[index])
            episode = self.episodes[index].episode
            shown = zip(
                (episode.query, *episode.supports), (loaded.query, *loaded.support), strict=True
            )
            self._pictures |= {sample: _Unread(sample, picture.key) for sample, picture in shown}
        row: Row = {}
        found: Row = {}
        for file, nodes in self._files[index].items():
            if (kept := self.cache.get(self.filed_as, file, nodes)) is None:
                loaded = loaded or LoadedEpisode.of(self.episodes[index].load())
                found = found or self._assemble(loaded, self.choices[index])
                kept = self.cache.put(self.filed_as, file, {n: found[x] for n, x in nodes.items()})
            row |= {node: kept[name] for name, node in nodes.items()}
        return row

    def values(self, indices: Sequence[int], choice: Choice) -> tuple[Values, Tensor]:
        """What a task starts from on some episodes with equally many shots, and their truth."""
        rows, frontier = [self.row(index) for index in indices], self._frontiers[choice]
        values = {x: self._stack(rows, x) for x in frontier if not _is_features(x)}
        episodes = [self.episodes[index].episode for index in indices]
        for side, samples in (
            (Query, [each.query for each in episodes]),
            (Support, [sample for each in episodes for sample in each.supports]),
        ):
            if wanted := {x.leaf.layer: x for x in frontier if isinstance(x.leaf, side)}:
                for layer, x in self.encoder([self._pictures[x] for x in samples], wanted).items():
                    values[wanted[layer]] = x if side is Query else x.unflatten(0, (len(rows), -1))
        return values, self._stack(rows, None)

    def _stack(self, rows: Sequence[Row], node: Node | None) -> Tensor:
        return _cast(torch.stack([row[node] for row in rows]).to(self.model.device), self._dtype)

    def _inputs(self, loaded: LoadedEpisode, choice: Choice) -> Values:
        query = self.encoder.query_inputs([choice.plan], [loaded.query])
        return {**query, **self.encoder.prompt_inputs(choice.plan, [loaded.prompt(choice.has)])}

    def _stored(self, loaded: LoadedEpisode, choices: Sequence[Choice]) -> list[Node]:
        for choice in choices:
            if choice not in self._frontiers:
                # Any step may hold parameters, however deep in a need, so ask autograd.
                with predicting(self.model), torch.enable_grad():
                    values = self._inputs(loaded, choice)
                    self._grid = self.model.run(choice.plan, values, shared=True).logits.shape[-2:]
                outputs = filter(None, [*choice.plan.channels, *choice.plan.extras])
                self._frontiers[choice] = list(dict.fromkeys(_before_learning(outputs, values)))
        every = dict.fromkeys(node for choice in choices for node in self._frontiers[choice])
        return [node for node in every if not _is_features(node)]

    def _name_files(
        self, loaded: LoadedEpisode, choices: Sequence[Choice]
    ) -> dict[str, dict[str, Node | None]]:
        nodes = {str(index): node for index, node in enumerate(self._stored(loaded, choices))}
        tasks = [
            [x.has.text, sorted(x.has.kinds), list(map(bool, x.plan.channels))] for x in choices
        ]
        masks = [hashlib.sha256(x.tobytes()).hexdigest() for x in (loaded.target, *loaded.masks)]
        content = [[each.key for each in (loaded.query, *loaded.support)], masks, loaded.text]
        # What the query alone decides is most of the bulk, and is kept once for all its episodes.
        shared: dict[str, Node | None] = {n: x for n, x in nodes.items() if not x.sees_prompt}
        own = {name: node for name, node in nodes.items() if name not in shared} | {"truth": None}
        files = {digest([tasks, content]): own, digest([tasks, loaded.query.key]): shared}
        return {file: named for file, named in files.items() if named}

    def _assemble(self, loaded: LoadedEpisode, choices: Sequence[Choice]) -> Row:
        values = dict(self._last_query[1]) if self._last_query[0] == loaded.query.key else {}
        nodes = self._stored(loaded, choices)
        with predicting(self.model):
            for choice in choices:
                if not values.keys() >= set(choice.plan.leaves.values()):
                    values = {**self._inputs(loaded, choice), **values}
            outputs = self.model.compute(nodes, values)
        self._last_query = (loaded.query.key, query_side(values))
        row: Row = {n: _cast(x[0], torch.float16) for n, x in zip(nodes, outputs, strict=True)}
        return row | {None: resize(loaded.labels[0], self._grid).half()}


def _choices(drawn: Drawn, drop: ChannelDrop, seed: int) -> list[Choice]:
    """An episode's tasks that read one kind of example. Reading none goes with reading masks."""
    episode, masks = drawn.episode, frozenset([Kind.MASK])
    choices = drop.choices(Offer.of(drawn))
    names = [each.image.name for each in (episode.query, *episode.supports)]
    kinds = drop.draw(choices, seeded(seed, episode.name, *names)).has.kinds or masks
    return [each for each in choices if (each.has.kinds or masks) == kinds]


def _cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.to(dtype) if values.is_floating_point() else values


def _is_features(node: Node) -> bool:
    return isinstance(node.leaf, Query | Support)


def _before_learning(nodes: Iterable[Node], values: Values) -> Iterator[Node]:
    for node in nodes:
        learns = node.inputs and values[node].requires_grad
        yield from _before_learning(node.inputs, values) if learns else [node]


def _is_wholly_known(model: Model) -> bool:
    """Whether `_wiring` covers all that decides the frozen values, so that runs may share them.

    A plug-in may call any code, and weights that are frozen or fine-tuned differ between runs.
    """
    own_weights = any(model.backbones[role].has_net for role in model.backbones)
    all_learn = all(each.requires_grad for each in model.parameters())
    return all_learn and not own_weights and not plugins_of(model)


def _wiring(model: Model) -> str:
    """A digest of the recipe, the precision and all of pgma's code, which may have been edited."""
    code = hashlib.sha256()
    for path in sorted(Path(pgma.__file__).parent.rglob("*.py")):
        code.update(path.read_bytes())
    recipe = model.recipe.to_data() | {"name": None, "training": None}
    return digest([recipe, model.compute_dtype, code.hexdigest()])
