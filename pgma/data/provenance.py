"""Telling whether the photo at a result's path is still the one that was labelled."""

from pathlib import Path
from typing import Any, Literal

from pgma.data.pictures import Picture
from pgma.data.records import Record, content_hash
from pgma.errors import PgmaError


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def describe_photo(picture: Picture, path: Path) -> dict[str, Any]:
    """A record's `photo`. Its pixels tell a new photo from the same one with a new EXIF tag."""
    pixels = content_hash(picture.preview.reduce(4).tobytes())
    return {"stamp": _stamp(path), "key": picture.key, "pixels": pixels}


def check_photo(
    record: Record, path: Path, trust_stamp: bool = True
) -> Literal["same", "changed", "gone"]:
    """How the file at `path` stands to a record's photo. One that cannot be read has gone.

    If it is the same photo in a file that has been touched, `record.photo` is updated.
    """
    try:
        if trust_stamp and record.photo.get("stamp") == _stamp(path):
            return "same"
        picture = Picture(path, page=record.page, bands=record.bands)
        if record.photo.get("key") == picture.key:
            record.photo["stamp"] = _stamp(path)
            return "same"
        found = describe_photo(picture, path)
    except OSError, PgmaError:
        return "gone"
    if picture.size != record.size or record.photo.get("pixels") not in (None, found["pixels"]):
        return "changed"
    record.photo = found
    return "same"
