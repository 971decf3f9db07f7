"""A head fitted on a prompt's examples: fitting it, asking it and keeping it."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pgma.data.pictures import Picture
from pgma.files import digest
from pgma.fitting import Head, vote
from pgma.models import Model
from pgma.predict.encoder import Encoder
from pgma.predict.fit_plan import FitPlan
from pgma.predict.targets import Example
from pgma.predict.views import channels, example_views, look
from pgma.predict.zoom import Mosaic, tiles
from pgma.progress import progress_bar
from pgma.registry import HEADS
from pgma.storage.archive import under
from pgma.storage.prompts import SavedPrompt

SEED = 0
WARM_EFFORT = 0.5


@dataclass(frozen=True)
class Fitted:
    """`key` is a digest of the plan, and of the fit that this one went on from."""

    plan: FitPlan
    head: Head
    key: str

    def refine(self, encoder: Encoder, picture: Picture, logits: Sequence[Tensor]) -> list[Tensor]:
        """Each target's logits, with the head's vote on those that the decoder has found.

        So a head redraws masks, and never raises an alarm of its own.
        """
        plan, refined = self.plan, list(logits)
        found = [index for index, place in enumerate(plan.places) if logits[place].max() > 0]
        for index, own in zip(found, self.logits(encoder, picture, found), strict=True):
            place = plan.places[index]
            refined[place] = vote(logits[place], own, plan.shots[index], plan.strengths[index])
        return refined

    def logits(self, encoder: Encoder, picture: Picture, outputs: Sequence[int]) -> list[Tensor]:
        """Some of the head's own maps."""
        boxes = tiles(picture.size, self.plan.zoom)
        mosaics = [Mosaic(picture.size, boxes[0], self.plan.side) for _ in outputs]
        for box, features, image in look(encoder, self.plan, picture, boxes) if outputs else ():
            with torch.no_grad(), encoder.model.autocast():
                maps = self.head(features, image)[0].to("cpu", torch.float32)
            for index, mosaic in zip(outputs, mosaics, strict=True):
                mosaic.add(maps[index], box)
        return [each.blended() for each in mosaics]

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The entries of a saved prompt's header and tensors."""
        tensors = {f"head/{name}": each for name, each in self.head.state_dict().items()}
        return {"fitted": {"plan": asdict(self.plan), "key": self.key}}, tensors

    @staticmethod
    def unpack(saved: SavedPrompt) -> Fitted | None:
        """A saved prompt's head, if it has one."""
        if (entry := saved.header.get("fitted")) is None:
            return None
        plan = FitPlan(**entry["plan"])
        head = _build(saved.model, plan)
        head.load_state_dict(under("head/", saved.tensors))
        return Fitted(plan, head.eval().to(saved.model.device), entry["key"])


def fit_head(
    encoder: Encoder,
    plan: FitPlan,
    examples: Sequence[Sequence[Example]],
    *,
    start: Fitted | None = None,
    effort: float = 1.0,
    progress: bool,
) -> Fitted:
    """Fit a head on each target's examples, going on from `start` if that reads and gives alike."""
    if start and _purpose(start.plan) == _purpose(plan):
        # Its filters must keep their scale.
        plan, effort = replace(plan, side=start.plan.side), WARM_EFFORT
    else:
        start = None
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        progress_bar(progress) as bar,
    ):
        # On the CPU whatever the device: a head is small, and its steps then repeat exactly.
        head = copy.deepcopy(start.head).cpu() if start else _build(encoder.model, plan)
        head.train().fit(
            example_views(encoder, plan, examples),
            torch.Generator().manual_seed(SEED),
            warm=start is not None,
            effort=effort,
            track=partial(bar.track, description="Fitting on the examples"),
        )
    key = digest([asdict(plan), start and start.key])
    return Fitted(plan, head.eval().to(encoder.model.device), key)


def _purpose(plan: FitPlan) -> object:
    return plan.head, plan.places, plan.zoom


def _build(model: Model, plan: FitPlan) -> Head:
    return HEADS.build(plan.head, channels=channels(model, plan), targets=len(plan.places))
