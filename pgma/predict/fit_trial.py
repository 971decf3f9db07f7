"""Trying a head against the decoder, on examples that neither was shown."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgma.data.pictures import Picture
from pgma.data.regions import shrink
from pgma.fitting import vote
from pgma.maps import resize
from pgma.predict.encoder import Encoder
from pgma.predict.fit_plan import masked_examples, plan_for
from pgma.predict.fitted import fit_head
from pgma.predict.prompting import encode_target, predicting
from pgma.predict.querying import run_prompts
from pgma.predict.targets import Example, Target
from pgma.tasks import Task

FOLDS = 3
# A trial shares this many examples between its targets, and fits in this share of the steps.
EXAMPLES_TO_TRY, EFFORT = 36, 0.4
USUAL_STRENGTH = 0.6
STRENGTHS = (0.0, USUAL_STRENGTH / 2, USUAL_STRENGTH)
# The decoder knows a named thing that it finds this well: no head need be tried.
KNOWN_IOU = 0.8
# What a head must add to the IoU, so that chance seldom lets one in: with no name, and with one.
LEAST_GAIN = {False: 0.01, True: 0.03}
SIDE = 256


class _LeftOut(NamedTuple):
    """An example, with (SIDE, SIDE) maps, and the decoder's logits without it."""

    fold: int
    picture: Picture
    truth: Tensor
    known: Tensor
    logits: Tensor


def try_heads(
    encoder: Encoder, task: Task, targets: Sequence[Target], named: Sequence[bool], progress: bool
) -> list[float]:
    """For each target, the strength of vote that does best on its examples, each left out."""
    examples = [masked_examples(x, task, EXAMPLES_TO_TRY // len(targets)) for x in targets]
    keys = dict.fromkeys(each.picture.key for own in examples for each in own)
    folds = {key: index % FOLDS for index, key in enumerate(keys)}
    left_out = [
        list(_decode(encoder, task, target, own, folds))
        for target, own in zip(targets, examples, strict=True)
    ]
    tried = [
        place
        for place, own in enumerate(left_out)
        if not (named[place] and sum(_iou(x.logits, x) for x in own) > KNOWN_IOU * len(own))
    ]
    scores = torch.zeros(len(targets), len(STRENGTHS))
    for fold in range(FOLDS):
        held = {place: [x for x in left_out[place] if x.fold == fold] for place in tried}
        kept = {place: _without(examples[place], folds, fold) for place in tried if held[place]}
        if not kept:
            continue
        plan = plan_for(encoder.model, kept, zoom=1)
        plan = replace(plan, side=min(plan.side, SIDE))
        fitted = fit_head(encoder, plan, list(kept.values()), effort=EFFORT, progress=progress)
        for index, place in enumerate(kept):
            for each in held[place]:
                (own,) = fitted.logits(encoder, each.picture, [index])
                for column, strength in enumerate(STRENGTHS):
                    voted = vote(each.logits, own, len(left_out[place]), strength)
                    scores[place, column] += _iou(voted, each)
                scores[place, 0] += LEAST_GAIN[named[place]]
    return [STRENGTHS[best] for best in scores.argmax(dim=1)]


def _without(examples: Sequence[Example], folds: dict[str, int], fold: int) -> list[Example]:
    return [each for each in examples if folds[each.picture.key] != fold]


def _decode(
    encoder: Encoder, task: Task, target: Target, examples: list[Example], folds: dict[str, int]
) -> Iterator[_LeftOut]:
    for fold in range(FOLDS):
        kept = _without(examples, folds, fold)
        held = [each for each in examples if each not in kept and not each.negative]
        if not held or all(each.negative for each in kept):
            continue
        with predicting(encoder.model):
            encoding = encode_target(encoder, Target(None, kept, target.text), task, "", zoom=1)
        for each in held:
            ((logits, _),) = run_prompts(encoder, [each.picture], [(encoding.plan, encoding.whole)])
            truth, marked = shrink(np.asarray(each.mask), SIDE), each.known
            known = torch.ones_like(truth) if marked is None else shrink(marked, SIDE)
            yield _LeftOut(fold, each.picture, truth, known, logits[0])


def _iou(logits: Tensor, example: _LeftOut) -> float:
    found = resize(logits, example.truth.shape) > 0
    both = example.truth[found].sum()
    return float(both / (example.truth.sum() + example.known[found].sum() - both))
