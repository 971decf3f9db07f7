"""Everything that defines a model but its weights."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pgma.registry import Spec
from pgma.tasks import Pair


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model as plain data.

    - `backbones`: by role. `visual` gives the affinities, and `text` the text priors; a CLIP
      `visual` backbone serves as both.
    - `layers`: the layers that pairs are built on; by default the visual backbone's choice.
    - `options`: settings for every use of a component, by its registered name. A list under
      `layer` builds that component on just those layers.
    - `stand_ins`: the support priors that replace the mask of an example that has a `box`, is
      bare but `named`, or is `bare` with no name either.
    - `max_zoom`: how far to zoom in when the examples' target is small or thin.
    - `least_name_recall`: a name is ignored if its text prior covers less of the examples' masks.
    - `named_caution`: taken off the presence logit when a target has both a name and examples,
      where the evidence is strong enough to trade few misses for many false alarms.
    - `unsure_lean`: added to the mask's logits when a target lacks a name or examples. The less
      sure a mask, the further below even odds its IoU is best.
    - `training`: defaults for `pgma.train`.
    """

    name: str
    backbones: Mapping[str, Spec]
    pairs: Sequence[Pair]
    decoder: Spec = "mean"
    assembler: Spec = "gau"
    layers: Sequence[str] = ()
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    stand_ins: Mapping[str, Spec] = field(
        default_factory=lambda: {"box": "box", "named": "support_text", "bare": "common"}
    )
    max_zoom: int = 1
    least_name_recall: float = 0.0
    named_caution: float = 0.0
    unsure_lean: float = 0.0
    training: Mapping[str, Any] = field(default_factory=dict)

    def to_data(self) -> dict[str, Any]:
        """The recipe as JSON data."""
        data = asdict(replace(self, pairs=())) | {"pairs": [each.to_data() for each in self.pairs]}
        if not self.unsure_lean:
            del data["unsure_lean"]  # Saved runs hold digests of recipes that lack it.
        return dict(json.loads(json.dumps(data, default=str)))

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Recipe":
        return cls(**{**data, "pairs": [Pair.of(pair) for pair in data["pairs"]]})
