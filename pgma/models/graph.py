"""Turning a recipe's pairs into a graph of shared computations."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pgma.assemble import Assembler
from pgma.data.regions import boxes_around, fill_boxes
from pgma.decoders import Channel
from pgma.errors import PgmaError
from pgma.maps import mask_on_grid, resize
from pgma.models.encoder import Encoder
from pgma.models.plan import Node
from pgma.models.recipe import Recipe
from pgma.needs import Either, Marks, Mask, Need, Output, Part, Query, Step, Support, Text, Words
from pgma.registry import AFFINITIES, ASSEMBLERS, PRIORS
from pgma.tasks import Pair

_REGISTRIES = {"prior": PRIORS, "affinity": AFFINITIES, "unit": ASSEMBLERS}


class Kind(IntEnum):
    """What an example is marked with."""

    MASK = 0
    BOX = 1
    BARE = 2

    def marks(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """What this kind of example shows of a mask: itself, its filled boxes, or ones."""
        if self is Kind.BOX:
            return fill_boxes(boxes_around(mask), mask.shape[::-1])
        return mask if self is Kind.MASK else np.ones_like(mask)


@dataclass(frozen=True)
class Kinds:
    """The input that holds each example's `Kind`: (B, K)."""


@dataclass(frozen=True)
class Evidence:
    """What a target has to go on: a text, and examples of some kinds."""

    text: bool
    kinds: frozenset[Kind]


@dataclass(frozen=True)
class _StandIn:
    kind: Kind

    def __call__(self, masks: Tensor, kinds: Tensor, prior: Tensor) -> Tensor:
        stand_in = resize(prior[:, :, 0], masks.shape[-2:])
        return torch.where((kinds == int(self.kind))[..., None, None], stand_in, masks)


@dataclass(frozen=True)
class _Slice:
    start: int
    stop: int

    def __call__(self, maps: Tensor) -> Tensor:
        return maps[:, self.start : self.stop]


@dataclass(frozen=True)
class _Carry:
    """Carries several priors along one affinity, in one product."""

    unit: Assembler

    def __call__(self, weights: Tensor, *priors: Tensor) -> Tensor:
        on_grid = [resize(prior, weights.shape[-2:]) for prior in priors]
        stacked = torch.cat([each if each.ndim == 5 else each[:, None] for each in on_grid], dim=2)
        return self.unit.carry(weights, stacked)


class Graph(nn.Module):
    """Holds one module for each distinct component of a recipe, and wires them on request."""

    def __init__(self, recipe: Recipe, encoder: Encoder) -> None:
        super().__init__()
        self.recipe, self.encoder = recipe, encoder
        self.layers = list(recipe.layers or encoder.backbones["visual"].default_layers)
        self.parts = nn.ModuleDict()
        self.titles: dict[object, str] = {}
        self._nodes: dict[object, Node] = {}
        self.slots = [(pair, layer) for pair in recipe.pairs for layer in self._layers_of(pair)]
        self.channels = [Channel(str(p), layer, self._width(p, layer)) for p, layer in self.slots]

    # Components

    def _options(self, part: Part) -> dict[str, Any]:
        return {**self.recipe.options.get(part.type, {}), **part.options}

    def _own_layers(self, kind: str, part: Part) -> list[str]:
        if "layer" not in inspect.signature(_REGISTRIES[kind].find(part.type)).parameters:
            return []
        chosen = self._options(part).get("layer", self.layers)
        return [chosen] if isinstance(chosen, str) else list(chosen)

    def _layers_of(self, pair: Pair) -> Sequence[str | None]:
        if pair.affinity and (layers := self._own_layers("affinity", pair.affinity)):
            return layers
        if isinstance(pair.prior, Pair):
            return self._layers_of(pair.prior)
        return self._own_layers("prior", pair.prior) or [None]

    def component(self, kind: str, part: Part, layer: str | None = None) -> Any:
        """The one module for a part: on `layer` if it is built there, or else on its last."""
        registry, options = _REGISTRIES[kind], self._options(part)
        if own := self._own_layers(kind, part):
            options["layer"] = layer if layer in own else own[-1]
        if "layers" in inspect.signature(registry.find(part.type)).parameters:
            options.setdefault("layers", self.layers)
        spec = {"type": part.type, **options}
        name = f"{kind} {Part.of(spec)}".replace(".", "_")
        if name not in self.parts:
            self.parts[name] = registry.build(spec)
            self.titles[self.parts[name]] = f"{part} @ {options['layer']}" if own else str(part)
        return self.parts[name]

    def _width(self, pair: Pair, layer: str | None) -> int:
        if isinstance(pair.prior, Pair):
            return self._width(pair.prior, layer)
        return int(self.component("prior", pair.prior, layer).width)

    # Nodes

    def _leaf(self, leaf: object) -> Node:
        return self._nodes.setdefault(leaf, Node(leaf=leaf))

    def _call(self, function: Callable[..., Tensor], *inputs: Node | None) -> Node | None:
        given = tuple(node for node in inputs if node is not None)
        if len(given) < len(inputs):
            return None
        return self._nodes.setdefault((function, given), Node(function, given))

    def _output(self, kind: str, part: Part, layer: str | None, has: Evidence) -> Node | None:
        module = self.component(kind, part, layer)
        if not module.needs:
            raise PgmaError(f"The {kind} {part} lists no inputs: set its `needs`.")
        return self._call(module, *[self.resolve(need, has) for need in module.needs])

    def resolve(self, need: Need, has: Evidence) -> Node | None:
        """The node for a need, or None if the target lacks what it takes."""
        match need:
            case Query(layer) | Support(layer):
                text_only = layer.startswith("text.") and not has.text
                if text_only or (isinstance(need, Support) and not has.kinds):
                    return None
                return self._leaf(type(need)(self.encoder.use(layer)))
            case Marks():
                return self._leaf(need) if has.kinds else None
            case Text() | Words():
                return self._leaf(need) if has.text else None
            case Mask(None):
                return self._masks(has)
            case Mask(str(layer)):
                return self.resolve(Step(mask_on_grid, Mask(), Support(layer)), has)
            case Output():
                return self._output(need.kind, need.part, None, has)
            case Step():
                return self._call(need.function, *[self.resolve(each, has) for each in need.needs])
            case Either(first, second):
                return self.resolve(first, has) or self.resolve(second, has)
        raise PgmaError(f"{need!r} is not a need: use the classes of pgma.needs.")

    def _masks(self, has: Evidence) -> Node | None:
        node = self.resolve(Marks(), has)
        for kind in sorted(has.kinds - {Kind.MASK}):
            role = "box" if kind is Kind.BOX else "named" if has.text else "bare"
            prior = self._output("prior", Part.of(self.recipe.stand_ins[role]), None, has)
            node = self._call(_StandIn(kind), node, self._leaf(Kinds()), prior)
        return node

    def wire(self, pairs: Collection[Pair], has: Evidence) -> list[Node | None]:
        """A node for each channel, or None where its pair is not wanted or cannot be computed."""
        wanted = [slot for slot in self.slots if slot[0] in pairs]
        nodes = self._assemble(wanted, has)
        return [nodes.get(slot) for slot in self.slots]

    def _assemble(
        self, slots: Sequence[tuple[Pair, str | None]], has: Evidence
    ) -> dict[tuple[Pair, str | None], Node | None]:
        """Nodes for these pairs, after those for any pairs that they carry on."""
        inner = {}
        for pair, layer in slots:
            if isinstance(pair.prior, Pair):
                own = self._layers_of(pair.prior)
                inner[pair, layer] = (pair.prior, layer if layer in own else own[-1])
        first = [slot for slot in slots if slot not in inner]
        if inner:
            nodes = self._assemble(list(dict.fromkeys([*first, *inner.values()])), has)
            return nodes | self._carry({slot: nodes[source] for slot, source in inner.items()}, has)
        priors = {
            (pair, layer): self._output("prior", pair.prior, layer, has)
            for pair, layer in first
            if isinstance(pair.prior, Part)
        }
        return self._carry(priors, has)

    def _carry(
        self, priors: dict[tuple[Pair, str | None], Node | None], has: Evidence
    ) -> dict[tuple[Pair, str | None], Node | None]:
        nodes = {slot: None if slot[0].affinity else prior for slot, prior in priors.items()}
        sharing = defaultdict(list)
        for (pair, layer), prior in priors.items():
            if prior and pair.affinity:
                unit = self.component("unit", pair.unit or Part.of(self.recipe.assembler))
                affinity = self._output("affinity", pair.affinity, layer, has)
                sharing[unit, self._call(unit.weigh, affinity)].append((pair, layer))
        for (unit, weights), slots in sharing.items():
            product = self._call(_Carry(unit), weights, *[priors[slot] for slot in slots])
            start = 0
            for slot in slots:
                stop = start + self._width(*slot)
                nodes[slot], start = self._call(_Slice(start, stop), product), stop
        return nodes
