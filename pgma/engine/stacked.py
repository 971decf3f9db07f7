"""A batch of episodes as two tensors, so that a step's work on it is not done image by image."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from mmengine.registry import FUNCTIONS
from torch import Tensor

from pgma.data.augment import Augmentation
from pgma.data.datasets import Drawn
from pgma.data.labelled import Sample
from pgma.data.pictures import Picture
from pgma.engine.batches import LoadedEpisode, Offer, shrunk_labels
from pgma.engine.channel_drop import Choice
from pgma.models.backbones import Features
from pgma.models.marks import marks_of
from pgma.models.plan import Values
from pgma.predict.encoder import Encoder, from_bytes

# Each process keeps this many images as it has shrunk them: about a megabyte each.
MOST_KEPT = 2000
_kept: WeakKeyDictionary[Sample, dict[int | str, Tensor]] = WeakKeyDictionary()


class Row(NamedTuple):
    """An episode, whose pictures are places in a `Stack`."""

    offer: Offer
    text: str | None
    query: int
    support: tuple[int, ...]
    reversible: bool


@dataclass(frozen=True)
class Stack:
    """`pixels` are (N, side, side, 3) bytes, and `labels` are as `shrunk_labels` gives them."""

    rows: list[Row]
    pixels: Tensor
    labels: Tensor
    augment: Augmentation | None

    @classmethod
    def of(cls, episodes: Sequence[LoadedEpisode | Drawn], side: int) -> Self:
        rows, views = [], list[tuple[Tensor, Tensor]]()
        for each in episodes:
            if isinstance(each, Drawn):
                episode, offer = each.episode, Offer.of(each)
                own = [_view(x, episode.name, side) for x in (episode.query, *episode.supports)]
                masked, present = len(episode.supports), episode.name in episode.query.classes
            else:
                offer, masked, present = each.offer, len(each.masks), bool((each.target == 1).any())
                pixels = [picture.pixels(side) for picture in (each.query, *each.support)]
                own = list(zip(pixels, each.labels.half(), strict=True))
            query, *support = range(len(views), len(views) + len(own))
            rows.append(Row(offer, each.text, query, tuple(support), present and masked == 1))
            views += own
        images, labels = map(torch.stack, zip(*views, strict=True))
        return cls(rows, images, labels, episodes[0].augment)

    def pin_memory(self) -> Self:
        return replace(self, pixels=self.pixels.pin_memory(), labels=self.labels.pin_memory())

    def both_ways(self) -> list[Row]:
        """The rows, and then each that has one example again, with that as its query."""
        turned = (x for x in self.rows if x.reversible)
        return [*self.rows, *(x._replace(query=x.support[0], support=(x.query,)) for x in turned)]


class Reader:
    """Augments a stack on the model's device, and then gives the inputs of any of its rows."""

    def __init__(self, stack: Stack, encoder: Encoder) -> None:
        self.stack, self.encoder, self.model = stack, encoder, encoder.model
        self.images = from_bytes(send(stack.pixels, self.model.device))
        self.labels = send(stack.labels, self.model.device).float()
        if stack.augment:
            self.images, self.labels = stack.augment(self.images, self.labels)

    def __call__(self, rows: Sequence[Row], choice: Choice) -> tuple[Values, Tensor]:
        """What a task starts from on some rows with equally many shots, and their truth."""
        plan, queries = choice.plan, [each.query for each in rows]
        shown = [place for each in rows for place in each.support if choice.has.kinds]
        if set(shown) == set(queries):
            features = self._encode(queries, {*plan.query_layers, *plan.support_layers})
            order = [queries.index(place) for place in shown]
            support = {layer: _take(features[layer], order) for layer in plan.support_layers}
        else:
            features = self._encode(queries, plan.query_layers)
            support = self._encode(shown, plan.support_layers)
        marks = kinds = None
        for kind in choice.has.kinds:
            marks = marks_of(_take(self.labels, shown)[:, 0].unflatten(0, (len(rows), -1)), kind)
            kinds = torch.full(marks.shape[:2], int(kind), device=marks.device)
        text = [each.text for each in rows if each.text and choice.has.text]
        values = self.model.prompt_inputs(plan, support, marks, kinds, text)
        return {**values, **self.model.query_inputs([plan], features)}, _take(self.labels, queries)

    def _encode(self, places: Sequence[int], layers: Collection[str]) -> Features:
        # An augmented image never comes up again, so it would only fill the cache.
        if self.encoder.cache and not self.stack.augment:
            return self.encoder([Picture(self.stack.pixels[x].numpy()) for x in places], layers)
        with self.model.autocast():
            return self.model.backbones(_take(self.images, places), layers)


def send(values: Tensor, device: torch.device) -> Tensor:
    """Values on a device, with no wait for the work that a GPU has yet to do."""
    on_cuda = device.type == "cuda"
    return (values.pin_memory() if on_cuda else values).to(device, non_blocking=on_cuda)


def _take(maps: Tensor, places: Sequence[int]) -> Tensor:
    """Some of (N, C, h, w) maps, channels last."""
    chosen = send(torch.tensor(places, dtype=torch.long), maps.device)
    return maps.movedim(1, -1).index_select(0, chosen).movedim(-1, 1)


def _view(sample: Sample, name: str, side: int) -> tuple[Tensor, Tensor]:
    """A sample's pixels, and its labels for one class."""
    own = _kept.setdefault(sample, {}) if len(_kept) < MOST_KEPT else _kept.get(sample, {})
    if not own.keys() >= {side, name}:
        picture = sample.picture()
        own[name] = shrunk_labels(sample.mask_on(picture, name)).half()
        own[side] = own[side] if side in own else picture.pixels(side)
    return own[side], own[name]


@FUNCTIONS.register_module()
def collate_episodes(items: Sequence[Any], sizes: Sequence[int] = ()) -> dict[str, Any]:
    """A batch for `Learner`. With the backbones' `sizes`, it is read and stacked here."""
    episodes = [x if isinstance(x, int | Drawn) else LoadedEpisode.of(x) for x in items]
    if sizes and not isinstance(items[0], int):
        return {"episodes": Stack.of(episodes, max(sizes))}  # type: ignore[arg-type]
    return {"episodes": episodes}
