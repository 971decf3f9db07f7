"""A model: backbones, a fixed list of pairs and a decoder, on one forward path."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

import pgma
from pgma.decoders import Channel, Decoded, Decoder
from pgma.errors import PgmaError
from pgma.hardware import Device, choose_device, choose_dtype
from pgma.maps import resize, wide_dtype, widen
from pgma.models.arguments import check_arguments
from pgma.models.backbones import Backbones, Features
from pgma.models.graph import Graph, Kinds
from pgma.models.marks import marks_of
from pgma.models.plan import Node, Plan, Values, compute
from pgma.models.recipe import Recipe
from pgma.models.weights import checksums, extend
from pgma.needs import KnownMarks, Marks, Part, Query, Support, Text
from pgma.registry import DECODERS, Spec
from pgma.tasks import EVERYTHING, PRESETS, Inputs, Kind, Pair, PairLike, Preset, Task
from pgma.transient import Transient


class NothingToGoOnError(PgmaError):
    """A target has the inputs for none of a task's pairs."""


class Model(nn.Module):
    """A torch module from a query, examples and text to a mask. `pgma.load`, `pgma.build` and
    `pgma.compose` make one, in eval mode.

    `tasks` are its five presets. `precision` is the autocast that it runs under, while its weights
    are in fp32. `trained_on` has an entry for each training run behind them.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        if not recipe.pairs:
            raise PgmaError(f"{recipe.name} has no pairs: give it at least one.")
        self.backbones = Backbones(recipe.backbones)
        self.graph = Graph(recipe, self.backbones)
        self.recipe = replace(recipe, layers=self.graph.parts.layers)
        self.decoder: Decoder = DECODERS.build(
            recipe.decoder, channels=self.channels, shapes=self.backbones.shape
        )
        self.precision = "fp32"
        self.trained_on: list[dict[str, Any]] = []
        self._plans: dict[tuple[frozenset[Pair], Inputs], Plan | None] = {}
        self._compiled: Transient[Callable[..., Decoded]] = Transient()
        self._build_every_component()
        self.tasks = {name: self._own(preset) for name, preset in PRESETS.items()}
        # What is still as it was first drawn, a training run draws again from its own seed.
        self.as_drawn = checksums(self)
        self.eval()

    def _build_every_component(self) -> None:
        texts = [False, True] if self.backbones.text_role else [False]
        wired = []
        for has in (Inputs(text, frozenset(x)) for text in texts for x in ([], list(Kind))):
            wired.append(self.graph.wire(self.recipe.pairs, has))
            for need in self.decoder.needs:
                self.graph.resolve(need, has, "decoder")
        if self.recipe.least_name_recall:
            self.agreement(EVERYTHING)
        for channel, *nodes in zip(self.channels, *wired, strict=True):
            if not any(nodes):
                raise PgmaError(
                    f"The pair {channel.pair} needs text, and no backbone here reads it: add a "
                    f"CLIP backbone in the role 'text', or drop the pair."
                )

    def _own(self, preset: Task) -> Task:
        """The pairs that the recipe lists for a preset, or all, as far as the preset feeds them."""
        listed = preset.with_pairs(self.recipe.tasks.get(preset.name, self.recipe.pairs))
        plan = self.find_plan(listed, listed.reads(EVERYTHING))
        nodes = plan.channels if plan else []
        fed = {self.channels[index].pair for index, node in enumerate(nodes) if node}
        return preset.with_pairs(pair for pair in listed if pair in fed)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_plans": {}}

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def task(self) -> Task:
        """All the model's pairs."""
        return Task(self.name, self.recipe.pairs)

    @property
    def channels(self) -> list[Channel]:
        return self.graph.channels

    @property
    def device(self) -> torch.device:
        return self.backbones["visual"].device

    @property
    def compute_dtype(self) -> torch.dtype:
        """The number type of its products: that of `precision`, unless its weights were cast."""
        own = self.backbones["visual"].dtype
        return choose_dtype(self.precision, self.device) if own == torch.float32 else own

    @property
    def learns(self) -> bool:
        """Whether anything after the backbones has parameters."""
        return any(True for part in (self.graph, self.decoder) for _ in part.parameters())

    # The forward path

    def forward(
        self,
        query: Tensor,
        support: Tensor | None = None,
        masks: Tensor | None = None,
        *,
        text: str | Sequence[str] | None = None,
        task: Task | str | None = None,
    ) -> Decoded:
        """(B, H, W) `logits` at the query's size, and a (B,) `presence` logit.

        `query` (B, 3, H, W) and `support` (B, K, 3, H, W) are RGB in [0, 1], of any size, and
        `masks` is (B, K, H, W). `text` has a name for each query. Leave out what you lack.
        """
        text = [text] * len(query) if isinstance(text, str) else text
        check_arguments(query, support, masks, text)
        chosen: Task = self.task_for(task)
        given = [] if support is None else [Kind.BARE if masks is None else Kind.MASK]
        has = chosen.reads(Inputs(text is not None, frozenset(given)))
        plan = self.plan(chosen, has)
        with self.autocast():
            values = self.query_inputs([plan], self.backbones(query, plan.query_layers))
            shown, marks, kinds = {}, None, None
            if support is not None and has.kinds:
                (kind,) = has.kinds
                shown = self.backbones(support.flatten(0, 1), plan.support_layers)
                marks = marks_of(support[:, :, 0] if masks is None else masks, kind)
                kinds = torch.full(marks.shape[:2], int(kind), device=marks.device)
        values.update(self.prompt_inputs(plan, shown, marks, kinds, text))
        logits, presence = self.run(plan, values)
        return Decoded(resize(logits, query.shape[-2:]), presence)

    @torch.compiler.disable
    def task_for(self, task: Task | str | None) -> Task:
        """A task, from itself or its name. A preset is the model's own, and None is its `fss`."""
        task = Task.of("fss" if task is None else task)
        return self.tasks[task.name] if isinstance(task, Preset) else task

    def find_plan(self, task: Task, has: Inputs) -> Plan | None:
        """What to compute for a task from what it has read, or None if that feeds no pair."""
        has = replace(has, text=has.text and self.backbones.text_role is not None)
        key = (frozenset(task.pairs), has)
        if key not in self._plans:
            if lacking := [pair for pair in task if pair not in self.recipe.pairs]:
                raise PgmaError(
                    f"{self.name} was not built with the pair {lacking[0]}: choose among "
                    f"`model.task`, or add it with `model.extend` and fine-tune."
                )
            channels = self.graph.wire(*key)
            extras = [self.graph.resolve(need, has, "decoder") for need in self.decoder.needs]
            possible = any(channels) and all(extras)
            self._plans[key] = Plan(channels, [x for x in extras if x]) if possible else None
        return self._plans[key]

    @torch.compiler.disable
    def plan(self, task: Task, has: Inputs, target: str = "the target") -> Plan:
        """`find_plan`'s plan, or an error that says what is lacking."""
        if plan := self.find_plan(task, has):
            return plan
        if has.kinds or not has.text:
            lacks = "other pairs" if has.text else "a name"
            raise NothingToGoOnError(
                f"The task {task.name} has nothing to go on for {target}: give it {lacks}."
            )
        raise NothingToGoOnError(
            f"{self.name} cannot find {target} from a name alone: add an example, or use base, "
            f"fast, free or a pgma-* model with a CLIP backbone."
        )

    def agreement(self, has: Inputs) -> Node | None:
        """The node that measures how well a name describes the examples, if there are both."""
        has = replace(has, text=has.text and self.backbones.text_role is not None)
        return self.graph.output("prior", Part("text_agreement"), None, has)

    def autocast(self) -> AbstractContextManager[Any]:
        """The context that the model computes in."""
        dtype = self.compute_dtype
        return torch.autocast(self.device.type, dtype) if dtype.itemsize == 2 else nullcontext()

    def query_inputs(self, plans: Iterable[Plan], features: Features) -> Values:
        """The plans' inputs that come from the queries' features."""
        return {plan.leaves[Query(x)]: features[x] for plan in plans for x in plan.query_layers}

    @torch.compiler.disable
    def prompt_inputs(
        self,
        plan: Plan,
        features: Features,
        marks: Tensor | None,
        kinds: Tensor | None,
        text: Sequence[str] | None,
        known: Tensor | None = None,
    ) -> Values:
        """The plan's inputs that come from a batch of prompts with equally many examples.

        `features` are (B * K, C, h, w), `marks` (B, K, H, W) and `kinds` (B, K). `known` is like
        `marks`, and says how much of each cell is not unknown: by default, all.
        """
        inputs: dict[object, Tensor] = {}
        if marks is not None and kinds is not None:
            inputs = {Support(x): each.unflatten(0, kinds.shape) for x, each in features.items()}
            wide = wide_dtype(self.compute_dtype)
            inputs |= {Marks(): marks.to(self.device, wide), Kinds(): kinds.to(self.device)}
            known = marks.new_ones(*kinds.shape, 1, 1) if known is None else known
            inputs[KnownMarks()] = known.to(self.device, wide)
        with self.autocast():
            if text and Text() in plan.leaves:
                inputs[Text()] = torch.cat([self.backbones.embed([name]) for name in text])
            for words in plan.vocabularies:
                inputs[words] = self.backbones.embed(words.words).expand(len(text or ()), -1, -1)
        return {plan.leaves[leaf]: each for leaf, each in inputs.items() if leaf in plan.leaves}

    def compute(self, nodes: Iterable[Node | None], values: Values) -> list[Any]:
        """Some nodes' values, with None for None. `values` keeps all that is computed."""
        with self.autocast():
            return [node and compute(node, values) for node in nodes]

    def decode(self, channels: Sequence[Tensor | None], extras: Sequence[Tensor]) -> Decoded:
        with self.autocast():
            logits, presence = self.decoder(channels, *extras)
        return Decoded(widen(logits), widen(presence))

    def run(self, plan: Plan, values: Values, *, shared: bool = False) -> Decoded:
        """Assemble and decode, from the plan's inputs or from a prompt's encoding in their place.

        The logits are on the decoder's grid. A compiled model leaves its steps' values in `values`
        only if they are `shared` with another prompt.
        """
        if self._compiled.value is None or shared:
            return self._run(plan, values)
        logits, presence = self._compiled.value(self, plan, *self.compute(plan.inputs, values))
        # A CUDA graph reuses its outputs' memory at its next run.
        return Decoded(logits.clone(), presence.clone())

    def _run(self, plan: Plan, values: Values) -> Decoded:
        channels, extras = self.compute(plan.channels, values), self.compute(plan.extras, values)
        logits, presence = self.decode(channels, extras)
        if self.training:
            return Decoded(logits, presence)
        if plan.named_and_shown:
            return Decoded(logits, presence + self.recipe.presence_bias)
        return Decoded(logits + self.recipe.logit_bias, presence)

    # Conveniences

    def place(self, device: Device = None, precision: str = "auto") -> Self:
        """Move the model, by default to a GPU if there is one, and set its precision."""
        chosen = choose_device(device)
        choose_dtype(precision, chosen)
        self.precision = precision
        return self.to(chosen)

    def compile(self, **options: Any) -> Self:  # type: ignore[override]
        """Run through `torch.compile(**options)`, with CUDA graphs on a GPU by default."""
        if self.device.type == "cuda" and not options:
            options = {"mode": "reduce-overhead"}
        for backbone in self.backbones.values():
            backbone.compile(**options)
        self._compiled = Transient(torch.compile(_run_on_inputs, **options))
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.backbones.requires_grad_(requires_grad)
        return super().requires_grad_(requires_grad)

    def extend(self, *pairs: PairLike, backbones: dict[str, Spec] | None = None) -> Self:
        """A copy with more pairs, and with any new `backbones` that they read, by role.

        Each preset gains the pairs that it can feed. A trained decoder ignores them until it is
        fine-tuned.
        """
        return extend(self, pairs, backbones or {})

    def prompt(self, *targets: Any, **options: Any) -> pgma.Segmenter:
        """Encode targets once, and return the `pgma.Segmenter` that finds them."""
        return pgma.Segmenter(self, *targets, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe, the learnt weights and the training record to one file."""
        pgma.storage.save_model(self, path)


def _run_on_inputs(model: Model, plan: Plan, *inputs: Tensor) -> Decoded:
    return model._run(plan, dict(zip(plan.inputs, inputs, strict=True)))
