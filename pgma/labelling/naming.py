"""Finding the photos, and giving each a result name that no other has."""

import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from pgma.data.images import find_images
from pgma.data.records import Records
from pgma.errors import PgmaError


def _same(name: str) -> str:
    """A name as the least discerning file system sees it."""
    return unicodedata.normalize("NFC", name).casefold()


def name_photos(photos: Iterable[str | os.PathLike[str]], records: Records) -> dict[Path, str]:
    """Each photo's result name: its path below the folder given, without the suffix.

    Photos that would share a name keep their suffix, and then get a number. A photo keeps the
    name that an earlier run gave it.
    """
    out = records.out.resolve()
    earlier = {records.source(record): record.name for record in records}
    places: dict[Path, Path] = {}
    for given in (Path(each).expanduser() for each in photos):
        if not given.exists():
            raise PgmaError(f"{given} does not exist: check the path.")
        if not given.is_dir():
            places.setdefault(given.resolve(), Path(given.name))
            continue
        found = find_images(given)
        if not found:
            raise PgmaError(f"{given} holds no image: give JPEG, PNG, WebP, TIFF or BMP files.")
        for path in found:
            places.setdefault(path.resolve(), path.relative_to(given))
    if not places:
        raise PgmaError("There are no photos: give image files, or folders of them.")

    taken = set(map(_same, earlier.values()))
    # A mask must not land on a photo.
    inside = (path.relative_to(out) for path in places if path.is_relative_to(out))
    taken |= {
        _same(path.with_suffix("").as_posix()) for path in inside if path.suffix.lower() == ".png"
    }
    stems = Counter(_same(place.with_suffix("").as_posix()) for place in places.values())
    names = {}
    for path, place in places.items():
        stem, whole = place.with_suffix("").as_posix(), place.as_posix()
        numbered = (f"{whole}-{number}" for number in itertools.count(2))
        choices = itertools.chain([stem] * (stems[_same(stem)] == 1), [whole], numbered)
        names[path] = earlier.get(path) or next(x for x in choices if _same(x) not in taken)
        taken.add(_same(names[path]))
    return names
