"""A line in memory for each result, so that thousands can be listed with no file read."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pgma.data.records import Record, Records
from pgma.files import digest


class Entry(NamedTuple):
    """`found` are the classes that cover some of the image. `revision` follows its labels."""

    source: str
    corrected: bool
    certainty: float
    made_from: str
    names: tuple[str, ...]
    found: tuple[str, ...]
    bands: list[int] | None
    revision: str
    counts: dict[str, int] | None

    @staticmethod
    def of(record: Record) -> Entry:
        facts = record.facts
        return Entry(
            record.source,
            record.corrected,
            facts["certainty"],
            record.made_from,
            record.names,
            tuple(name for name, area in zip(record.names, facts["areas"], strict=True) if area),
            record.bands,
            digest(
                [
                    record.labels,
                    record.objects,
                    record.names,
                    record.photo.get("key"),
                    facts.get("boxes"),
                ]
            ),
            facts["counts"] if record.objects else None,
        )


class IndexedRecords(Records):
    """Records whose `entries`, by name, follow all that is written through them."""

    def __init__(self, out: Path, note: Callable[[str], None]) -> None:
        super().__init__(out, note)
        self.entries: dict[str, Entry] = {}

    def index(self, record: Record) -> None:
        if record.source:
            self.entries[record.name] = Entry.of(record)

    def save(self, record: Record) -> None:
        super().save(record)
        self.index(record)

    def remove(self, record: Record, reason: str) -> None:
        super().remove(record, reason)
        self.entries.pop(record.name, None)

    def forget_deleted(self) -> None:
        """Drop the entries whose records another program has removed."""
        self.entries = {name: x for name, x in self.entries.items() if self._path(name).exists()}

    def corrected(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.entries.copy().items() if entry.corrected}
