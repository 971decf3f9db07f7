"""What every prior promises."""

from typing import ClassVar

from pgma.needs import Component, Side


class Prior(Component):
    """Maps in [0, 1] that say where the target is likely to be.

    `forward` takes the tensors that `needs` lists. A query prior returns (B, width, h, w) and a
    support prior (B, K, width, h, w), on any grid, finite even for constant features and empty
    masks, and whatever the order of the examples.

    A constructor that takes `layer` is called for each of the model's layers; one that takes
    `layers` gets them all.
    """

    side: ClassVar[Side] = "query"
    width: int = 1
