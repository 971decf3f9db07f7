"""What a head is fitted on, and how closely it looks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from pgma.fitting.filters import STRIDE
from pgma.models import Model
from pgma.predict.prompting import kind_of
from pgma.predict.targets import Example, Target
from pgma.registry import Spec, split_spec
from pgma.tasks import Kind, Task

DEFAULT_HEAD = "pixelwise"
# However many targets share the room, each keeps this many examples.
LEAST_EXAMPLES = 3
MOST_LAYERS = 3
# The pixels a side that a head reads of one view, and of all an image's tiles together.
LEAST_SIDE, MOST_SIDE, MOST_IMAGE_SIDE = 64, 512, 2048


@dataclass(frozen=True)
class FitPlan:
    """A head for the targets at `places` in a prompt.

    It reads these `layers`, and `side` pixels a side, of each tile at `zoom`. For each target,
    `shots` is how many examples show it, and `strengths` how much the head's vote counts.
    """

    head: dict[str, Any]
    places: list[int]
    shots: list[int]
    strengths: list[float]
    layers: list[str]
    zoom: int
    side: int


def masked_examples(target: Target, task: Task, room: int) -> list[Example]:
    """The examples whose masks the task reads: at most `room` that show the target, evenly spread,
    then at most as many that lack it. A box is no outline to learn from.
    """
    masked = [x for x in target.examples if task.kind is not None and kind_of(x, task) is Kind.MASK]
    chosen = []
    for negative in (False, True):
        own = [each for each in masked if each.negative == negative]
        chosen += spread(own, max(room, LEAST_EXAMPLES))
    return chosen


def spread[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spread."""
    places = np.linspace(0, len(items) - 1, np.clip(count, 0, len(items))).round()
    return [items[int(place)] for place in places]


def plan_for(
    model: Model,
    examples: Mapping[int, Sequence[Example]],
    zoom: int,
    head: Spec = DEFAULT_HEAD,
    strengths: Mapping[int, float] | None = None,
) -> FitPlan:
    """The plan for some targets' examples, by place. The head reads no finer than they are."""
    name, options = split_spec(head)
    own = median(math.sqrt(math.prod(x.picture.size)) for each in examples.values() for x in each)
    side = min(own / zoom, MOST_SIDE, MOST_IMAGE_SIDE / zoom)
    return FitPlan(
        head={"type": name, **options},
        places=list(examples),
        shots=[sum(not x.negative for x in each) for each in examples.values()],
        strengths=[(strengths or {}).get(place, 1.0) for place in examples],
        layers=_layers(model),
        zoom=zoom,
        side=STRIDE * math.ceil(max(side, LEAST_SIDE) / STRIDE),
    )


def _layers(model: Model) -> list[str]:
    """A few of the visual maps that the model computes anyway, from early to late."""
    backbone, read = model.backbones["visual"], model.backbones.read["visual"]
    offered = backbone.described().layers
    maps = [name for name in offered if name in read and offered[name].stride < backbone.size]
    return [f"visual.{x}" for x in spread(maps or backbone.described().default_layers, MOST_LAYERS)]
