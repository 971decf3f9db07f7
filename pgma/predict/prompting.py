"""Encoding a target for a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.pictures import Box
from pgma.data.regions import boxes_around, fill_boxes, shrink
from pgma.models import Model
from pgma.models.plan import Node, Plan, compute_sparingly
from pgma.predict.crops import box_of, small_places
from pgma.predict.encoder import Encoder, Prompt, Shot
from pgma.predict.names import name_misleads
from pgma.predict.pseudo_labels import pseudo_labelled
from pgma.predict.targets import Example, Target
from pgma.predict.zoom import TILES_AN_EXAMPLE, choose_zoom, example_tiles, tiles, usable_zoom
from pgma.tasks import Inputs, Kind, Task

# More examples than this show the target at enough sizes as they are.
CROPPED_EXAMPLES = 3


@dataclass(frozen=True)
class Encoding:
    """A target ready for queries: the values of its plan's `prompt_nodes`, for a batch of one.

    `whole` is for whole images, and `close` for tiles at `zoom`. At a zoom of 1 it is for a second
    look, and is empty if `whole` serves for that too.
    """

    plan: Plan
    whole: list[Tensor]
    zoom: int
    close: list[Tensor]
    name_ignored: bool


def sharing(encodings: Sequence[Encoding]) -> list[Encoding]:
    """The encodings, with one tensor wherever a value equals that of the target before.

    Targets that are marked on the same images then share their affinity with a query.
    """
    last: dict[tuple[str, Node], Tensor] = {}

    def shared(view: str, plan: Plan, values: list[Tensor]) -> list[Tensor]:
        for node, value in zip(plan.prompt_nodes, values, strict=False):
            if not torch.equal(last.setdefault((view, node), value), value):
                last[view, node] = value
        return [last[view, node] for node in plan.prompt_nodes] if values else []

    return [
        replace(x, whole=shared("whole", x.plan, x.whole), close=shared("close", x.plan, x.close))
        for x in encodings
    ]


@contextmanager
def predicting(model: Model) -> Iterator[None]:
    """No gradients, and eval mode even in the midst of a training loop."""
    if was_training := model.training:
        model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        if was_training:
            model.train()


def kind_of(example: Example, task: Task) -> Kind:
    """What a task reads from an example. A negative one stays a mask under any."""
    if example.negative:
        return Kind.MASK
    own = Kind.BOX if example.boxes else Kind.MASK if example.has_mask else Kind.BARE
    return max(own, task.kind or Kind.MASK)


def marks_of(example: Example, kind: Kind) -> NDArray[np.bool_]:
    """An example's mask, filled boxes or ones, at its own size."""
    mask = None if kind is Kind.BARE else example.mask
    if kind is Kind.BOX:
        boxes = (example.boxes or ()) if mask is None else boxes_around(mask)
        return fill_boxes(boxes, example.picture.size)
    return np.ones(example.picture.size[::-1], bool) if mask is None else mask


def _shots(example: Example, kind: Kind, boxes: Sequence[Box]) -> list[Shot]:
    """Some parts of an example, as a task reads them."""
    marks, known = marks_of(example, kind), example.known if kind is Kind.MASK else None
    shots = []
    for box in boxes:
        part = np.s_[box[1] : box[3], box[0] : box[2]]
        own = None if known is None else shrink(known[part])
        shots.append(Shot(example.picture.crop(box), shrink(marks[part]), kind, own))
    return shots


def to_prompt(target: Target, task: Task) -> Prompt:
    """What a task reads from a target."""
    shots = []
    for example in () if task.kind is None else target.examples:
        shots += _shots(example, kind_of(example, task), tiles(example.picture.size, 1))
    return Prompt(target.text if task.text else None, shots)


def inputs_of(target: Target, task: Task) -> Inputs:
    """What a task has to go on for a target."""
    examples = () if task.kind is None else target.examples
    kinds = frozenset(kind_of(each, task) for each in examples)
    return Inputs(task.text and target.text is not None, kinds)


def _cropped(shown: Sequence[tuple[Example, Shot]]) -> list[Shot]:
    """Examples as a second look would crop them, if they are few and their targets small."""
    places = [small_places((shot.marks > 0).numpy()) for _, shot in shown[: CROPPED_EXAMPLES + 1]]
    if len(shown) > CROPPED_EXAMPLES or not all(places):
        return []
    return [
        _shots(example, shot.kind, [box_of(own[0], example.picture.size)])[0]
        for (example, shot), own in zip(shown, places, strict=True)
    ]


def needed_zoom(model: Model, target: Target, task: Task) -> int:
    """The zoom below which the model cannot resolve what the examples mark."""
    kinds = [(x, kind_of(x, task)) for x in target.examples if task.kind is not None]
    marked = (marks_of(x, kind) for x, kind in kinds if kind is not Kind.BARE and not x.negative)
    return choose_zoom(marked, model.recipe.max_zoom)


def encode_target(
    encoder: Encoder, target: Target, task: Task, name: str, zoom: int | None
) -> Encoding:
    """Compute all that does not depend on the query. Call it while `predicting`."""

    def encode(prompt: Prompt) -> list[Tensor]:
        if model.recipe.pseudo_labels and plan.named_and_shown:
            prompt = pseudo_labelled(encoder, prompt, task)
        values = encoder.prompt_inputs(plan, [prompt])
        with model.autocast():
            return compute_sparingly(plan.prompt_nodes, values)

    model, prompt, has = encoder.model, to_prompt(target, task), inputs_of(target, task)
    plan = model.plan(task, has, repr(name))
    unnamed = model.find_plan(task, replace(has, text=False))
    ignored = bool(unnamed) and unnamed is not plan and name_misleads(encoder, prompt, has)
    plan = unnamed if unnamed and ignored else plan
    shown = list(zip(target.examples, prompt.shots, strict=False))
    looks_again = zoom is None and model.recipe.second_looks
    zoom = zoom or needed_zoom(model, target, task)
    whole = encode(prompt)
    if zoom == 1:
        crops = _cropped(shown) if looks_again else []
        return Encoding(
            plan, whole, 1, encode(Prompt(prompt.text, crops)) if crops else [], ignored
        )
    if not shown:
        return Encoding(plan, whole, zoom, whole, ignored)

    shots = []
    for example, shot in shown:
        marks = marks_of(example, shot.kind)
        count = max(TILES_AN_EXAMPLE // len(shown), 1)
        size = example.picture.size
        boxes = tiles(size, 1 if shot.kind is Kind.BARE else usable_zoom(zoom, size))
        shots += _shots(example, shot.kind, example_tiles(marks, boxes, count))
        example.picture.release()
    return Encoding(plan, whole, zoom, encode(Prompt(prompt.text, shots)), ignored)
