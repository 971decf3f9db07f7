"""What a run has to tell its user."""

from collections.abc import Callable
from dataclasses import dataclass, field

type Listener = Callable[[str], None] | None


@dataclass(frozen=True)
class Summary:
    """How many photos were `labelled` now and `kept` from an earlier run, and what went wrong.

    `corrected` of those kept hold the user's corrections. `notes` name what was not used or moved.
    """

    labelled: int
    kept: int
    failures: list[str]
    corrected: int = 0
    notes: list[str] = field(default_factory=list)


class Report:
    """Collects failures and notes, and passes each on once."""

    def __init__(self, on_failure: Listener = None, on_note: Listener = None) -> None:
        self._on_failure, self._on_note = on_failure, on_note
        self.failures: dict[str, None] = {}
        self.notes: dict[str, None] = {}

    def fail(self, error: Exception | str) -> None:
        _add(str(error), self.failures, self._on_failure)

    def note(self, message: str) -> None:
        _add(message, self.notes, self._on_note)


def _add(message: str, said: dict[str, None], listener: Listener) -> None:
    if listener and message not in said:
        listener(message)
    said[message] = None
