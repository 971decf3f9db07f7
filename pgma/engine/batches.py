"""A dataset's episodes in the one form that training reads, made in the loader's workers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.augment import Augmentation
from pgma.data.datasets import Drawn
from pgma.data.masks import VOID
from pgma.data.pictures import Picture
from pgma.data.regions import shrink
from pgma.errors import PgmaError, unknown_name
from pgma.models.marks import marks_of
from pgma.predict.encoder import Prompt, Shot
from pgma.tasks import Inputs, Kind

KEYS = ("query", "target", "support", "masks", "text", "name", "misnamed", "augment")


@dataclass(frozen=True)
class Offer:
    """What an episode gives a task to choose from."""

    has: Inputs
    misnamed: bool
    has_negative: bool

    @classmethod
    def of(cls, drawn: Drawn) -> Offer:
        episode = drawn.episode
        negative = any(episode.name not in each.classes for each in episode.supports)
        return cls(Inputs(drawn.text is not None, frozenset([Kind.MASK])), drawn.misnamed, negative)


@dataclass(frozen=True)
class LoadedEpisode:
    """`masks` is empty for bare examples. A mask is 1 on the class, and 255 where it is void."""

    query: Picture
    target: NDArray[np.uint8]
    support: list[Picture]
    masks: list[NDArray[np.uint8]]
    text: str | None
    name: str
    misnamed: bool
    augment: Augmentation | None

    @classmethod
    def of(cls, item: Any) -> LoadedEpisode:
        """A dataset's item, checked."""
        if not isinstance(item, Mapping) or not {"query", "target"} <= item.keys():
            raise PgmaError(
                "A dataset's item must be a dict with `query` and `target`, and with `support` and "
                "`masks`, or `text`, or all three."
            )
        for key in item.keys() - KEYS:
            raise unknown_name("key of an episode", key, KEYS)
        shown, marked = (() if item.get(x) is None else item[x] for x in ("support", "masks"))
        if len(marked) not in (0, len(shown)):
            raise PgmaError(f"An episode has {len(marked)} masks: give one for each example.")
        query, support = Picture.of(item["query"]), [Picture.of(each) for each in shown]
        masks = [_mask(each, on, "mask") for each, on in zip(marked, support, strict=False)]
        target, text = _mask(item["target"], query, "target"), item.get("text") or None
        name = str(item.get("name", text))
        if masks and not any((each == 1).any() for each in masks):
            raise PgmaError(
                "No mask of an episode shows its class: mark it with 1, as 255 is void."
            )
        misnamed, augment = bool(item.get("misnamed")), Augmentation.of(item.get("augment"))
        return cls(query, target, support, masks, text, name, misnamed, augment)

    @cached_property
    def offer(self) -> Offer:
        kinds = [Kind.MASK if self.masks else Kind.BARE] if self.support else []
        negative = any(not (each == 1).any() for each in self.masks)
        return Offer(Inputs(self.text is not None, frozenset(kinds)), self.misnamed, negative)

    @cached_property
    def labels(self) -> Tensor:
        """(1 + K, 2, H, W): the query's and the examples', shrunk. A bare example is all ones."""
        masks = self.masks or [np.ones((1, 1), np.uint8)] * len(self.support)
        return torch.stack([shrunk_labels(each) for each in (self.target, *masks)])

    def prompt(self, has: Inputs) -> Prompt:
        """As much of the episode as a task reads."""
        shots = [
            Shot(picture, marks, kind)
            for kind in has.kinds
            for picture, marks in zip(
                self.support, marks_of(self.labels[None, 1:, 0], kind)[0], strict=True
            )
        ]
        return Prompt(self.text if has.text else None, shots)


def shrunk_labels(mask: NDArray[np.uint8]) -> Tensor:
    """(2, H, W): how much of each cell is the class, and how much is not void."""
    return torch.stack([shrink(mask == 1), shrink(mask != VOID)])


def _mask(mask: Any, picture: Picture, what: str) -> NDArray[np.uint8]:
    values = np.asarray(mask)
    if values.ndim != 2 or not ((values == 0) | (values == 1) | (values == VOID)).all():
        raise PgmaError(
            f"An episode's {what} must be (H, W), with 1 on the class, 255 where it is void and 0 "
            f"elsewhere: give `mask == value`, or `mask > 0.5` for a soft one."
        )
    return picture.align(values.astype(np.uint8), f"An episode's {what}")
