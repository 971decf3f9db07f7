"""Choosing a model's biases and certainty."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from groups import PHOTOS, Groups
from replay import assemble
from student import Student
from torch import Tensor

import pgma
from pgma.decoders.regional import EDGE_GAIN
from pgma.maps import resize
from pgma.predict.certainty import signs

BIASES = torch.linspace(-1, 1.5, 11)
# Only with both a name and a mask may presence be made bolder than it was trained.
SHIFTS = {True: torch.arange(20, -31, -1) / 10, False: torch.arange(0, -31, -1) / 10}
# With a name and a mask, and without one of them.
FALSE_ALARMS = {True: 0.02, False: 0.045}
# Fewer false alarms may cost the fields this much IoU.
MOST_LOSS = 0.02
# People mostly run a target on images that hold it.
ABSENT_WEIGHT = 0.3


class Outcomes(NamedTuple):
    """A row for each episode. `both` and `either` have a column for each of `BIASES`."""

    concept: Tensor
    named: Tensor
    shots: Tensor
    area: Tensor
    presence: Tensor
    both: Tensor
    either: Tensor
    signs: Tensor

    @property
    def present(self) -> Tensor:
        return self.area > 0

    def where(self, chosen: Tensor) -> Outcomes:
        return Outcomes(*(each[chosen] for each in self))

    def mean_iou(self, shift: float = float("inf")) -> Tensor:
        """For each bias, the mean over classes, if presence has this added."""
        own = self.where(self.present)
        places, found = own.concept.unique(return_inverse=True)[1], own.presence + shift > 0
        either = torch.where(found[:, None], own.either, own.area[:, None])
        both, either = (
            torch.zeros(len(places), len(BIASES)).index_add(0, places, each)[: places.max() + 1]
            for each in (own.both * found[:, None], either)
        )
        return (both / either).mean(dim=0)


@torch.no_grad()
def try_out(groups: Groups, folds: Sequence[Student], rounds: int, views: int) -> Outcomes:
    """Each model on plain episodes: of what it never learnt from, if there is any such."""
    model, rows = folds[0].model, []
    for seed in range(rounds):
        drawn = groups.draw(views, seed=10**6 + seed, plain=True)
        for batch, (*inputs, truth, concepts) in assemble(model, groups.library, *drawn):
            inputs = [x if x is None else x.float() for x in inputs]
            count, has = len(model.channels), batch[0].has
            facts = [torch.full_like(concepts, x) for x in (has.text, len(batch[0].supports))]
            for fold in folds:
                logits, presence = fold.model.eval().decode(inputs[:count], inputs[count:])
                target, valid = resize(truth.float(), logits.shape[-2:])[:, :, None].unbind(dim=1)
                found = logits[:, None] + BIASES.to(logits)[:, None, None] > 0
                both = (found * target).sum(dim=(2, 3))
                either = (found * valid + target).sum(dim=(2, 3)) - both
                area = target.sum(dim=(1, 2, 3))
                row = [concepts, *facts, area, presence, both, either, signs(logits, presence)]
                new = ~fold.allowed[concepts] | fold.allowed[:-1].all()
                rows.append([each[new].cpu() for each in row])
    return Outcomes(*map(torch.cat, zip(*rows, strict=True)))


def choose(outcomes: Outcomes, groups: Groups) -> dict[str, Any]:
    """The mask's bias; and presence's, for a target that is named and shown, and for any other."""
    keys = [key for key, _ in groups.concepts]
    photos = outcomes.where(torch.tensor([x in PHOTOS for x in keys])[outcomes.concept])
    fields = outcomes.where(torch.tensor(["/" in x for x in keys])[outcomes.concept])
    real = Outcomes(*map(torch.cat, zip(photos, fields, strict=True)))
    chosen: dict[str, Any] = {"certainty": _certainty(real)}
    for full in (False, True):
        own, far = (x.where((x.named * x.shots > 0) == full) for x in (photos, fields))
        best = (own.mean_iou() + far.mean_iou()).argmax()
        # Episodes with both are too few to settle a bias of their own.
        chosen.setdefault("mask", BIASES[best].item())
        absent = own.presence[~own.present & (own.shots == 1)]
        shift = 0.0
        for step in SHIFTS[full].tolist():
            if (far.mean_iou() - far.mean_iou(step))[best] > MOST_LOSS and step and not full:
                break
            shift = step
            # Counted softly, since only a few episodes lie near the threshold.
            if (3 * (absent + step)).sigmoid().mean() <= FALSE_ALARMS[full]:
                break
        chosen["full" if full else "other"] = round(shift, 1)
    return chosen


def _certainty(outcomes: Outcomes) -> list[float]:
    own = outcomes.where(outcomes.present | (outcomes.presence > 0))
    even = BIASES.abs().argmin()
    iou = own.both[:, even] / own.either[:, even].clamp(min=1)
    weights = torch.zeros(own.signs.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        counts = torch.where(own.present, 1, ABSENT_WEIGHT)
        total = F.binary_cross_entropy_with_logits(own.signs @ weights, iou, counts)
        (total := total + 1e-4 * weights.square().sum()).backward()
        return total

    optimizer.step(loss)
    return [round(each, 3) for each in weights.tolist()]


def calibrate(model: pgma.Model, chosen: Mapping[str, Any]) -> None:
    """Put the biases that every target gets in the weights, and the rest in the recipe."""
    model.decoder.fine_head.bias.data += chosen["mask"] / EDGE_GAIN
    model.decoder.presence[-1].bias.data += chosen["other"]
    further = round(chosen["full"] - chosen["other"], 1)
    model.recipe = replace(model.recipe, presence_bias=further, certainty=chosen["certainty"])
