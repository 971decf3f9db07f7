"""Judging a target's name by its examples."""

from pgma.models.plan import Plan
from pgma.predict.encoder import Encoder, Prompt
from pgma.predict.everyday import are_far_from_everyday
from pgma.priors import TextAgreementPrior
from pgma.tasks import Inputs, Kind


def name_misleads(encoder: Encoder, prompt: Prompt, has: Inputs) -> bool:
    """Whether the name fails to describe what the examples show."""
    model, recipe = encoder.model, encoder.model.recipe
    if not recipe.least_name_recall or (agreement := model.agreement(has)) is None:
        return False
    (maps,) = model.compute([agreement], encoder.prompt_inputs(Plan([agreement], []), [prompt]))
    if float(maps[0, TextAgreementPrior.RECALL]) < recipe.least_name_recall:
        return True
    # In an everyday photo even a vague name helps, and so it does beside a mere box.
    vague = float(maps[0, TextAgreementPrior.PRECISION]) < recipe.least_name_precision
    pictures = [shot.picture for shot in prompt.shots]
    return vague and has.kinds == {Kind.MASK} and are_far_from_everyday(encoder, pictures)
