"""What an output folder holds, for the files that cover all of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pgma.data.records import Record, Records
from pgma.labelling.image_files import copy_file


@dataclass(frozen=True)
class Contents:
    """The results, by their `names`, and why each of the `skipped` photos has none.

    Records are read as they are needed, so that memory stays flat.
    """

    records: Records
    names: Sequence[str]
    classes: Sequence[str]
    skipped: Sequence[str]

    def each(self, names: Iterable[str] | None = None) -> Iterator[Record]:
        return filter(None, map(self.records.get, self.names if names is None else names))

    def with_copies(self, format: str) -> Iterator[tuple[Record, str]]:
        """The results of whose photo a format has a copy, and the copy's path in the folder."""
        pairs = ((record, copy_file(record, format)) for record in self.each())
        return ((record, copy) for record, copy in pairs if copy in record.files)


def scored_classes(record: Record) -> list[tuple[str, float, float]]:
    """The name, score and area of each class that was looked for in an image."""
    rows = zip(record.names, record.facts["scores"], record.facts["areas"], strict=True)
    return [row for row in rows if row[1] is not None]
