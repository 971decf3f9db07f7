"""Encoding a target for a model."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.regions import fill_boxes, shrink
from pgma.errors import PgmaError
from pgma.models.cache import FeatureCache
from pgma.models.graph import Evidence, Kind
from pgma.models.model import AGREEMENT, Model, Prompt, Shot
from pgma.models.plan import Plan
from pgma.predict.targets import Example, Target
from pgma.predict.zoom import TILES_AN_EXAMPLE, choose_zoom, example_tiles
from pgma.priors import TextAgreementPrior
from pgma.tasks import Task


class NothingToGoOnError(PgmaError):
    """A target has the inputs for none of a task's pairs."""


@dataclass(frozen=True)
class Encoding:
    """A target ready for queries: the values of its plan's `prompt_nodes`, for a batch of one.

    `whole` is for whole images, and `close` for tiles at `zoom`.
    """

    plan: Plan
    whole: list[Tensor]
    zoom: int
    close: list[Tensor]
    name_ignored: bool


def kind_of(example: Example, task: Task) -> Kind:
    """What a task reads from an example. A negative one stays a mask under any."""
    if example.negative:
        return Kind.MASK
    own = Kind.BOX if example.boxes else Kind.MASK if example.has_mask else Kind.BARE
    return max(own, {"box": Kind.BOX, "image": Kind.BARE}.get(task.examples, Kind.MASK))


def marks_of(example: Example, kind: Kind) -> NDArray[np.bool_]:
    """An example's mask, filled boxes or ones, at its own size."""
    if example.boxes and kind is Kind.BOX:
        return fill_boxes(example.boxes, example.picture.size)
    mask = example.mask if kind is not Kind.BARE else None
    return np.ones(example.picture.size[::-1], bool) if mask is None else kind.marks(mask)


def to_prompt(target: Target, task: Task) -> Prompt:
    """What a task reads from a target."""
    shots = []
    for example in () if task.examples == "none" else target.examples:
        kind = kind_of(example, task)
        shots.append(Shot(example.picture, shrink(marks_of(example, kind)), kind))
    return Prompt(target.text, shots)


def evidence_of(target: Target, task: Task) -> Evidence:
    examples = () if task.examples == "none" else target.examples
    return Evidence(target.text is not None, frozenset(kind_of(each, task) for each in examples))


def plan_for(model: Model, has: Evidence, task: Task, name: str) -> Plan:
    """The plan that runs a task on a target, or an error that says what is lacking."""
    if plan := model.find_plan(has, task.pairs if task.exact else None):
        return plan
    if has.kinds or not has.text:
        lacks = "other pairs" if has.text else "a name"
        raise NothingToGoOnError(
            f"The task {task.name} has nothing to go on for {name!r}: give it {lacks}."
        )
    raise NothingToGoOnError(
        f"{model.name} cannot find {name!r} from a name alone: add an example, or use base, fast, "
        f"free or a pgma-* model with a CLIP backbone."
    )


def _name_misleads(model: Model, prompt: Prompt, has: Evidence, cache: FeatureCache) -> bool:
    """Whether the name fails to describe what the examples show."""
    least = model.recipe.least_name_recall
    if not least or (agreement := model.graph.resolve(AGREEMENT, has)) is None:
        return False
    (maps,) = model.compute(
        [agreement], model.prompt_inputs(Plan([agreement], []), [prompt], cache)
    )
    return float(maps[0, TextAgreementPrior.RECALL]) < least


@torch.no_grad()
def encode_target(
    model: Model, target: Target, task: Task, name: str, zoom: int | None, cache: FeatureCache
) -> Encoding:
    """Compute all that does not depend on the query."""

    def encode(prompt: Prompt) -> list[Tensor]:
        return model.compute(plan.prompt_nodes, model.prompt_inputs(plan, [prompt], cache))

    prompt = to_prompt(target, task)
    has = evidence_of(target, task)
    plan = plan_for(model, has, task, name)
    unnamed = model.find_plan(replace(has, text=False), task.pairs if task.exact else None)
    ignored = bool(unnamed) and unnamed is not plan and _name_misleads(model, prompt, has, cache)
    plan = unnamed if unnamed and ignored else plan
    shown = list(zip(target.examples, prompt.shots, strict=False))
    if zoom is None:
        marked = (marks_of(e, s.kind) for e, s in shown if s.kind != Kind.BARE and not e.negative)
        zoom = choose_zoom(marked, model.recipe.max_zoom)
    whole = encode(prompt)
    if zoom == 1 or not shown:
        return Encoding(plan, whole, zoom, whole if zoom > 1 else [], ignored)

    shots = []
    for example, shot in shown:
        marks = marks_of(example, shot.kind)
        count = max(TILES_AN_EXAMPLE // len(shown), 1)
        for x0, y0, x1, y1 in example_tiles(marks, 1 if shot.kind is Kind.BARE else zoom, count):
            tile = example.picture.crop((x0, y0, x1, y1))
            shots.append(Shot(tile, shrink(marks[y0:y1, x0:x1]), shot.kind))
        example.picture.release()
    return Encoding(plan, whole, zoom, encode(Prompt(prompt.text, shots)), ignored)
