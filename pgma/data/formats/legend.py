"""What the values of a set of masks are called."""

import csv
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pgma.data.formats.folder import listing, parsing
from pgma.data.formats.shapes import UNNAMED, class_name, read_text
from pgma.data.masks import LabelImage, Value, parse_colour
from pgma.data.soft_edges import SAME_PAINT
from pgma.errors import PgmaError

NAME_LISTS = ("labelmap.txt", "_classes.csv", "class_names.txt", "classes.txt")

type Colour = tuple[int, ...]


class Entry(NamedTuple):
    name: str
    colour: Colour | None = None


def read_name_list(path: Path) -> dict[int, Entry]:
    """Each index's entry in CVAT's labelmap.txt, Roboflow's _classes.csv or a list of names."""
    lines = [x for x in map(str.strip, read_text(path).splitlines()) if x]
    with parsing(path):
        if path.suffix == ".csv":
            return _roboflow(path, lines)
        entries = [_entry(path, line) for line in lines if not line.startswith("# label:")]
    # LabelMe's lists start with its void, which it counts as -1.
    entries = entries[1:] if entries[:1] == [Entry("__ignore__")] else entries
    # A plain list counts from 1, unless it starts with the background.
    from_one = entries and entries[0].colour is None and not _is_background(entries[0].name)
    return dict(enumerate(entries, start=1 if from_one else 0))


def _entry(path: Path, line: str) -> Entry:
    if match := re.match(r"(.*?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:|$)", line):
        return Entry(class_name(match[1]), tuple(map(int, match.group(2, 3, 4))))
    if path.name == "labelmap.txt":
        raise PgmaError(f"{path} has the line {line!r}: write it as name:r,g,b::")
    return Entry(class_name(line))


def _roboflow(path: Path, lines: list[str]) -> dict[int, Entry]:
    entries = {}
    for line in lines:
        # A spreadsheet may have saved it with another separator.
        separator = next((each for each in line if each in ",;\t"), ",")
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        cells = [cell for cell in map(str.strip, cells) if cell]
        if len(cells) == 2 and cells[0].isdecimal():
            entries[int(cells[0])] = Entry(class_name(cells[1]))
        elif cells and (entries or cells[0][0].isdecimal() or line == lines[-1]):
            raise PgmaError(f"{path} has the line {line!r}: write a pixel value, then a class.")
    return entries


def _is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


class Legend:
    """Settles each file's values into the set's own: colours differ a little between files.

    `given` names win over the `listed` ones.
    """

    def __init__(self, listed: Mapping[int, Entry], given: Mapping[Value, str]) -> None:
        self.names: dict[Value, str] = {index: entry.name for index, entry in listed.items()}
        self._mapped: dict[Colour, Value] = {}
        for index, entry in listed.items():
            if entry.colour:
                self._mapped.setdefault(entry.colour, index)
        self._seen: dict[Colour, Value] = {}
        self._is_plain_list = bool(listed) and not given
        for value, name in given.items():
            value = self.value(value)
            self.names[value] = name
            self._seen[parse_colour(value) if isinstance(value, str) else (value,) * 3] = value

    @property
    def background(self) -> set[Value]:
        named = {value for value, name in self.names.items() if _is_background(name)}
        return named | ({0} - self.names.keys())

    @property
    def classes(self) -> dict[Value, str]:
        """The names that are not the background's."""
        return {value: name for value, name in self.names.items() if not _is_background(name)}

    def value(self, written: Value) -> Value:
        """A value as a user wrote it, in the set's terms."""
        if not isinstance(written, str):
            return written
        colour = parse_colour(written)
        plain = colour[0] if len(set(colour)) == 1 else "#{:02x}{:02x}{:02x}".format(*colour)
        return self._mapped.get(colour, plain)

    def settle(self, value: Value, labels: LabelImage) -> Value:
        colour = labels.colour(value)
        # A palette's indices are exact, whatever their colours.
        for known in (self._mapped, {} if labels.palette else self._seen):
            if colour in known:
                return known[colour]
        if labels.approximate and (known := self._seen | self._mapped):
            distances = np.abs(np.subtract(list(known), colour)).max(axis=1)
            if distances.min() < SAME_PAINT:
                return list(known.values())[distances.argmin()]
        self._seen.setdefault(colour, value)
        return value

    def fit(self, values: Collection[Value]) -> list[str]:
        """Give listed names to masks that hold no indices, as those of 0 and 255 do.

        It returns a note if there is no telling which name is whose.
        """
        names = list(self.classes.values())
        if not self._is_plain_list or not values or self.names.keys() & values:
            return []
        levels = sorted(value for value in values if isinstance(value, int))
        steps = [255 * index / len(names) for index in range(1, len(names) + 1)]
        if len(names) == len(values) == 1:
            self.names = dict(zip(values, names, strict=True))
        elif len(levels) == len(values) == len(names) and np.allclose(levels, steps, atol=2):
            self.names = dict(zip(levels, names, strict=True))
        elif names:
            return [
                f"The masks hold the value of none of the listed classes ({listing(names)}): name "
                f"their values, as in --label '{min(values, key=str)}={names[0]}'."
            ]
        return []

    def name_all(self, values: Collection[Value], void: Value | None) -> dict[Value, str]:
        """The name of each listed class, and then of each other value."""
        others = sorted(set(values) - self.classes.keys(), key=lambda v: (isinstance(v, str), v))
        named = {value: name for value, name in self.classes.items() if value != void}
        if not named and len(others) == 1:
            return {others[0]: UNNAMED}
        return named | {value: f"class_{str(value).lstrip('#')}" for value in others}
