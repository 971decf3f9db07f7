"""Working out what clicks and strokes leave unsaid, since a model expects whole masks."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pgma.data.regions import enlarge, shrink
from pgma.maps import mask_on_grid, resize, unit_vectors
from pgma.predict.encoder import Encoder
from pgma.predict.fit_plan import plan_for, spread
from pgma.predict.fitted import fit_head
from pgma.predict.prompting import encode_target, predicting
from pgma.predict.querying import run_prompts
from pgma.predict.targets import Example, Target
from pgma.tasks import Kind, Task

# What looks less like a clicked object than this, from the least alike to itself, is background.
LIKENESS = 0.35
# In cells of the marks' grid: the background round a clicked object, and a void border's reach.
RIM, BORDER = 2, 6
# Examples are filled in so many at a time, beside so many whole masks.
GROUP, TEACHERS = 10, 5
# The head gets this many unknown pixels of the target as background for each stroked one.
DOUBT, EFFORT = 0.2, 0.6
# Neither may outvote the other by much, and from strokes both mark too little.
HEAD_SHARE, MOST_LOGIT, BIAS = 0.2, 6.0, 0.6


def complete(encoder: Encoder, target: Target, task: Task, progress: bool = False) -> Target:
    """The target with strokes grown into masks, and with a background for clicked objects."""
    if task.kind not in (Kind.MASK, Kind.BOX):
        return target
    done = {x: _with_background(encoder, x) for x in target.examples if x.points}
    stroked = [x for x in target.examples if not x.points and _is_stroked(x)]
    whole = [done.get(x, x) for x in target.examples if x.has_mask and x not in stroked]
    groups, text = math.ceil(len(stroked) / GROUP), target.text if task.text else None
    for group in (stroked[start::groups] for start in range(groups)):
        filled = _fill(encoder, group, spread(whole, TEACHERS), text, progress)
        done |= zip(group, filled, strict=True)
    if not done:
        return target
    return Target(target.name, [done.get(x, x) for x in target.examples], target.text)


def _grown(maps: Tensor, cells: int) -> Tensor:
    return F.max_pool2d(maps[None], 2 * cells + 1, 1, cells)[0]


def _with_background(encoder: Encoder, example: Example) -> Example:
    """What looks like the clicked objects stays unknown, as it may be more of their kind."""
    mask, layer = np.asarray(example.mask), encoder.model.graph.parts.layers[-1]
    layer = encoder.model.backbones.use(layer)
    with predicting(encoder.model):
        features = encoder([example.picture], [layer])[layer][0].to("cpu", torch.float32)
    vectors, marks = unit_vectors(features), shrink(mask)
    inside = mask_on_grid(marks, features) >= 0.6
    likeness = vectors @ vectors[inside].mean(dim=0)
    least = likeness.quantile(0.05).lerp(likeness[inside].mean(), LIKENESS)
    unlike = resize(likeness, marks.shape) < least
    background = enlarge((unlike | (_grown(marks, RIM) > 0.5)).float(), example.picture.size) > 0.5
    known = example.known
    return Example.of_arrays(example.picture, mask, known if known is None else known | background)


def _is_stroked(example: Example) -> bool:
    """Whether most of it is unknown, and that includes where its target ends."""
    if example.negative or (known := example.known) is None or known.mean() > 0.5:
        return False
    mask = np.asarray(example.mask)
    on, off = ((shrink(each) > 0).float() for each in (mask, known & ~mask))
    outline = _grown(on, 1) > on
    return bool(_grown(off, BORDER)[outline].mean() < 0.8)


def _doubting(example: Example, share: float) -> Example:
    """With a random share of its unknown pixels as background.

    Strokes miss most kinds of background, and all that lies close round the target. The sample
    covers those, and is too thin to outweigh the strokes where it falls on the target.
    """
    mask = np.asarray(example.mask)
    drawn = np.random.default_rng(0).random(mask.shape, np.float32) < share
    return Example.of_arrays(example.picture, mask, np.asarray(example.known) | drawn)


def _fill(
    encoder: Encoder,
    stroked: Sequence[Example],
    whole: Sequence[Example],
    text: str | None,
    progress: bool,
) -> list[Example]:
    """Each stroked example's mask, as the decoder and a head find it from all the examples."""
    model = encoder.model
    cover = float(np.mean([np.asarray(x.mask).mean() for x in stroked]))
    shown = Target(None, [*stroked, *whole], text)
    with predicting(model):
        encoding = encode_target(encoder, shown, model.task_for(None), "strokes", zoom=1)
    prompt = [(encoding.plan, encoding.whole)]
    decoded = [run_prompts(encoder, [x.picture], prompt)[0].logits[0] for x in stroked]

    area = max(float((torch.stack(decoded) > 0).float().mean()), cover)
    taught = [*(_doubting(x, DOUBT * cover / area) for x in stroked), *whole]
    plan = plan_for(model, {0: taught}, zoom=1)
    fitted = fit_head(encoder, plan, [taught], effort=EFFORT, progress=progress)
    filled = []
    for example, logits in zip(stroked, decoded, strict=True):
        own = fitted.logits(encoder, example.picture, [0])[0].clamp(-MOST_LOGIT, MOST_LOGIT)
        both = resize(logits.clamp(-MOST_LOGIT, MOST_LOGIT), own.shape).lerp(own, HEAD_SHARE)
        found = enlarge(both + BIAS, example.picture.size) > 0
        mask = np.where(np.asarray(example.known), np.asarray(example.mask), found)
        filled.append(Example.of_arrays(example.picture, mask))
    return filled
