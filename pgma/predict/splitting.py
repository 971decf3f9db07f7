"""A prompt's splitters: teaching them, asking them and keeping them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from pgma.data.masks import VOID
from pgma.data.object_maps import in_order, value_of_each
from pgma.models import Model
from pgma.objects import Objects, Scene, Splitter
from pgma.objects.regions import connected
from pgma.predict.result import Result
from pgma.predict.targets import Target
from pgma.progress import progress_bar
from pgma.registry import SPLITTERS, Spec
from pgma.storage.archive import under

DEFAULT_SPLITTER = "auto"


def _scenes(target: Target) -> Iterator[Scene]:
    for example in target.examples:
        if (mask := example.mask) is not None:
            known, ids = example.known, example.objects
            yield Scene(
                np.asarray(example.picture.image),
                np.where(True if known is None else known, mask, VOID).astype(np.uint8),
                np.zeros(mask.shape, np.int32) if ids is None else in_order(ids),
            )
            example.picture.release()


def make_splitters(
    model: Model,
    objects: Spec | bool,
    targets: Sequence[Target],
    saved: Mapping[str, Tensor] | None,
    progress: bool,
    earlier: Sequence[Splitter] = (),
) -> list[Splitter]:
    """One for each target, or none. They learn from the examples, unless that has been `saved`.

    They go on from what the `earlier` ones learnt.
    """
    if not objects:
        return []
    spec, splitters = DEFAULT_SPLITTER if objects is True else objects, []
    with progress_bar(progress and saved is None) as bar:
        track = partial(bar.track, description="Learning how objects split")
        for number, target in enumerate(targets):
            splitter = SPLITTERS.build(spec, device=model.device, dtype=model.compute_dtype)
            if saved is None:
                splitter.learnt = earlier[number].learnt if earlier else {}
                splitter.learnt = dict(splitter.learn(_scenes(target), track))
            else:
                splitter.learnt = under(f"splitter/{number}/", saved)
            splitters.append(splitter)
    return splitters


def pack_splitters(splitters: Sequence[Splitter]) -> dict[str, Tensor]:
    """Their entries among a saved prompt's tensors."""
    return {
        f"splitter/{number}/{name}": each
        for number, splitter in enumerate(splitters)
        for name, each in splitter.learnt.items()
    }


def split_result(result: Result, splitters: Sequence[Splitter], assume_present: bool) -> Result:
    """The result with its objects. A target may grow only into what no other has won."""
    won = result.labels
    labels, ids, scores = (
        np.zeros_like(won),
        np.zeros(won.shape, np.int32),
        np.zeros(won.shape, "f"),
    )
    for index, splitter in enumerate(splitters):
        if not (own := won == index + 1).any():
            continue
        free = own | ((won == 0) & (labels == 0))
        probability = result.probability(index) * free
        found = splitter.split(result.picture, probability)
        if assume_present and not (found.ids * free).any():
            found = connected(probability)
        taken = free & (found.ids > 0)
        labels[taken], ids[taken] = index + 1, in_order(found.ids * taken)[taken] + ids.max()
        scores[taken] = found.scores[found.ids[taken]] * result.scores[index]
    return result.with_objects(labels, Objects(ids, value_of_each(ids, scores)))
