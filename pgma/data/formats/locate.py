"""Finding the image that a label file names."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from pgma.data.images import find_images
from pgma.errors import PgmaError


def _comparable(part: str) -> str:
    # Names cross between systems that differ in case and in how accents are stored.
    return unicodedata.normalize("NFC", part).casefold()


class ImageFinder:
    """Looks for an image where its label says, from each of `starts`, and then under `root`."""

    def __init__(self, root: Path, *starts: Path) -> None:
        self.root, self.starts = root, (*starts, root)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in find_images(self.root):
            found[_comparable(path.name)].append(path)
        return found

    def find(self, written: str, beside: Path | None = None) -> Path | None:
        relative = Path(written.strip().replace("\\", "/"))
        for start in filter(None, (beside, *self.starts)):
            if (path := start / relative).is_file():
                return path
        # The path is from another machine: take the file that shares most of its ending.
        matches = self._by_name.get(_comparable(relative.name), [])
        for depth in range(2, len(relative.parts) + 1):
            ending = [_comparable(part) for part in relative.parts[-depth:]]
            closer = [m for m in matches if list(map(_comparable, m.parts[-depth:])) == ending]
            matches = closer or matches
        if len(matches) > 1:
            raise PgmaError(
                f"The labels name {written}, which could be {matches[0]} or {matches[1]}: "
                f"move one away, or give its folder in the label file."
            )
        return matches[0] if matches else None
