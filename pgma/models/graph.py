"""Wiring a recipe's pairs into a graph of shared computations."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from pgma.decoders import Channel
from pgma.errors import PgmaError
from pgma.maps import mask_on_grid
from pgma.models.backbones import Backbones
from pgma.models.parts import Parts
from pgma.models.plan import Node
from pgma.models.recipe import Recipe
from pgma.models.steps import Average, Carry, ForEachExample, Slice, StandIn
from pgma.needs import (
    Assembled,
    EachExample,
    Either,
    Known,
    KnownMarks,
    Marks,
    Mask,
    Need,
    Output,
    Part,
    Query,
    Step,
    Support,
    Text,
    Words,
)
from pgma.registry import ASSEMBLERS
from pgma.tasks import EVERYTHING, Inputs, Kind, Pair

type Slot = tuple[Pair, str | None]


@dataclass(frozen=True)
class Kinds:
    """The input that holds each example's `Kind`: (B, K)."""


class Graph(nn.Module):
    """Holds a recipe's components, and gives the node for any need or pair."""

    backbones: Backbones

    def __init__(self, recipe: Recipe, backbones: Backbones) -> None:
        super().__init__()
        self.recipe = recipe
        # The model owns the backbones, so they are no submodule here.
        vars(self)["backbones"] = backbones
        self.parts = Parts(recipe, recipe.layers or backbones["visual"].described().default_layers)
        self._nodes: dict[object, Node] = {}
        self.slots = [(pair, x) for pair in recipe.pairs for x in self.parts.layers_of(pair)]
        self.channels = [Channel(*slot, self.parts.width(*slot)) for slot in self.slots]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_nodes": {}}

    def _leaf(self, leaf: object) -> Node:
        return self._nodes.setdefault(leaf, Node(leaf=leaf))

    def _call(self, function: Callable[..., Tensor], *inputs: Node | None) -> Node | None:
        given = tuple(node for node in inputs if node is not None)
        if len(given) < len(inputs):
            return None
        return self._nodes.setdefault((function, given), Node(function, given))

    def output(
        self, kind: str, part: Part, layer: str | None, has: Inputs, configure: bool = True
    ) -> Node | None:
        """The node for a prior or an affinity, with the recipe's options if `configure`."""
        module = self.parts.get(kind, part, layer, configure)
        if not module.needs:
            raise PgmaError(f"The {kind} {part} lists no inputs: set its `needs`.")
        return self._call(module, *[self.resolve(need, has, part.type) for need in module.needs])

    # Needs

    def resolve(self, need: Need, has: Inputs, asker: str | None = None) -> Node | None:
        """The node for a need of the component `asker`, or None if the target lacks its inputs."""
        inherits = asker in self.recipe.inheriting
        match need:
            case Query(layer) | Support(layer):
                text_only = layer.startswith("text.") and not has.text
                if text_only or (isinstance(need, Support) and not has.kinds):
                    return None
                return self._leaf(type(need)(self.backbones.use(layer)))
            case Marks() | KnownMarks():
                return self._leaf(need) if has.kinds else None
            case Text() | Words():
                return self._leaf(need) if has.text else None
            case Mask(None):
                return self._masks(has)
            case Mask(str(layer)):
                return self.resolve(Step(mask_on_grid, Mask(), Support(layer)), has)
            case Known(layer):
                return self.resolve(Step(mask_on_grid, KnownMarks(), Support(layer)), has)
            case Output():
                return self.output(need.kind, need.part, None, has, inherits)
            case Step():
                return self._call(need.function, *[self.resolve(x, has, asker) for x in need.needs])
            case Assembled():
                unit = self._unit(need.unit, need.temperature)
                affinity = self.output("affinity", need.affinity, need.layer, has, inherits)
                values = self.resolve(need.values, has, asker)
                return self._call(Average(unit), self._call(unit.weigh, affinity), values)
            case EachExample():
                return self._each_example(need.need, has, asker)
            case Either(first, second):
                return self.resolve(first, has, asker) or self.resolve(second, has, asker)
        raise PgmaError(f"{need!r} is not a need: use the classes of pgma.needs.")

    def _unit(self, unit: Part | None, temperature: float | None = None) -> Any:
        unit = unit or Part.of(self.recipe.assembler)
        if temperature is not None and ASSEMBLERS.takes(unit.type, "temperature"):
            unit = Part.of({"type": unit.type, **unit.options, "temperature": temperature})
        return self.parts.get("unit", unit)

    def _masks(self, has: Inputs) -> Node | None:
        node = self.resolve(Marks(), has)
        for kind in sorted(has.kinds - {Kind.MASK}):
            role = "box" if kind is Kind.BOX else "named" if has.text else "bare"
            prior = self.output("prior", Part.of(self.recipe.stand_ins[role]), None, has)
            node = self._call(StandIn(kind), node, self._leaf(Kinds()), prior)
        return node

    def _each_example(self, need: Need, has: Inputs, asker: str | None) -> Node | None:
        # A stand-in may ask this, so within it the marks are the mask.
        node = self.resolve(need, replace(has, kinds=EVERYTHING.kinds), asker)
        if node is None or not has.kinds:
            return None
        leaves = tuple(sorted(node.leaves, key=lambda each: repr(each.leaf)))
        swapped = [Support(x.leaf.layer) if isinstance(x.leaf, Query) else x.leaf for x in leaves]
        return self._call(ForEachExample(node, leaves), *map(self._leaf, swapped))

    # Pairs

    def wire(self, pairs: Collection[Pair], has: Inputs) -> list[Node | None]:
        """A node for each channel, or None where its pair is not wanted or cannot be computed."""
        nodes = self._assemble([slot for slot in self.slots if slot[0] in pairs], has)
        return [nodes.get(slot) if slot[0] in pairs else None for slot in self.slots]

    def _assemble(self, slots: Sequence[Slot], has: Inputs) -> dict[Slot, Node | None]:
        """Nodes for these pairs, after those for any pairs that they carry on."""
        inner = {}
        for pair, layer in slots:
            if isinstance(pair.prior, Pair):
                own = self.parts.layers_of(pair.prior)
                inner[pair, layer] = (pair.prior, layer if layer in own else own[-1])
        first = [slot for slot in slots if slot not in inner]
        if inner:
            nodes = self._assemble(list(dict.fromkeys([*first, *inner.values()])), has)
            return nodes | self._carry({slot: nodes[source] for slot, source in inner.items()}, has)
        priors = {
            (pair, layer): self.output("prior", pair.prior, layer, has)
            for pair, layer in first
            if isinstance(pair.prior, Part)
        }
        return self._carry(priors, has)

    def _carry(self, priors: dict[Slot, Node | None], has: Inputs) -> dict[Slot, Node | None]:
        nodes = {slot: None if slot[0].affinity else prior for slot, prior in priors.items()}
        sharing = defaultdict(list)
        for (pair, layer), prior in priors.items():
            if prior and pair.affinity:
                unit = self._unit(pair.unit)
                affinity = self.output("affinity", pair.affinity, layer, has)
                sharing[unit, self._call(unit.weigh, affinity)].append((pair, layer))
        for (unit, weights), slots in sharing.items():
            product = self._call(Carry(unit), weights, *[priors[slot] for slot in slots])
            start = 0
            for slot in slots:
                stop = start + self.parts.width(*slot)
                nodes[slot], start = self._call(Slice(start, stop), product), stop
        return nodes
