"""The latest episodes, assembled, for several decoders to learn from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched

import torch
from groups import Episode
from library import Library
from torch import Tensor
from views import View, render

import pgma
from pgma.hardware import batch_size
from pgma.models.marks import marks_of
from pgma.tasks import EVERYTHING, Inputs, Kind

type Rows = list[Tensor | None]
"""For some episodes: each channel, or None if it is dropped; the extras; truth; and concept."""


@torch.no_grad()
def assemble(
    model: pgma.Model, library: Library, views: Sequence[View], episodes: Sequence[Episode]
) -> Iterator[tuple[Sequence[Episode], Rows]]:
    """Batches of like episodes, with their rows. Each view passes the backbones once."""
    fss, size = model.tasks["fss"], 2 * batch_size(model.device)
    full = model.plan(fss, EVERYTHING)
    named = {view for x in episodes if x.has.text for view in (x.query, *x.supports)}
    features: dict[str, Tensor] = {}
    truths = []
    for some in batched(range(len(views)), size, strict=False):
        images, truth = render(library, [views[each] for each in some])
        truths.append(truth)
        for role, names in model.backbones.by_role(
            {*full.query_layers, *full.support_layers}
        ).items():
            if not (wanted := [each for each in some if role != "text" or each in named]):
                continue
            places = torch.tensor(wanted).to(model.device)
            with model.autocast():
                found = model.backbones(images[places - some[0]], [f"{role}.{x}" for x in names])
            for layer, x in found.items():
                if layer not in features:
                    features[layer] = x.new_empty(len(views), *x.shape[2:], x.shape[1])
                features[layer][places] = x.permute(0, 2, 3, 1)
    truth = torch.cat(truths)

    def at(places: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        return {layer: features[layer][places.flatten()].permute(0, 3, 1, 2) for layer in layers}

    alike: dict[tuple[Inputs, int], list[Episode]] = defaultdict(list)
    for each in episodes:
        alike[each.has, len(each.supports)].append(each)
    for (has, shots), own in alike.items():
        plan = model.plan(fss, has)
        for batch in batched(own, max(2 * size // max(shots, 2), 1), strict=False):
            table = [[each.concept, each.query, *each.supports] for each in batch]
            concepts, queries, supports = (
                torch.tensor(table).to(model.device).tensor_split([1, 2], 1)
            )
            marks = kinds = known = None
            for kind in has.kinds:
                marks, kinds = marks_of(truth[supports, 0], kind), torch.full_like(supports, kind)
                known = truth[supports, 1] if kind is Kind.MASK else None
            text = [each.text for each in batch if has.text]
            values = model.query_inputs([plan], at(queries, plan.query_layers))
            shown = at(supports, plan.support_layers)
            values.update(model.prompt_inputs(plan, shown, marks, kinds, text, known))
            outputs = model.compute([*plan.channels, *plan.extras], values)
            maps = [x if x is None else x.half() for x in (*outputs, truth[queries[:, 0]])]
            yield batch, [*maps, concepts[:, 0]]


class Replay:
    """A ring of rows, with zeros for dropped channels. `concepts` is -1 where it is empty."""

    def __init__(self, like: Sequence[Rows], size: int) -> None:
        firsts = [next(x for x in column if x is not None) for column in zip(*like, strict=True)]
        self.columns = [x.new_zeros(size, *x.shape[1:]) for x in firsts]
        self.concepts = self.columns[-1].fill_(-1)
        self._next = 0

    def add(self, rows: Rows) -> None:
        count, size = len(rows[-1]), len(self.concepts)  # type: ignore[arg-type]
        places = (torch.arange(count, device=self.concepts.device) + self._next) % size
        for column, values in zip(self.columns, rows, strict=True):
            column[places] = 0 if values is None else values
        self._next += count
