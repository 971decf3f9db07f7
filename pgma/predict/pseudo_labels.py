"""A model's own masks for named examples that have only a box, or no label."""

from dataclasses import replace

from pgma.maps import resize
from pgma.predict.encoder import Encoder, Prompt, Shot
from pgma.tasks import Inputs, Kind, Task


def pseudo_labelled(encoder: Encoder, prompt: Prompt, task: Task) -> Prompt:
    """The prompt with a mask on each example: where the model finds the name, within any box."""
    return replace(prompt, shots=[_label(encoder, prompt.text, x, task) for x in prompt.shots])


def _label(encoder: Encoder, text: str | None, shot: Shot, task: Task) -> Shot:
    model, shown = encoder.model, [shot] if shot.kind is Kind.BOX else []
    plan = model.find_plan(task, Inputs(True, frozenset(each.kind for each in shown)))
    if plan is None or shot.kind is Kind.MASK or not shot.marks.any():
        return shot
    values = encoder.prompt_inputs(plan, [Prompt(text, shown)])
    values.update(encoder.query_inputs([plan], [shot.picture]))
    logits = resize(model.run(plan, values, shared=True).logits[0].cpu(), shot.marks.shape)
    # An example holds the target, so its mask is never empty.
    least = (logits[shot.marks > 0].max() - 1).clamp(max=0)
    return Shot(shot.picture, shot.marks * (logits > least), Kind.MASK)
