"""The photos that a session works on, in the order in which they most need a look."""

import filecmp
import itertools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pgma.data.images import IMAGE_SUFFIXES
from pgma.data.pictures import Picture
from pgma.data.records import content_hash, relative_to
from pgma.errors import PgmaError
from pgma.labelling.finding import find_photos
from pgma.labelling.index import Entry, IndexedRecords
from pgma.labelling.naming import Photo, name_photos
from pgma.labelling.report import Report

UPLOADS_FOLDER = "uploads"
STATUSES = ("guessed", "new", "accepted", "skipped")
_LONGEST_STEM = 150  # In bytes. Results add to it, and file systems stop at 255.


class Row(NamedTuple):
    id: str
    photo: Photo
    status: str
    entry: Entry | None


class PhotoList:
    """`by_id` has the photos in `given` files and folders, and those that were uploaded.

    `unreadable` says by id why a photo is skipped, and `passed_over` why other files are.
    """

    def __init__(
        self, given: Sequence[Path], records: IndexedRecords, bands: Sequence[int] | None
    ) -> None:
        self.given, self.records, self.bands = given, records, bands
        self.uploads = records.out / UPLOADS_FOLDER
        self.by_id: dict[str, Photo] = {}
        self.unreadable: dict[str, str] = {}
        self.passed_over: list[str] = []
        self._naming = threading.Lock()

    def _id(self, photo: Photo) -> str:
        """It outlasts a photo's name, which may change when a namesake arrives."""
        place = relative_to(photo.path, self.records.out)
        return content_hash(os.fsencode(f"{photo.page} {place}"))[:16]

    def scan(self, report: Report) -> None:
        roots = [*self.given, *([self.uploads] if any(self.uploads.glob("*")) else [])]
        found, places = Report(on_note=report.note), dict[Path, Path]()
        for root in roots:
            try:
                places = find_photos([root], self.records.out, found) | places
            except PgmaError as error:
                report.fail(error)
        allowed = [root.resolve() for root in roots]
        for path in [x for x in places if not any(map(x.is_relative_to, allowed))]:
            found.fail(f"{places.pop(path)} is a link out of the folder: give {path.parent} too.")
        self.by_id = {self._id(each): each for each in name_photos(places, self.records)}
        self.passed_over = list(found.failures)
        # With none given, the bands are those that the folder's results were made from.
        self.bands = self.bands or next((x.bands for x in self.records.entries.values()), None)
        self.unreadable = {id: x for id, x in self.unreadable.copy().items() if id in self.by_id}

    def get(self, id: str) -> Photo:
        if photo := self.by_id.get(id):
            return photo
        raise PgmaError("That photo is no longer in the folder: choose another.")

    def open(self, photo: Photo) -> Picture:
        if photo.path.resolve() != photo.path:
            raise PgmaError(f"{photo.path} has become a link: press Find to look again.")
        entry = self.records.entries.get(photo.name)
        bands = entry.bands if entry and entry.corrected else self.bands
        return Picture(photo.path, page=photo.page, bands=bands)

    def skip(self, photo: Photo, error: PgmaError) -> None:
        self.unreadable[self._id(photo)] = str(error)

    @contextmanager
    def reading(self, id: str) -> Iterator[Picture]:
        """A photo's picture. If it cannot be decoded, the photo is listed as skipped."""
        photo = self.get(id)
        try:
            yield self.open(photo)
        except PgmaError as error:
            self.unreadable[id] = str(error)
            raise

    @property
    def skipped(self) -> list[str]:
        return [*self.passed_over, *self.unreadable.copy().values()]

    def rows(self) -> list[Row]:
        """Guesses, least certain first; then photos with no result, accepted and skipped ones."""
        rows = []
        for id, photo in self.by_id.items():
            entry = self.records.entries.get(photo.name)
            status = "new" if not entry else "accepted" if entry.corrected else "guessed"
            rows.append(Row(id, photo, "skipped" if id in self.unreadable else status, entry))
        return sorted(
            rows, key=lambda x: (STATUSES.index(x.status), x.entry.certainty if x.entry else 0)
        )

    def upload_path(self, name: str) -> Path:
        """Where a file of this name would go. Any system can hold it, and none hides it."""
        plain = re.sub(r'[\x00-\x1f<>:"|?*]', "_", re.split(r"[/\\]", name)[-1])
        stem, suffix = os.path.splitext(plain)
        if suffix.lower() not in IMAGE_SUFFIXES:
            raise PgmaError(f"{name} is not added: use JPEG, PNG, TIFF, HEIC, AVIF or WebP.")
        short = stem.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore")
        return self.uploads / f"{short.lstrip('. ') or 'photo'}{suffix}"

    def add_upload(self, received: Path, path: Path) -> None:
        """Move a file to `path`, or to a numbered one if another photo is there."""
        numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        self.uploads.mkdir(parents=True, exist_ok=True)
        with self._naming:
            for place in itertools.chain([path], numbered):
                if not place.exists():
                    received.move(place)
                    return
                if filecmp.cmp(received, place, shallow=False):
                    return
