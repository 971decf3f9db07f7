"""What a target has to go on."""

from dataclasses import dataclass
from enum import IntEnum


class Kind(IntEnum):
    """What an example is marked with, from the most to the least."""

    MASK = 0
    BOX = 1
    BARE = 2


@dataclass(frozen=True)
class Inputs:
    """Whether a target has a text, and which kinds of example it has."""

    text: bool
    kinds: frozenset[Kind] = frozenset()


EVERYTHING = Inputs(True, frozenset([Kind.MASK]))
