"""A model: backbones, a fixed list of pairs and a decoder, on one forward path."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from pgma.data.pictures import Picture
from pgma.decoders import Channel, Decoded, Decoder
from pgma.errors import PgmaError
from pgma.models.cache import FeatureCache
from pgma.models.compiling import Head, compile_backbone, compile_head
from pgma.models.devices import choose_device, choose_dtype
from pgma.models.encoder import Encoder, digest
from pgma.models.graph import Evidence, Graph, Kind, Kinds
from pgma.models.plan import Node, Plan, Values, compute
from pgma.models.recipe import Recipe
from pgma.needs import Marks, Output, Query, Support, Text
from pgma.registry import DECODERS
from pgma.tasks import Pair, PairLike, Task

if TYPE_CHECKING:
    from pgma.predict import Segmenter, Target

AGREEMENT = Output("prior", "text_agreement")


@dataclass(frozen=True)
class Shot:
    """One example as a model takes it. `marks` is its mask, filled boxes or ones, shrunk."""

    picture: Picture
    marks: Tensor
    kind: Kind


@dataclass(frozen=True)
class Prompt:
    """One target as a model takes it."""

    text: str | None
    shots: Sequence[Shot]


class Model(nn.Module):
    """Make one with `pgma.load`, `pgma.build` or `pgma.compose`.

    Its parameters are the decoder's and any learnt component's; the backbones stay outside.
    `trained_on` has an entry for each training run behind them.
    """

    def __init__(self, recipe: Recipe, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.encoder = encoder or Encoder(recipe.backbones)
        self.graph = Graph(recipe, self.encoder)
        self.recipe = replace(recipe, layers=self.graph.layers)
        self.decoder: Decoder = DECODERS.build(
            recipe.decoder, channels=self.channels, shapes=self.encoder.shape
        )
        self.trained_on: list[dict[str, Any]] = []
        self._plans: dict[tuple[frozenset[Pair], Evidence], Plan | None] = {}
        self._compiled: Head | None = None
        self._build_every_component()
        self.eval()

    def _build_every_component(self) -> None:
        texts = [False, True] if self.encoder.text_role else [False]
        wired = []
        for has in (Evidence(t, kinds) for t in texts for kinds in (frozenset(), frozenset(Kind))):
            wired.append(self.graph.wire(self.recipe.pairs, has))
            for need in self.decoder.needs:
                self.graph.resolve(need, has)
            if self.recipe.least_name_recall:
                self.graph.resolve(AGREEMENT, has)
        for channel, *nodes in zip(self.channels, *wired, strict=True):
            if not any(nodes):
                raise PgmaError(
                    f"The pair {channel.pair} needs text, and no backbone here reads it: add a "
                    f"CLIP backbone in the role 'text', or drop the pair."
                )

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
        return self.encoder.device

    @property
    def learns(self) -> bool:
        """Whether the model has parameters."""
        return any(True for _ in self.parameters())

    def place(self, device: str | torch.device | None = None, precision: str = "auto") -> "Model":
        """Move the model, backbones included, and set its precision."""
        chosen = choose_device(device)
        self.encoder.to(chosen, choose_dtype(precision, chosen))
        return super().to(chosen)

    def to(self, device: str | torch.device) -> "Model":  # type: ignore[override]
        """Move the model, at the best precision for that device."""
        return self.place(device)

    def compile(self, **options: Any) -> "Model":  # type: ignore[override]
        """Predict through `torch.compile(**options)`, with CUDA graphs on a GPU by default."""
        if self.device.type == "cuda" and not options:
            options = {"mode": "reduce-overhead"}
        for backbone in self.encoder.backbones.values():
            compile_backbone(backbone, options)
        self._compiled = compile_head(self.forward, options)
        return self

    def fingerprint(self) -> str:
        """A digest of the recipe and the weights."""
        weights = hashlib.sha256()
        for _, tensor in sorted(self.state_dict().items()):
            weights.update(tensor.cpu().numpy().tobytes())
        recipe = replace(self.recipe, training={}).to_data()
        return digest([recipe, weights.hexdigest()])

    # What users call

    def prompt(
        self,
        *targets: "Target | str | Iterable[Target | str]",
        task: Task | str | None = None,
        assume_present: bool = False,
        zoom: int | None = None,
        cache: FeatureCache | None = None,
    ) -> "Segmenter":
        """Encode targets once, and return a segmenter that finds them. See `Segmenter`."""
        from pgma.predict import Segmenter

        return Segmenter(
            self, *targets, task=task, assume_present=assume_present, zoom=zoom, cache=cache
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe, weights and training record to one safetensors file."""
        from pgma.models.saving import save_model

        save_model(self, path)

    def extend(self, *pairs: PairLike) -> "Model":
        """A copy with more pairs. A trained decoder ignores them until it is fine-tuned."""
        recipe = replace(self.recipe, pairs=self.task.add(*pairs).pairs)
        extended = Model(recipe, self.encoder)
        kept = self.state_dict()
        for name, weight in extended.state_dict().items():
            if name not in kept and ".channel_weights." in name:
                kept[name] = torch.zeros_like(weight)
        extended.load_state_dict(kept, strict=False)
        extended.trained_on = list(self.trained_on)
        return nn.Module.to(extended, self.device)

    # The forward path

    def find_plan(self, has: Evidence, pairs: Iterable[Pair] | None = None) -> Plan | None:
        """The plan for these pairs, by default all, or None if the evidence feeds none."""
        has = replace(has, text=has.text and self.encoder.text_role is not None)
        key = (frozenset(self.recipe.pairs if pairs is None else pairs), has)
        if key not in self._plans:
            channels = self.graph.wire(*key)
            extras = [self.graph.resolve(need, has) for need in self.decoder.needs]
            possible = any(channels) and all(extras)
            self._plans[key] = Plan(channels, [x for x in extras if x]) if possible else None
        return self._plans[key]

    def autocast(self) -> torch.autocast:
        dtype = self.encoder.dtype
        if dtype == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, dtype)

    def prompt_inputs(
        self, plan: Plan, prompts: Sequence[Prompt], cache: FeatureCache | None = None
    ) -> Values:
        """The plan's inputs that come from a batch of prompts with equally many shots."""
        shots = [shot for prompt in prompts for shot in prompt.shots]
        features = self.encoder([shot.picture for shot in shots], plan.support_layers, cache)
        flat: dict[object, Tensor] = {Support(layer): each for layer, each in features.items()}
        if shots:
            flat[Marks()] = torch.stack([shot.marks for shot in shots]).to(self.device)
            flat[Kinds()] = torch.tensor([shot.kind for shot in shots], device=self.device)
        inputs = {leaf: each.unflatten(0, (len(prompts), -1)) for leaf, each in flat.items()}
        if Text() in plan.leaves:
            inputs[Text()] = torch.cat([self.encoder.embed([str(each.text)]) for each in prompts])
        for words in plan.vocabularies:
            inputs[words] = self.encoder.embed(words.words).expand(len(prompts), -1, -1)
        return {plan.leaves[leaf]: each for leaf, each in inputs.items() if leaf in plan.leaves}

    def query_inputs(
        self, plans: Iterable[Plan], pictures: Sequence[Picture], cache: FeatureCache | None = None
    ) -> Values:
        """The plans' inputs that come from a batch of queries."""
        leaves = {x: plan.leaves[Query(x)] for plan in plans for x in plan.query_layers}
        return {leaves[x]: each for x, each in self.encoder(pictures, leaves, cache).items()}

    def compute(self, nodes: Iterable[Node | None], values: Values) -> list[Any]:
        """Some nodes' values, with None for None."""
        with self.autocast():
            return [node and compute(node, values) for node in nodes]

    def decode(self, channels: Sequence[Tensor | None], extras: Sequence[Tensor]) -> Decoded:
        with self.autocast():
            logits, presence = self.decoder(channels, *extras)
        return Decoded(logits.float(), presence.float())

    def forward(self, plan: Plan, values: Values) -> Decoded:
        """Assemble and decode. `values` holds the inputs, or a prompt's encoding in their place."""
        channels, extras = self.compute(plan.channels, values), self.compute(plan.extras, values)
        logits, presence = self.decode(channels, extras)
        if Text() in plan.leaves and Marks() in plan.leaves:
            return Decoded(logits, presence - self.recipe.named_caution)
        return Decoded(logits + self.recipe.unsure_lean, presence)

    def forward_alone(self, plan: Plan, values: Values) -> Decoded:
        """`forward` for a query that no other prompt shares, which can be compiled."""
        return (self._compiled or self)(plan, values)
