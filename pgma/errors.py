"""The error that pgma raises for anything a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class PgmaError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the fix."""


class UnknownNameError(PgmaError):
    """A name that matches no component, model, class or setting."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> PgmaError:
    """The error for a wrong name: it offers the near names, or all of them."""
    names = sorted(known)
    near = get_close_matches(name.lower(), names, n=3, cutoff=0.5)
    hint = f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(names)}."
    return UnknownNameError(f"Unknown {kind} {name!r}: {hint}")
