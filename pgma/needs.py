"""How a component says what its `forward` takes.

A component lists one need for each argument. The model works out which depend only on the
prompt, and computes those once a prompt; and which only on the query, and computes those once
an image. Equal needs are computed once, whoever asks.

B is the batch, K the number of examples. A layer is named `backbone.layer`, as in
`text.values`; without the first part it is the `visual` backbone's.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from pgma.errors import PgmaError
from pgma.registry import Spec, split_spec

type Side = Literal["query", "support"]


@dataclass(frozen=True)
class Part:
    """A registered component with its options, as a hashable value."""

    type: str
    encoded_options: str = "{}"

    @classmethod
    def of(cls, spec: Spec | Part) -> Part:
        if isinstance(spec, Part):
            return spec
        name, options = split_spec(spec)
        try:
            return cls(name, json.dumps(options, sort_keys=True))
        except TypeError:
            raise PgmaError(
                f"The options of {name!r} cannot be saved: use numbers, text, lists and dicts."
            ) from None

    @property
    def options(self) -> dict[str, Any]:
        return dict(json.loads(self.encoded_options))

    @property
    def spec(self) -> Spec:
        return {"type": self.type, **self.options} if self.options else self.type

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.type}({options})" if options else self.type


@dataclass(frozen=True)
class Query:
    """The query's features at a layer: (B, C, h, w)."""

    layer: str


@dataclass(frozen=True)
class Support:
    """The examples' features at a layer: (B, K, C, h, w)."""

    layer: str


@dataclass(frozen=True)
class Mask:
    """Where the target is in each example, in [0, 1]: (B, K, h, w).

    With a layer, it is on that layer's grid and scaled to peak at one. For an example that has
    only a box, or nothing, a prior stands in for the mask.
    """

    layer: str | None = None


@dataclass(frozen=True)
class Marks:
    """What the user drew on each example: its mask, its filled boxes, or ones: (B, K, H, W)."""


@dataclass(frozen=True)
class Known:
    """How much of each cell is marked as the target or as not it, in [0, 1]: (B, K, h, w).

    It is on the layer's grid, and scaled to peak at one. `Mask` is zero on unknown pixels, so the
    background is `(known - mask).clamp(min=0)`.
    """

    layer: str


@dataclass(frozen=True)
class KnownMarks:
    """How much of each cell of `Marks` is known. It has one cell if no pixel is unknown."""


@dataclass(frozen=True)
class Text:
    """The target's name as a unit vector: (B, C)."""


@dataclass(frozen=True)
class Words:
    """Fixed words as unit vectors: (B, len(words), C)."""

    words: tuple[str, ...]


@dataclass(frozen=True, init=False)
class Output:
    """The output of a registered prior or affinity: `Output("affinity", "cross", layer=layer)`.

    It has just the options given here, whatever the recipe sets for that component's pairs.
    """

    kind: Literal["prior", "affinity"]
    part: Part

    def __init__(self, kind: Literal["prior", "affinity"], name: Spec, **options: Any) -> None:
        name, own = split_spec(name)
        vars(self).update(kind=kind, part=Part.of({"type": name, **options, **own}))


@dataclass(frozen=True, init=False)
class Step:
    """`function(*needs)`: one tensor, batch first. It moves work out of `forward` to be shared."""

    function: Callable[..., Tensor]
    needs: tuple[Need, ...]

    def __init__(self, function: Callable[..., Tensor], *needs: Need) -> None:
        object.__setattr__(self, "function", function)
        object.__setattr__(self, "needs", needs)


@dataclass(frozen=True, init=False)
class Assembled:
    """A pair inside a component: `values` carried to the query along an affinity, (B, h, w, C).

    `values` lie on the affinity's source and grid, as (B, h, w, C) for the query or
    (B, K, h, w, C) for the examples, and may be features as well as maps. The model's assemble
    unit weighs them unless `unit` names another, at `temperature` if that unit has one.
    """

    values: Need
    affinity: Part
    layer: str | None
    unit: Part | None
    temperature: float | None

    def __init__(
        self,
        values: Need,
        affinity: Spec,
        *,
        layer: str | None = None,
        unit: Spec | None = None,
        temperature: float | None = None,
    ) -> None:
        own = {"affinity": Part.of(affinity), "unit": unit and Part.of(unit)}
        vars(self).update(own, values=values, layer=layer, temperature=temperature)


@dataclass(frozen=True)
class EachExample:
    """A need of the query, computed with each example in the query's place: (B, K, ...).

    Within it, the needs of the examples give that one example.
    """

    need: Need


@dataclass(frozen=True)
class Either:
    """`first` if the target has what it takes, and otherwise `second`."""

    first: Need
    second: Need


type Need = (
    Query
    | Support
    | Mask
    | Marks
    | Known
    | KnownMarks
    | Text
    | Words
    | Output
    | Step
    | Assembled
    | EachExample
    | Either
)


class Component(nn.Module):
    """A module whose `needs` name the arguments of its `forward`, in order."""

    needs: tuple[Need, ...] = ()
