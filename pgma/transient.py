"""Holding what a module can make again, outside its parameters and its pickle."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Transient[Value]:
    """A value that nobody changes. Copies of its owner share it, and a pickle leaves it out."""

    value: Value | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Transient, ()
