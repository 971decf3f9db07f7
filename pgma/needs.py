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

Side = Literal["query", "support"]


@dataclass(frozen=True)
class Part:
    """A registered component with its options, as a hashable value."""

    type: str
    encoded_options: str = "{}"

    @classmethod
    def of(cls, spec: "Spec | Part") -> "Part":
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
class Text:
    """The target's name as a unit vector: (B, C)."""


@dataclass(frozen=True)
class Words:
    """Fixed words as unit vectors: (B, len(words), C)."""

    words: tuple[str, ...]


@dataclass(frozen=True, init=False)
class Output:
    """The output of a registered prior or affinity: `Output("affinity", "cross", layer=layer)`."""

    kind: Literal["prior", "affinity"]
    part: Part

    def __init__(self, kind: Literal["prior", "affinity"], name: str, **options: Any) -> None:
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "part", Part.of({"type": name, **options}))


@dataclass(frozen=True, init=False)
class Step:
    """`function(*needs)`: one tensor, batch first. It moves work out of `forward` to be shared."""

    function: Callable[..., Tensor]
    needs: tuple["Need", ...]

    def __init__(self, function: Callable[..., Tensor], *needs: "Need") -> None:
        object.__setattr__(self, "function", function)
        object.__setattr__(self, "needs", needs)


@dataclass(frozen=True)
class Either:
    """`first` if the target has what it takes, and otherwise `second`."""

    first: "Need"
    second: "Need"


Need = Query | Support | Mask | Marks | Text | Words | Output | Step | Either


class Component(nn.Module):
    """A module whose `needs` name the arguments of its `forward`, in order."""

    needs: tuple[Need, ...] = ()
