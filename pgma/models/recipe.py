"""Everything that defines a model but its weights."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pgma.errors import PgmaError, unknown_name
from pgma.registry import Spec
from pgma.tasks import PRESETS, Pair, PairLike, Task


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model as plain data.

    - `backbones`: by role. `visual` gives the affinities, and `text` the text priors; a CLIP
      `visual` backbone serves as both.
    - `tasks`: the pairs of each preset. One that is left out gets every pair that it can feed.
    - `layers`: the layers that pairs are built on; by default the visual backbone's choice.
    - `options`: settings for a component wherever a pair or a stand-in names it, by its registered
      name. A list under `layer` builds that component on just those layers.
    - `inheriting`: the components whose needs take those options too.
    - `stand_ins`: the support priors that replace the mask of an example that has a `box`, is
      bare but `named`, or is `bare` with no name either.
    - `pseudo_labels`: whether prompting gives a named target's boxed and bare examples the model's
      own masks, in place of those priors.
    - `max_zoom`: how far to zoom in when the examples' target is small or thin.
    - `second_looks`: how many crops round its small finds an image may get.
    - `redrawing`: the weights with which `pgma.predict.redrawing` counts SAM's outlines, if at all.
    - `least_name_recall`: a name is ignored if its text prior covers less of the examples' masks.
    - `least_name_precision`: far from everyday photos, so is one with less of its prior on them.
    - `presence_bias`: added to the presence logit when a target has both a name and examples.
      The evidence is then stronger, so misses and false alarms balance at another threshold.
    - `logit_bias`: added to the mask's logits when a target lacks a name or examples. The less
      sure a mask, the further below even odds its IoU is best. Training sees neither bias.
    - `certainty`: the weights with which `pgma.predict.certainty` predicts a mask's IoU.
    - `training`: defaults for `pgma.train`.
    """

    name: str
    backbones: Mapping[str, Spec]
    pairs: Sequence[Pair]
    tasks: Mapping[str, Sequence[PairLike]] = field(default_factory=dict)
    decoder: Spec = "mean"
    assembler: Spec = "gau"
    layers: Sequence[str] = ()
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    inheriting: Sequence[str] = ("high_order_cross", "high_order_self")
    stand_ins: Mapping[str, Spec] = field(
        default_factory=lambda: {"box": "box", "named": "support_text", "bare": "common"}
    )
    pseudo_labels: bool = False
    max_zoom: int = 1
    second_looks: int = 0
    redrawing: Sequence[float] = ()
    least_name_recall: float = 0.0
    least_name_precision: float = 0.0
    presence_bias: float = 0.0
    logit_bias: float = 0.0
    certainty: Sequence[float] = (0, 1, 0, 0, 2, -1.5)
    training: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tasks = {name: Task(name, pairs).pairs for name, pairs in self.tasks.items()}
        vars(self).update(pairs=Task(self.name, self.pairs).pairs, tasks=tasks)
        for name, pairs in tasks.items():
            if name not in PRESETS:
                raise unknown_name("preset", name, PRESETS)
            if lacking := [pair for pair in pairs if pair not in self.pairs]:
                raise PgmaError(f"The preset {name} lists {lacking[0]}: add that to `pairs` too.")

    def to_data(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON data."""
        return dict(json.loads(json.dumps(vars(self), default=_plain)))


def pairs_and_presets(by_name: Sequence[PairLike], *, every: Sequence[PairLike]) -> dict[str, Any]:
    """A recipe's pairs and presets: `zss` builds `by_name`, and the others `every` pair."""
    return {"pairs": every, "tasks": dict.fromkeys(PRESETS, every) | {"zss": by_name}}


def _plain(value: object) -> object:
    return value.to_data() if isinstance(value, Pair) else str(value)
