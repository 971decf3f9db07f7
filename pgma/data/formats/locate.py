"""Finding the image that a label file names, and never another of the same name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from itertools import chain, takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pgma.data.formats.drawings import Drawing
from pgma.data.formats.folder import LabelFolder, real_paths, walk
from pgma.data.images import IMAGE_SUFFIXES
from pgma.errors import PgmaError

# Words that say what a folder's files are, and not which ones.
_ROLE = re.compile(
    r"((jpe?g|png|tiff?)?(image|img|photo|picture|pic)?|label(me)?|ann(ot(ation)?)?|(geo)?json|xml)s?"
)
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:id|ing|idation)?(?![a-z])")
# What Label Studio puts before the name of a file that is uploaded to it.
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")

type Words = tuple[str, ...]


def comparable(name: str) -> str:
    # Names cross between systems that differ in case and in how accents are stored.
    return unicodedata.normalize("NFC", name).casefold()


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


@lru_cache(maxsize=1024)
def _telling_words(folder: str) -> Words:
    """What tells a folder from others: "day2/train_images" is ("day2", "train")."""
    words = re.split(r"[/\\_. -]+", comparable(folder))
    return tuple(word for word in words if not _ROLE.fullmatch(word))


def _shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, one, other, strict=False)))


def _likeness(expected: Words, found: Words) -> int | None:
    """How many words two folders share, or None if they part ways, as day1 and day2 do."""
    shared = _shared_start(expected, found)
    short, long = sorted((expected[shared:], found[shared:]), key=len)
    return shared + len(short) if long[len(long) - len(short) :] == short else None


def _holds_images(folder: Path) -> bool:
    return os.path.isdir(folder) and any(
        name[0] != "." and os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES
        for name in os.listdir(folder)
    )


class _Match(NamedTuple):
    """`address` is where the label says that its image is, and `sure` if this one is there."""

    image: Path
    address: Words
    sure: bool


class _Namesakes:
    """The images of one name, by their folders' words: each video may have a frame_1.png."""

    def __init__(self) -> None:
        self.all: list[tuple[Words, Path]] = []
        self._with_word: dict[str, list[tuple[Words, Path]]] = defaultdict(list)
        self._ending_in: dict[Words, list[tuple[Words, Path]]] = defaultdict(list)

    def add(self, words: Words, path: Path) -> None:
        self.all.append((words, path))
        self._ending_in[words[-1:]].append((words, path))
        for word in set(words):
            self._with_word[word].append((words, path))

    def near(self, expected: Words) -> list[tuple[Words, Path]]:
        """Those that may have a `_likeness` to a folder."""
        if not expected:
            return self.all
        above = (self._ending_in[end] for end in [(), *zip(expected[:-1], strict=True)])
        return list(chain(self._with_word[expected[-1]], *above))


class ImageFinder:
    """Follows each label's path. If the images have moved, it looks for them by name."""

    def __init__(self, folder: LabelFolder) -> None:
        self.folder = folder
        self.root = folder.root
        if (full := Path(os.path.abspath(self.root))).name.lower() in ("annotations", "labels"):
            self.root = full.parent
        self._masks = set(map(os.path.abspath, folder.masks))
        self._holds_images = cache(_holds_images)
        self._words = cache(lambda place: _telling_words(os.path.relpath(place, self.root)))

    @cached_property
    def _index(self) -> dict[tuple[str, str], _Namesakes]:
        found: dict[tuple[str, str], _Namesakes] = defaultdict(_Namesakes)
        images = walk(self.root, IMAGE_SUFFIXES).files
        for path in dict(zip(real_paths(images), images, strict=True)).values():
            if os.path.abspath(path) not in self._masks:
                name, stem = comparable(path.name), comparable(path.stem)
                keys = {("name", name), ("upload", _as_uploaded(name)), ("stem", stem)}
                for key in keys | {("stem", stem.removesuffix(".ome"))}:
                    found[key].add(self._words(path.parent), path)
        return dict(found)

    def _namesakes(self, drawing: Drawing) -> _Namesakes:
        name = comparable(_written(drawing).name)
        keys = [("name", name)] + [("stem", name)] * drawing.any_suffix
        if prefix := _UPLOAD_PREFIX.match(name):
            keys.append(("upload", name[prefix.end() :]))
        return next((self._index[key] for key in keys if key in self._index), _Namesakes())

    def find(self, drawings: Sequence[Drawing]) -> list[Path | None]:
        """Each drawing's image, or None where it is missing."""
        homes = [self._home(each) for each in drawings]
        in_use = {home for home, image in homes if image}
        matches = []
        for drawing, (home, image) in zip(drawings, homes, strict=True):
            # A stray image at the top of the folder does not make it a folder of images.
            strict = home is not None and (home in in_use or bool(self._words(home)))
            address = self._address(drawing, home)
            matches.append(
                _Match(image, address, True) if image else self._search(drawing, address, strict)
            )
        found = [match for match in matches if match]
        claims = defaultdict(set)
        reals = dict(zip(found, real_paths(match.image for match in found), strict=True))
        for match, real in reals.items():
            claims[real].add(match.address)
        # A guess does not stand if labels for some other image lead to the same file.
        return [m.image if m and (m.sure or len(claims[reals[m]]) == 1) else None for m in matches]

    def missing(self, drawing: Drawing) -> str:
        """Words for an image that is not found."""
        others = [self.folder.shown(path) for _, path in self._namesakes(drawing).all[:1]]
        unlike = f"; {others[0]} is not taken for it" if others else ""
        return f"{drawing.image} (in {self.folder.shown(drawing.file)}{unlike})"

    def _home(self, drawing: Drawing) -> tuple[Path | None, Path | None]:
        """The folder of images that the label points to, and its image if that is there."""
        written = _written(drawing)
        for start in (*drawing.starts, drawing.file.parent):
            path = start / written
            if os.path.isfile(path) and os.path.abspath(path) not in self._masks:
                return path.parent, path
            if self._holds_images(path.parent):
                return path.parent, None
        return None, None

    def _address(self, drawing: Drawing, home: Path | None) -> Words:
        written = _written(drawing)
        own = self._words(drawing.file.parent) + _telling_words(str(written.parent))
        return (*(self._words(home) if home else own), comparable(written.name))

    def _search(self, drawing: Drawing, address: Words, strict: bool) -> _Match | None:
        """The likeliest namesake. With `strict`, the label's folder of images lacks the image."""
        expected, written = address[:-1], _written(drawing)
        is_list = comparable(drawing.file.stem) != comparable(written.stem)
        splits = set(_SPLIT.findall(drawing.file.stem.lower())) if is_list else set()
        scores = {}
        for words, path in self._namesakes(drawing).near(expected):
            if (likeness := _likeness(expected, words)) is None or (strict and words != expected):
                continue
            other_splits = set(_SPLIT.findall(" ".join(words)))
            if splits and other_splits and splits.isdisjoint(other_splits):
                continue
            backwards = [list(map(comparable, each.parts[-2::-1])) for each in (written, path)]
            scores[path] = (words == expected, likeness, _shared_start(*backwards))
        if not scores:
            return None
        top = max(scores.values())
        best, *equals = (path for path, score in scores.items() if score == top)
        if equals:
            raise PgmaError(
                f"{drawing.file} names {drawing.image}, which could be {best} or {equals[0]}: "
                f"move one away, or give its whole path in the label file."
            )
        renamed = not drawing.any_suffix and comparable(best.name) != address[-1]
        return _Match(best, address, top[0] and not renamed)


def _written(drawing: Drawing) -> PurePosixPath:
    return PurePosixPath(drawing.image.strip().replace("\\", "/"))
