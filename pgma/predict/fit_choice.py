"""Choosing which of a prompt's targets get a fitted head."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from pgma.backbones import DinoV2
from pgma.data.regions import boxes_around, shrink
from pgma.errors import PgmaError
from pgma.models import Model
from pgma.predict.encoder import Encoder
from pgma.predict.everyday import are_far_from_everyday
from pgma.predict.fit_plan import DEFAULT_HEAD, masked_examples, plan_for, spread
from pgma.predict.fit_trial import FOLDS, USUAL_STRENGTH, try_heads
from pgma.predict.fitted import Fitted, fit_head
from pgma.predict.prompting import Encoding
from pgma.predict.targets import Example, Target
from pgma.predict.zoom import GRID
from pgma.registry import Spec
from pgma.tasks import Task

type Fit = bool | Spec
"""True, False, "auto", or the head to fit."""

# The targets share this many examples, so that time and memory are bounded.
EXAMPLES_TO_FIT_ON = 100


class _Shape(NamedTuple):
    """A target on a backbone's grid: the cells it touches, how full they are, and its pieces."""

    cells: float
    fill: float
    pieces: float

    @classmethod
    def of(cls, examples: Sequence[Example]) -> _Shape:
        """The median of the examples that show it."""
        each = []
        for mask in (np.asarray(x.mask) for x in examples if not x.negative):
            cells = shrink(mask, GRID)
            fill = float(cells.square().sum() / cells.sum())
            each.append((int(cells.count_nonzero()), fill, len(boxes_around(mask))))
        return cls(*map(median, zip(*each, strict=True)))

    @property
    def scattered(self) -> bool:
        """Whether it is several small things, which are seen better in tiles."""
        return self.pieces >= 6 and self.fill < 0.8

    @property
    def intricate(self) -> bool:
        """Whether it is crowded or thin all over an image, so that one example shows it often."""
        return self.cells >= 24 and self.fill < (0.8 if self.pieces >= 12 else 0.4)


def is_scattered(target: Target, task: Task) -> bool:
    """Whether the examples' masks, of which there must be some, show several small things."""
    return _Shape.of(masked_examples(target, task, EXAMPLES_TO_FIT_ON)).scattered


def fit_prompt(
    encoder: Encoder,
    task: Task,
    targets: Sequence[Target],
    encodings: Sequence[Encoding],
    *,
    fit: Fit,
    zoom: int | None,
    start: Fitted | None,
    progress: bool,
) -> Fitted | None:
    """The head that `fit` asks for, if any."""
    model, auto = encoder.model, fit == "auto"
    if fit is False or (auto and not _suits(model)):
        return None
    room = EXAMPLES_TO_FIT_ON // len(targets)
    masked = {place: masked_examples(target, task, room) for place, target in enumerate(targets)}
    shapes = {place: _Shape.of(own) for place, own in masked.items() if own and not own[0].negative}
    if not (shapes or auto):
        raise PgmaError("There is no mask to fit on: add an example with one, or do not fit.")

    strengths = {place: 1.0 if own.intricate else USUAL_STRENGTH for place, own in shapes.items()}
    if auto:
        earlier = dict(zip(start.plan.places, start.plan.strengths, strict=True)) if start else {}
        doubtful = []
        for place, shape in shapes.items():
            seen = [each.picture for each in spread(masked[place], FOLDS)]
            kept = earlier.get(place) == USUAL_STRENGTH
            if shape.intricate or kept or are_far_from_everyday(encoder, seen):
                continue
            if sum(not each.negative for each in masked[place]) < FOLDS:
                strengths[place] = 0
            elif encodings[place].zoom == 1:
                doubtful.append(place)
        if doubtful:
            named = [encodings[place].plan.named_and_shown for place in doubtful]
            found = try_heads(encoder, task, [targets[x] for x in doubtful], named, progress)
            strengths |= zip(doubtful, found, strict=True)
    if not (chosen := {place: masked[place] for place in shapes if strengths[place]}):
        return None

    tiled = any(shapes[place].scattered for place in chosen) and model.recipe.max_zoom > 1
    closest = zoom or max(2 if tiled else 1, *(encodings[place].zoom for place in chosen))
    head = DEFAULT_HEAD if isinstance(fit, bool) or auto else fit
    plan = plan_for(model, chosen, closest, head, strengths)
    return fit_head(encoder, plan, list(chosen.values()), start=start, progress=progress)


def _suits(model: Model) -> bool:
    """Whether fitting is known to help the model. The papers' recipes stay as published."""
    backbone = model.backbones["visual"]
    return isinstance(backbone, DinoV2) and backbone.weights != "random"
