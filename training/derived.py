"""More classes from the same labels: everything that is marked, and all the rest."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pgma.data.labelled import LabelledSet, Sample
from pgma.data.masks import VOID

EVERYTHING, REST = "everything", "rest"


@dataclass(frozen=True, eq=False)
class _Derived(Sample):
    source: Sample

    def mask(self, name: str) -> NDArray[np.uint8]:
        if name not in (EVERYTHING, REST):
            return self.source.mask(name)
        masks = np.stack([self.source.mask(each) for each in self.source.classes])
        inside = (masks == 1).any(axis=0) == (name == EVERYTHING)
        return np.where((masks == VOID).any(axis=0), VOID, inside).astype(np.uint8)


def with_derived(data: LabelledSet, *, union: bool) -> LabelledSet:
    """The set with the class `REST`, and with `EVERYTHING` if `union`. Neither has a name."""
    more = (REST, EVERYTHING) if union else (REST,)
    samples = tuple(_Derived(x.image, x.classes.union(more), x) for x in data.samples if x.classes)
    empty = tuple(x for x in data.samples if not x.classes)
    texts = {**data.texts, **dict.fromkeys(more)}
    return replace(data, samples=samples + empty, classes=data.classes + more, texts=texts)
