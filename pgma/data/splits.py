"""Holding labelled images or classes out of training, to choose the best weights on."""

from collections.abc import Collection, Sequence

from pgma.data.episodes import seeded, usable_classes
from pgma.data.labelled import LabelledSet
from pgma.errors import PgmaError


def hold_out(
    sets: Sequence[LabelledSet], held: float | Sequence[str], seed: int, unseen: Collection[str]
) -> tuple[list[LabelledSet], list[LabelledSet]]:
    """The sets to train on, and those to validate on: a share of the images, or some classes.

    Held classes stay in the first sets, for the caller to bar as targets.
    """
    if not isinstance(held, int | float):
        apart = [each.only(each.matching(held)) for each in sets]
        if held and not any(map(usable_classes, apart)):
            raise PgmaError("No held-out class is in two images: check the names in hold_out.")
        return list(sets), [each for each in apart if usable_classes(each)]
    # A stack's pages are too alike to lie on both sides.
    images = sorted({sample.image for each in sets for sample in each.samples})
    seeded(seed, "hold out").shuffle(images)
    chosen = set(images[: round(held * len(images))])
    apart = [each.without(unseen).where(lambda sample: sample.image in chosen) for each in sets]
    apart = [each for each in apart if usable_classes(each)]
    # A handful of images has none to spare.
    return [x.where(lambda sample: not apart or sample.image not in chosen) for x in sets], apart
