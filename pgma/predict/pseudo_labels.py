"""A model's own masks for named examples that have only a box, or no label."""

import math
from dataclasses import replace

from pgma.maps import resize
from pgma.predict.encoder import Encoder, Prompt, Shot
from pgma.predict.zoom import not_empty
from pgma.tasks import Inputs, Kind, Task


def pseudo_labelled(encoder: Encoder, prompt: Prompt, task: Task) -> Prompt:
    """The prompt with a mask on each example: where the model finds the name, within any box."""
    return replace(prompt, shots=[_label(encoder, prompt.text, x, task) for x in prompt.shots])


def _label(encoder: Encoder, text: str | None, shot: Shot, task: Task) -> Shot:
    if shot.kind is Kind.MASK or not shot.marks.any():
        return shot
    model, shown = encoder.model, [shot] if shot.kind is Kind.BOX else []
    plan = model.find_plan(task, Inputs(True, frozenset(each.kind for each in shown)))
    if plan is None:
        return shot
    values = encoder.prompt_inputs(plan, [Prompt(text, shown)])
    values.update(encoder.query_inputs([plan], [shot.picture]))
    logits = resize(model.run(plan, values, shared=True).logits[0].cpu(), shot.marks.shape)
    found = not_empty(logits.masked_fill(shot.marks == 0, -math.inf)) > 0
    return Shot(shot.picture, shot.marks * found, Kind.MASK)
