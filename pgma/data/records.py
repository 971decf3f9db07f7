"""What pgma has written into an output folder, so that it resumes and overwrites only its own."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from pgma.errors import PgmaError
from pgma.files import atomic_path

FORMAT_VERSION = 1
RECORDS_FOLDER = ".pgma"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32]


def relative_to(path: Path, folder: Path) -> str:
    """A path as seen from a folder, so that the two can move together."""
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # On another Windows drive.
        return path.resolve().as_posix()


@dataclass
class Record:
    """The files written for one image, or with no `source`, one file of the whole folder.

    `files` has the hash of each, and `replaced` those of the files that they were to replace.
    `made_from` is a digest of the image, the prompt and the model.
    """

    name: str
    source: str = ""
    made_from: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    replaced: dict[str, str] = field(default_factory=dict)
    version: int = FORMAT_VERSION


class Records:
    """The records of one output folder, kept in its `.pgma` folder."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._folder = out / RECORDS_FOLDER

    def _path(self, name: str) -> Path:
        return self._folder / f"{_hash(os.fsencode(name))}.json"

    def get(self, name: str) -> Record | None:
        path = self._path(name)
        return Record(**json.loads(path.read_bytes())) if path.exists() else None

    def _all(self) -> Iterator[Record]:
        return (Record(**json.loads(path.read_bytes())) for path in self._folder.glob("*.json"))

    def __iter__(self) -> Iterator[Record]:
        """Each image's record."""
        return (record for record in self._all() if record.source)

    def written(self) -> set[Path]:
        """Every file that pgma has put here."""
        return {self.out / file for each in self._all() for file in (*each.files, *each.replaced)}

    def source(self, record: Record) -> Path:
        return (self.out.resolve() / record.source).resolve()

    def masks(self) -> list[tuple[Path, Path]]:
        """The (image, mask) pairs in the folder."""
        pairs = ((self.source(record), self.out / f"{record.name}.png") for record in self)
        return sorted(pair for pair in pairs if all(map(Path.exists, pair)))

    def _on_disk(self, file: str) -> str | None:
        return _hash_file(path) if (path := self.out / file).exists() else None

    def is_complete(self, record: Record) -> bool:
        """Whether all of a record's files were written. The user may have corrected them since."""
        return all(
            (held := self._on_disk(file)) == written
            or held not in (None, record.replaced.get(file))
            for file, written in record.files.items()
        )

    def write(self, record: Record, contents: Mapping[str, bytes]) -> None:
        """Write an image's files, or none if one would replace a file that is not pgma's."""
        record.files = {file: _hash(content) for file, content in contents.items()}
        self._announce(record)
        for file, content in contents.items():
            with atomic_path(self.out / file) as scratch:
                scratch.write_bytes(content)
        for stale in record.replaced.keys() - contents.keys():
            if (self.out / stale).resolve().is_relative_to(self.out.resolve()):
                (self.out / stale).unlink()
        if record.replaced:
            self._save(replace(record, replaced={}))

    @contextmanager
    def writing(self, file: str) -> Iterator[TextIO]:
        """Stream one file of the whole folder, on the same terms."""
        with atomic_path(self.out / file) as scratch:
            with scratch.open("w", encoding="utf-8", errors="replace", newline="") as stream:
                yield stream
            self._announce(Record(f"/{file}", files={file: _hash_file(scratch)}))

    def _announce(self, record: Record) -> None:
        """Save a record ahead of its files, so that a killed run knows old and new for its own."""
        earlier = self.get(record.name) or Record(record.name)
        contents = record.files
        for file in dict.fromkeys([*contents, *earlier.files, *earlier.replaced]):
            ours = (earlier.files.get(file), earlier.replaced.get(file), record.files.get(file))
            if (held := self._on_disk(file)) is not None and held in ours:
                record.replaced[file] = held
            elif held is not None and file in contents:
                raise PgmaError(
                    f"{self.out / file} is yours or has been edited, and is left as it is: move it "
                    f"away, or choose another output folder."
                )
        self._save(record)

    def _save(self, record: Record) -> None:
        with atomic_path(self._path(record.name)) as scratch:
            scratch.write_text(json.dumps(asdict(record)))
