"""Giving each photo, and each page of a stack, a result name that no other has."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from pgma.data.images import count_pages
from pgma.data.provenance import check_photo
from pgma.data.records import Records
from pgma.errors import PgmaError


class Photo(NamedTuple):
    """One picture to label: a file's `page`, counted from 0."""

    name: str
    path: Path
    page: int


def _same(name: str) -> str:
    """A name as the least discerning file system sees it."""
    return unicodedata.normalize("NFC", name).casefold()


def _stem(path: Path) -> str:
    return path.with_suffix("").as_posix()


def _pages(path: Path) -> int:
    try:
        return count_pages(path)
    except PgmaError:
        return 1  # It is reported in its turn.


class _Names:
    def __init__(self, records: Records) -> None:
        self.records = records
        self.earlier = {(records.source(x), x.page): x.name for x in records}
        self.taken = set(map(_same, self.earlier.values()))
        self.orphans = {name for (path, _), name in self.earlier.items() if not path.exists()}

    def _has_moved(self, name: str, path: Path, page: int) -> bool:
        """Whether this is the photo of an earlier result, in a folder that has moved."""
        if name not in self.orphans or not (record := self.records.get(name)):
            return False
        is_known = bool(record.photo) and record.page == page
        return is_known and check_photo(record, path, trust_stamp=False) == "same"

    def choose(self, path: Path, page: int, choices: Iterable[str], base: str) -> str:
        """An earlier run's name, or the first free one of `choices`, or `base` with a number."""
        numbered = (f"{base}-{number}" for number in itertools.count(2))
        name = self.earlier.get((path, page)) or next(
            each
            for each in itertools.chain(choices, numbered)
            if _same(each) not in self.taken or self._has_moved(each, path, page)
        )
        self.taken.add(_same(name))
        self.orphans.discard(name)
        return name


def name_photos(places: Mapping[Path, Path], records: Records) -> list[Photo]:
    """Each photo's result name is its place without the suffix.

    Photos that would share a name keep their suffix, and then get a number. A photo keeps the
    name that an earlier run gave it. Later pages of a stack add their number to the first's name.
    """
    names, out = _Names(records), records.out.resolve()
    # A mask must not land on a photo.
    inside = (path.relative_to(out) for path in places if path.is_relative_to(out))
    names.taken |= {_same(_stem(path)) for path in inside if path.suffix.lower() == ".png"}
    stems = Counter(_same(_stem(place)) for place in places.values())
    firsts = []
    for path, place in sorted(places.items(), key=lambda item: item[1]):
        stem, whole = _stem(place), place.as_posix()
        choices = [stem, whole] if stems[_same(stem)] == 1 else [whole]
        firsts.append(Photo(names.choose(path, 0, choices, whole), path, 0))
    photos = []
    for first in firsts:
        photos.append(first)
        for page in range(1, _pages(first.path)):
            base = f"{first.name}-page{page + 1:03}"
            photos.append(
                first._replace(name=names.choose(first.path, page, [base], base), page=page)
            )
    return photos
