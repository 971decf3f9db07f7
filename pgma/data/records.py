"""What pgma has written into an output folder, so that it resumes and overwrites only its own."""

import base64
import hashlib
import itertools
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TextIO

import numpy as np
from numpy.typing import NDArray

from pgma.errors import PgmaError
from pgma.files import PARTIAL_SUFFIX, atomic_path

FORMAT_VERSION = 2
RECORDS_FOLDER = ".pgma"
SUPERSEDED_FOLDER = "superseded"
COCO_FILE = "coco.json"
COCO_IMAGES = "coco/images/default"

type State = Literal["missing", "current", "outdated", "changed"]


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def relative_to(path: Path, folder: Path) -> str:
    """A path as seen from a folder, so that the two can move together."""
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # On another Windows drive.
        return path.resolve().as_posix()


def pack_labels(labels: NDArray[Any]) -> str:
    return base64.b64encode(zstd.compress(labels.tobytes())).decode()


def unpack_labels(packed: str, size: tuple[int, int], dtype: type = np.uint8) -> NDArray[Any]:
    length = size[0] * size[1] * np.dtype(dtype).itemsize
    pixels = zstd.ZstdDecompressor().decompress(base64.b64decode(packed), length)
    return np.frombuffer(pixels, dtype).reshape(size[::-1])


@dataclass
class Record:
    """One image's result and its files or, with no `source`, a file or fact of the whole folder."""

    name: str
    source: str = ""
    page: int = 0
    bands: list[int] | None = None
    # What tells the photo from a later one at the same path.
    photo: dict[str, Any] = field(default_factory=dict)
    # A digest of the prompt and the model.
    made_from: str = ""
    corrected: bool = False
    # The packed label map, from which every format is made.
    labels: str = ""
    # The packed ids of its objects, if it has been split. They cover just the labelled pixels.
    objects: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    # By file: the hash of what pgma wrote, and a digest of just the shapes in it.
    files: dict[str, str] = field(default_factory=dict)
    shapes: dict[str, str] = field(default_factory=dict)
    # The hashes of the user's own versions of files, which agree with `labels`.
    edited: dict[str, str] = field(default_factory=dict)
    # While files are being written: the hash of each one's predecessor, or "" if it had none.
    replaced: dict[str, str] = field(default_factory=dict)
    version: int = FORMAT_VERSION

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.facts["size"]
        return width, height

    @property
    def names(self) -> tuple[str, ...]:
        """The classes, as its labels and files number them from 1."""
        return tuple(self.facts["names"])

    @property
    def ids(self) -> NDArray[np.int32] | None:
        return unpack_labels(self.objects, self.size, np.int32) if self.objects else None

    @property
    def yolo_name(self) -> str:
        """YOLO finds labels by replacing the last `images/` of a path, so a name may have none."""
        escaped = re.sub(r"(?i)(?<![^/])(images_*)/", r"\1_/", self.name)
        return str(self.facts.get("yolo_name", escaped))

    @property
    def label_files(self) -> dict[str, str]:
        """By format, the file in which the image's labels can be corrected."""
        return {
            "png": f"{self.name}.png",
            "labelme": f"labelme/{self.name}.json",
            "yolo": f"yolo/labels/{self.yolo_name}.txt",
            "voc": f"voc/SegmentationClass/{self.name}.png",
            "geotiff": f"geotiff/{self.name}.tif",
            "objects": f"objects/{self.name}.png",
        }


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one digest for the photo and the prompt, and its labels only in its files."""
    if f"yolo/labels/{content['name']}.txt" in content["files"]:
        content["facts"]["yolo_name"] = content["name"]
    return content | {"made_from": "", "photo": {}, "labels": "", "version": FORMAT_VERSION}


def _stays_inside(file: str) -> bool:
    return not any(os.path.splitroot(file)[:2]) and ".." not in file.replace(os.sep, "/").split("/")


class Records:
    """The records of one output folder, kept in its `.pgma` folder.

    `note` is told of each file of the user's that is moved aside.
    """

    def __init__(self, out: Path, note: Callable[[str], None] = lambda _: None) -> None:
        self.out, self.note = out, note
        self.folder = out / RECORDS_FOLDER

    def _path(self, name: str) -> Path:
        return self.folder / f"{content_hash(os.fsencode(name))}.json"

    def load(self, path: Path) -> Record | None:
        """The record in a file, or None for what a file manager or a power cut left there."""
        try:
            content = json.loads(path.read_bytes())
            version = int(content["version"])
            if version <= FORMAT_VERSION:
                record = Record(**(_from_format_1(content) if version == 1 else content))
                names = [record.name, record.yolo_name] if record.source else []
                paths = [*names, *record.files, *record.replaced]
                sound = path == self._path(record.name) and all(map(_stays_inside, paths))
                return record if sound else None
        except FileNotFoundError, ValueError, TypeError, KeyError, AttributeError:
            return None
        raise PgmaError(f"{self.out} was written by a newer pgma: upgrade pgma.")

    def get(self, name: str) -> Record | None:
        return self.load(self._path(name))

    def of_file(self, file: str) -> Record | None:
        """The record of a file of the whole folder."""
        return self.get(f"/{file}")

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def _all(self) -> Iterator[Record]:
        return filter(None, map(self.load, self.paths()))

    def __iter__(self) -> Iterator[Record]:
        """Each image's record."""
        return (record for record in self._all() if record.source)

    def written(self) -> set[Path]:
        """Every file that pgma has put here."""
        return {self.out / file for each in self._all() for file in (*each.files, *each.replaced)}

    def source(self, record: Record) -> Path:
        return (self.out.resolve() / record.source).resolve()

    def exists(self, file: str) -> bool:
        """An empty file is what a power cut leaves, unless it is YOLO's "nothing here"."""
        path = self.out / file
        may_be_empty = file.startswith("yolo/") and file.endswith(".txt")
        return path.exists() and (may_be_empty or path.stat().st_size > 0)

    def on_disk(self, file: str) -> str | None:
        return _file_hash(self.out / file) if self.exists(file) else None

    def lacks(self, record: Record, file: str) -> bool:
        """Whether a file has yet to be written for a record."""
        if file in record.replaced:
            return self.state(record, file) in ("missing", "outdated")
        return not (file in record.files and self.exists(file))

    def state(self, record: Record, file: str) -> State:
        """A file is outdated if a killed run left it, and changed if it holds an unread edit."""
        if (held := self.on_disk(file)) is None:
            return "missing"
        if held in (record.files.get(file), record.edited.get(file)):
            return "current"
        return "outdated" if held == record.replaced.get(file) else "changed"

    def save(self, record: Record) -> None:
        with atomic_path(self._path(record.name)) as scratch:
            scratch.write_text(json.dumps(vars(record)))

    def write(self, record: Record, contents: Mapping[str, bytes]) -> None:
        """Write some of an image's files, and remove those that its record no longer lists.

        Nothing is written if a file that has nothing to do with pgma is in the way.
        """
        record.files |= {file: content_hash(content) for file, content in contents.items()}
        with self._replacing(record, list(contents)) as files:
            for file in files:
                with atomic_path(self.out / file) as scratch:
                    scratch.write_bytes(contents[file])

    @contextmanager
    def writing(self, file: str, facts: dict[str, Any] | None = None) -> Iterator[TextIO]:
        """Stream one file of the whole folder, on the same terms."""
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        try:
            with draft.open("w", encoding="utf-8", errors="replace", newline="") as stream:
                yield stream
            record = Record(f"/{file}", facts=facts or {}, files={file: _file_hash(draft)})
            with self._replacing(record, [file]) as files:
                if files:
                    with atomic_path(self.out / file) as scratch:
                        draft.move(scratch)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _replacing(self, record: Record, files: list[str]) -> Iterator[list[str]]:
        """Make way for files, and yield those to write.

        The record is saved ahead of them, so that a killed run knows old and new for its own.
        """
        earlier = self.get(record.name) or Record(record.name)
        # A record that cannot be read still shows that the files of its name began as pgma's.
        unreadable = not earlier.files and self._path(record.name).exists()
        dropped = [x for x in {**earlier.files, **earlier.replaced} if x not in record.files]
        record.replaced, aside = {}, []
        for file in (*files, *dropped):
            held, wanted = self.on_disk(file), record.files.get(file)
            if held == wanted or (held and held == record.edited.get(file)):
                continue
            if held is None or held in (earlier.files.get(file), earlier.replaced.get(file)):
                record.replaced[file] = held or ""
            elif not (unreadable or file in earlier.files or file in earlier.replaced):
                raise PgmaError(
                    f"{self.out / file} is yours, and is left as it is: move it away, or choose "
                    f"another output folder."
                )
            elif wanted != earlier.files.get(file) or file in (
                COCO_FILE,
                *record.label_files.values(),
            ):
                record.replaced[file] = ""
                aside.append(file)
        for file in aside:
            self.set_aside(file, "it no longer matches the masks")
        self.save(record)
        yield [file for file in files if file in record.replaced]
        for file in dropped:
            self._delete(file)
        if record.replaced:
            record.replaced = {}
            self.save(record)

    def _delete(self, file: str) -> None:
        if (path := self.out / file).parent.resolve().is_relative_to(self.out.resolve()):
            path.unlink(missing_ok=True)

    def set_aside(self, file: str, reason: str) -> None:
        """Move a file that holds the user's work to a free place in `superseded/`."""
        later = (f"{SUPERSEDED_FOLDER}/{number}/{file}" for number in itertools.count(2))
        places = itertools.chain([f"{SUPERSEDED_FOLDER}/{file}"], later)
        place = next(each for each in places if not (self.out / each).exists())
        # Its record keeps it from being taken for a photo or a label.
        self.save(Record(f"/{place}", files={place: ""}))
        (self.out / place).parent.mkdir(parents=True, exist_ok=True)
        (self.out / file).replace(self.out / place)
        self.note(f"Your {self.out / file} has moved to {self.out / place}: {reason}.")

    def remove(self, record: Record, reason: str) -> None:
        """Remove a record and its files. Those that hold the user's work are moved aside."""
        work = record.label_files.values() if record.corrected else ()
        for file in {**record.files, **record.replaced}:
            if (held := self.on_disk(file)) is None:
                continue
            if file in work or held not in (record.files.get(file), record.replaced.get(file)):
                self.set_aside(file, reason)
            else:
                self._delete(file)
        self._path(record.name).unlink()
