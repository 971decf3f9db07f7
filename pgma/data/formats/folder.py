"""The files that a user gave as labels, and an account of those that are not used."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pgma.data.images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, find_files
from pgma.data.records import RECORDS_FOLDER
from pgma.errors import PgmaError

IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "image")
_LABEL_SUFFIXES = frozenset(
    {".json", ".geojson", ".xml", ".txt", ".yaml", ".yml", ".csv", ".names"}
    | {".npy", ".npz", ".mat", ".roi", ".zip", ".qpdata", ".jsonl", ".ndjson"}
)
_NOT_LABELS = re.compile(r"readme|licen[cs]e", re.IGNORECASE)
_MOST_NAMED = 20


def listing(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(list(names)[:_MOST_NAMED]) + more


def real_paths(paths: Iterable[Path]) -> list[str]:
    """One spelling for each file, whichever way its folder was reached."""
    real = cache(os.path.realpath)
    return [os.path.join(real(folder), name) for folder, name in map(os.path.split, paths)]


class Walk(NamedTuple):
    """`links` lead nowhere, or back to where they are. `results` are pgma's output folders."""

    files: list[Path]
    links: list[Path]
    results: list[Path]


def walk(root: Path, suffixes: Collection[str]) -> Walk:
    """The files below a folder and its linked folders."""
    files, unfollowed, followed, folders = [], list[Path](), set[str](), [root]
    results = []
    for folder in folders:
        files += find_files(folder, suffixes)
        for parent, names, _ in folder.walk():
            results += [parent] * (RECORDS_FOLDER in names and parent != root)
            names[:] = [name for name in names if name[0] != "."]
            with os.scandir(parent) as entries:
                links = [Path(x) for x in entries if x.is_symlink() and x.name[0] != "."]
            for link in sorted(links):
                if link.is_file() or (place := real_paths([link])[0]) in followed:
                    continue
                followed.add(place)
                target = Path(os.path.realpath(link))
                loops = any(each.resolve().is_relative_to(target) for each in (root, parent))
                (folders if link.is_dir() and not loops else unfollowed).append(link)
    return Walk(sorted(set(files) - set(unfollowed)), unfollowed, results)


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn what a reader trips over into an error that names the file."""
    try:
        yield
    except PgmaError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise PgmaError(
            f"The labels in {path} are malformed ({cause}): export them again."
        ) from None


class LabelFolder:
    """The images and label files below a folder, without pgma's results; or one label file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = path if path.is_dir() else path.parent
        suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES | _LABEL_SUFFIXES
        self.files, links, results = walk(path, suffixes) if path.is_dir() else ([path], [], [])
        self.masks: set[Path] = set()
        self.used: set[Path] = set()
        self._known = set(self.files)
        self._held = Counter(file.parent for file in self.files)
        self._remarks: dict[str, dict[str, None]] = defaultdict(dict)
        self.remark("Links that lead nowhere, or back to this folder", *links)
        self.remark("Folders of results, which are read only if given themselves", *results)

    def __contains__(self, file: Path) -> bool:
        return file in self._known

    def with_suffix(self, suffixes: Collection[str]) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def nearest(self, names: Sequence[str], start: Path) -> Path | None:
        """The first file of one of these names in `start`, or else in a folder above it."""
        places = (folder / name for folder in (start, *start.parents) for name in names)
        return next((place for place in places if place in self), None)

    def shown(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()

    def remark(self, reason: str, *things: str | Path) -> None:
        """Name files, or parts of them, that are left out or read in a way that may surprise."""
        for each in things:
            self._remarks[reason][self.shown(each) if isinstance(each, Path) else each] = None

    def set_aside(self, reason: str, *files: Path) -> None:
        """Leave files out. A folder of which none is used stands for its files."""
        self.used.update(files)
        unused = Counter(file.parent for file in files)
        for file in files:
            whole = unused[file.parent] == self._held[file.parent] > 3 and file.parent != self.root
            self.remark(reason, f"{self.shown(file.parent)}/ (all of it)" if whole else file)

    def notes(self, labelled: Iterable[Path]) -> list[str]:
        """The remarks, and every file that is neither used nor one of the `labelled` images."""
        taken = set(real_paths([*labelled, *self.used, *self.masks]))
        rest = defaultdict(list)
        for file, real in zip(self.files, real_paths(self.files), strict=True):
            if real in taken:
                continue
            if (suffix := file.suffix.lower()) in IMAGE_SUFFIXES:
                rest["Images that have no labels and are not used"].append(file)
            elif suffix in UNREADABLE_SUFFIXES:
                rest["Images of a kind that pgma does not read"].append(file)
            elif not _NOT_LABELS.match(file.name):
                rest["Files that are not read as labels"].append(file)
        for reason, files in rest.items():
            self.set_aside(reason, *files)
        return [f"{reason}: {listing(things)}." for reason, things in self._remarks.items()]
