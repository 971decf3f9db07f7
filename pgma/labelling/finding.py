"""Finding the photos, and naming every image that is passed over."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from pgma.data.formats.folder import listing
from pgma.data.images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from pgma.data.records import RECORDS_FOLDER, Records
from pgma.errors import PgmaError
from pgma.labelling.report import Report


def find_photos(photos: Iterable[Path], out: Path, report: Report) -> dict[Path, Path]:
    """Each photo's real path, and its place: its path below the folder that was given."""
    search = _Search(out, report)
    for given in photos:
        if not given.exists():
            raise PgmaError(f"{given} does not exist: check the path.")
        if not given.is_dir():
            search.add_file(given)
        elif not search.add_folder(given):
            search.tell()
            raise PgmaError(f"{given} holds no image: give files such as JPEG, PNG, TIFF or HEIC.")
    search.tell()
    if not search.places and not report.failures:
        raise PgmaError("There are no photos: give image files, or folders of them.")
    return search.places


def _is_litter(name: str) -> bool:
    return name in (RECORDS_FOLDER, "__MACOSX") or name.startswith("._")


def _holds_images(folder: Path) -> bool:
    names = (name for _, _, files in folder.walk() for name in files)
    return any(Path(name).suffix.lower() in IMAGE_SUFFIXES for name in names)


def _starts_like_an_image(path: Path) -> bool:
    try:
        Image.open(path, formats=("JPEG", "PNG", "TIFF")).close()
    except OSError, ValueError, Image.DecompressionBombError:
        return False
    return True


class _Search:
    def __init__(self, out: Path, report: Report) -> None:
        self.report = report
        self.places: dict[Path, Path] = {}
        self._first_paths: dict[Path, Path] = {}
        self._written = Records(out.resolve()).written()
        self._left_out: dict[str, list[Path]] = defaultdict(list)

    def tell(self) -> None:
        for reason, paths in self._left_out.items():
            self.report.note(f"Left out, as {reason}: {listing(list(map(str, paths)))}.")

    def add_file(self, path: Path) -> None:
        if path.resolve() in self._written:
            self._left_out["pgma's own results"].append(path)
        else:
            self._add(path, Path(path.name))

    def _add(self, path: Path, place: Path) -> None:
        real = Path(os.path.realpath(path))
        self.places.setdefault(real, place)
        if self._first_paths.setdefault(real, path.absolute()) != path.absolute():
            self._left_out["links to photos that are labelled under another name"].append(path)

    def add_folder(self, root: Path) -> int:
        """Add the photos in a folder and below it, and count the images that it holds."""
        count, seen, linked_files = 0, set[Path](), []
        # Linked folders come last, so that a photo is named by its own path if it has one.
        folders = deque([root])
        while folders:
            real = (folder := folders.popleft()).resolve()
            if real in seen or real in root.resolve().parents:
                self._left_out["links back to the folders that are searched"].append(folder)
                continue
            seen.add(real)
            try:
                entries = sorted(folder.iterdir())
            except OSError as error:
                self.report.fail(f"{folder} cannot be read ({error.strerror}): check its rights.")
                continue
            if folder / RECORDS_FOLDER in entries:
                self._written |= Records(real).written()
            entries = [
                x for x in entries if not _is_litter(x.name) and real / x.name not in self._written
            ]
            images = [path for path in entries if self._sort(path, folders)]
            count += len(images)
            readable = [path for path in images if path.suffix.lower() in IMAGE_SUFFIXES]
            self._pass_over(set(images) - set(readable), {path.stem for path in readable})
            for path in readable:
                if path.is_symlink():
                    linked_files.append(path)
                else:
                    self._add(path, path.relative_to(root))
        for path in linked_files:
            self._add(path, path.relative_to(root))
        return count

    def _sort(self, path: Path, folders: deque[Path]) -> bool:
        """Whether this is an image file. A folder joins `folders`, and what is left out is kept."""
        named_as_image = path.suffix.lower() in IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
        if path.name.startswith("."):
            if named_as_image or (path.is_dir() and _holds_images(path)):
                self._left_out["hidden"].append(path)
        elif path.is_dir():
            (folders.append if path.is_symlink() else folders.appendleft)(path)
        elif not path.exists():
            self.report.fail(f"{path} is a link to nothing: mend it, or remove it.")
        elif path.is_file() and named_as_image:
            return True
        elif path.is_file() and _starts_like_an_image(path):
            self._left_out["their names do not end as an image's does"].append(path)
        return False

    def _pass_over(self, unreadable: set[Path], stems: set[str]) -> None:
        for path in sorted(unreadable):
            if path.stem in stems:
                # Such as a camera's raw file beside its JPEG.
                self._left_out["pgma reads another image of the same name instead"].append(path)
            else:
                self.report.fail(
                    f"{path} is a kind of image that pgma does not read: save it as TIFF, PNG or "
                    f"JPEG."
                )
