"""Running a graph of computations, each at most once."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from pgma.needs import Marks, Query, Support, Text, Words


@dataclass(frozen=True, eq=False)
class Node:
    """A function of other nodes, or an input that `leaf` describes."""

    function: Callable[..., Tensor] | None = None
    inputs: tuple[Node, ...] = ()
    leaf: object = None

    @cached_property
    def leaves(self) -> frozenset[Node]:
        if self.function is None:
            return frozenset([self])
        return frozenset().union(*(node.leaves for node in self.inputs))

    @cached_property
    def sees_query(self) -> bool:
        return any(isinstance(node.leaf, Query) for node in self.leaves)

    @cached_property
    def sees_prompt(self) -> bool:
        return any(not isinstance(node.leaf, Query) for node in self.leaves)

    @cached_property
    def holds_for_any_prompt(self) -> bool:
        return self.sees_query and all(isinstance(x.leaf, Query | Words) for x in self.leaves)

    @cached_property
    def prompt_nodes(self) -> frozenset[Node]:
        """The values of a prompt's encoding that it depends on."""
        return frozenset(_prompt_side([self]))


type Values = MutableMapping[Node, Tensor]


def compute(node: Node, values: Values) -> Tensor:
    """A node's value. `values` holds the inputs, and keeps all that is computed on the way."""
    if node not in values:
        assert node.function is not None, f"no value for {node.leaf}"
        values[node] = node.function(*(compute(each, values) for each in node.inputs))
    return values[node]


def compute_sparingly(nodes: Sequence[Node], values: Values) -> list[Tensor]:
    """Some nodes' values. Any other leaves `values` after its last use, which frees its memory."""
    order = dict.fromkeys(behind(nodes))
    last_use = {each: node for node in order for each in node.inputs}
    for node in order:
        compute(node, values)
        for spent in {each for each in node.inputs if last_use[each] is node}.difference(nodes):
            del values[spent]
    return [values[node] for node in nodes]


def query_side(values: Values) -> Values:
    """The values that hold for any prompt: those of the query, alone or with fixed words."""
    return {node: value for node, value in values.items() if node.holds_for_any_prompt}


def _prompt_side(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from _prompt_side(node.inputs) if node.sees_query else [node]


class Plan:
    """What a model computes for one task and one kind of target.

    `channels` has None for each that is dropped, and `extras` is what else the decoder takes.
    `prompt_nodes` are the last values that do not depend on the query: a prompt's encoding.
    `inputs` are the query's features and then those.
    """

    def __init__(self, channels: Sequence[Node | None], extras: Sequence[Node]) -> None:
        self.channels, self.extras = list(channels), list(extras)
        outputs = [node for node in (*channels, *extras) if node is not None]
        self.prompt_nodes = list(dict.fromkeys(_prompt_side(outputs)))
        self.leaves = {each.leaf: each for node in outputs for each in node.leaves}
        self.query_layers = sorted(x.layer for x in self.leaves if isinstance(x, Query))
        self.inputs = [*(self.leaves[Query(x)] for x in self.query_layers), *self.prompt_nodes]
        self.support_layers = sorted(x.layer for x in self.leaves if isinstance(x, Support))
        self.vocabularies = [x for x in self.leaves if isinstance(x, Words)]
        self.named_and_shown = Text() in self.leaves and Marks() in self.leaves

    def describe(self) -> list[str]:
        """What each of `prompt_nodes` is, in words that are the same in every process."""
        return [_describe(node) for node in self.prompt_nodes]


def _describe(node: Node) -> str:
    maker = node.function or node.leaf
    name = getattr(maker, "__qualname__", type(maker).__name__) + getattr(node.leaf, "layer", "")
    return f"{name}({', '.join(map(_describe, node.inputs))})"


def behind(nodes: Iterable[Node]) -> Iterator[Node]:
    """Some nodes and all that they depend on, each after its inputs. A shared node recurs."""
    for node in nodes:
        yield from behind(node.inputs)
        yield node
