"""What a reader of shapes finds in label files, before their images are looked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pgma.data.formats.shapes import Shape


@dataclass(frozen=True, eq=False)
class Drawing:
    """The shapes that `file` has for one image.

    `image` is the path as the file gives it, to be followed from each of `starts` and then from
    the file's own folder. With `any_suffix` it may lack its suffix. `size` is the (width, height)
    that was drawn on, if the file says.
    """

    file: Path
    image: str
    shapes: Sequence[Shape]
    size: tuple[int, int] | None = None
    starts: Sequence[Path] = ()
    any_suffix: bool = False
    negative: bool = False
    page: int = 0


@dataclass
class Export:
    """One tool's labels. `classes` are those that it lists, and `unnamed` those that pgma named."""

    tool: str
    path: Path
    drawings: list[Drawing]
    classes: Sequence[str] = ()
    unnamed: Sequence[str] = ()
    skipped: list[str] = field(default_factory=list)
    """The parts of it that are not read."""


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    size = int(float(str(width or 0))), int(float(str(height or 0)))
    return size if all(size) else None
