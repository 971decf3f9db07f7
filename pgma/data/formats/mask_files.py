"""Labels that are images: plain `images/` and `masks/` folders, VOC, and CVAT's mask export."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from pgma.data.formats.shapes import class_name, read_text
from pgma.data.images import find_images
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.masks import VOID, LabelImage, Value, parse_colour, read_labels
from pgma.data.soft_edges import SAME_PAINT
from pgma.errors import PgmaError

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("dining table", "dog", "horse", "motorbike", "person", "potted plant", "sheep", "sofa"),
    *("train", "tv monitor"),
)
IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "image")
MASK_FOLDERS = (
    "masks",
    "segmentationclass",
    "segmentationclassaug",
    "mask",
    "annotations",
    "labels",
)
_ROLE_WORD = re.compile(r"[-_. ]?(image|img|mask|annotation|label|seg|segmentation|gt)s?$")


@dataclass(frozen=True, eq=False)
class MaskSample(Sample):
    """`values` gives each class's values in the mask file, or None for whatever is not black."""

    file: Path
    values: Mapping[str, Sequence[Value] | None]
    void: Value | None

    def mask(self, name: str) -> NDArray[np.uint8]:
        labels = read_labels(self.file)
        values = self.values.get(name, ())
        mask = np.zeros(labels.codes.shape, np.uint8)
        for where in [labels.codes != 0] if values is None else map(labels.where, values):
            mask |= where
        if self.void is not None:
            mask[labels.where(self.void)] = VOID
        return mask


def subfolder(root: Path, names: Sequence[str]) -> Path | None:
    """The first of these folders that `root` has, in any case."""
    folders = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    return next((folders[name] for name in names if name in folders), None)


def pair_files(images: Path, masks: Path) -> tuple[list[tuple[Path, Path]], list[Path]]:
    """Each mask's image, by name, and the masks that have none. `a_image` pairs with `a_mask`."""

    def keys(path: Path, folder: Path) -> tuple[str, str]:
        stem = path.relative_to(folder).with_suffix("").as_posix().casefold()
        return stem, _ROLE_WORD.sub("", stem)

    by_stem, by_core = defaultdict(list), defaultdict(list)
    for path in find_images(images):
        stem, core = keys(path, images)
        by_stem[stem].append(path)
        by_stem[stem + path.suffix.lower()].append(path)
        by_core[core].append(path)
    pairs, alone = [], []
    for mask in find_images(masks):
        stem, core = keys(mask, masks)
        found = by_stem.get(stem) or by_stem.get(core) or by_core.get(core, [])
        if len(found) > 1:
            raise PgmaError(
                f"{mask} could belong to {found[0].name} or {found[1].name}: rename it, as in "
                f"{found[0].name}{mask.suffix}."
            )
        pairs += [(image, mask) for image in found]
        alone += [] if found else [mask]
    return pairs, alone


def _label_map(root: Path) -> list[tuple[str, str | None]]:
    """Each index's name and colour, from CVAT's labelmap.txt or a plain list of names."""
    for name in ("labelmap.txt", "class_names.txt", "classes.txt"):
        if (path := root / name).is_file():
            break
    else:
        return []
    entries: list[tuple[str, str | None]] = []
    for line in map(str.strip, read_text(path).splitlines()):
        if not line or line.startswith("# label:"):
            continue
        if match := re.match(r"(.*?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:|$)", line):
            colour = "#{:02x}{:02x}{:02x}".format(*map(int, match.group(2, 3, 4)))
            entries.append((class_name(match[1]), colour))
        elif name == "labelmap.txt":
            raise PgmaError(f"{path} has the line {line!r}: write it as name:r,g,b::")
        else:
            entries.append((class_name(line), None))
    # A plain list counts from 1, unless it starts with the background.
    if entries and entries[0][1] is None and not _is_background(entries[0][0]):
        entries.insert(0, ("background", None))
    return entries


def _is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


class _Legend:
    """Settles each file's values into the set's own: colours differ a little between files."""

    def __init__(self, root: Path, names: Mapping[Value, str]) -> None:
        entries = _label_map(root)
        self.names: dict[Value, str] = {index: name for index, (name, _) in enumerate(entries)}
        self._mapped = {i: ImageColor.getrgb(c) for i, (_, c) in enumerate(entries) if c}
        self._seen: dict[Value, tuple[int, ...]] = {}
        for value, name in names.items():
            value = self.value(value)
            self.names[value] = name
            self._seen[value] = ImageColor.getrgb(value) if isinstance(value, str) else (value,) * 3

    def value(self, written: Value) -> Value:
        """A value as a user wrote it, in the set's terms."""
        if not isinstance(written, str):
            return written
        colour = parse_colour(written)
        mapped = [index for index, each in self._mapped.items() if each == colour]
        grey = [colour[0]] if len(set(colour)) == 1 else []
        return next(iter([*mapped, *grey]), "#{:02x}{:02x}{:02x}".format(*colour))

    def settle(self, value: Value, labels: LabelImage) -> Value:
        colour = labels.colour(value)
        tolerance = SAME_PAINT if labels.approximate else 1
        # A palette's indices are exact, whatever their colours.
        known = [*self._mapped.items(), *({} if labels.palette else self._seen).items()]
        distances = [np.abs(np.subtract(colour, each)).max() for _, each in known]
        if known and min(distances) < tolerance:
            return known[int(np.argmin(distances))][0]
        self._seen.setdefault(value, colour)
        return value


def read_mask_files(
    root: Path,
    pairs: Sequence[tuple[Path, Path]],
    *,
    names: Mapping[Value, str] | None = None,
    void: Value | None = None,
    min_area: float = 0.0,
) -> LabelledSet:
    """A set from (image, mask) pairs. `names` wins over a label map in `root`."""
    legend = _Legend(root, names or {})
    given = legend.names
    scanned, voids, indices = [], set(), set()
    for image, file in pairs:
        labels = read_labels(file)
        found = {legend.settle(value, labels): value for value in labels.areas}
        least = min_area * labels.codes.size
        scanned.append((image, file, found, {v for v in found if labels.areas[found[v]] > least}))
        voids.add(labels.void)
        indices |= set() if labels.palette else set(found)
    present = {value for _, _, found, _ in scanned for value in found}
    apart = not any(found.keys() >= {1, VOID} for _, _, found, _ in scanned)
    if not given and void is None and present - {0} == indices - {0} == {1, VOID} and apart:
        # These are one class, saved as 0/1 here and 0/255 there.
        for _, _, found, counted in scanned:
            if 1 in found:
                found[VOID] = found.pop(1)
                counted |= {VOID} if 1 in counted else set()
        present.remove(1)
    elif void is None:
        void = next((each for each in voids & present if each not in given), None)
    else:
        void = legend.value(void)

    background = {value for value, name in given.items() if _is_background(name)}
    background |= {0} - given.keys()
    ordered = [*given, *sorted(present - given.keys(), key=lambda v: (isinstance(v, str), v))]
    values = [value for value in ordered if value not in background and value != void]
    unnamed = "object" if len(values) == 1 else None
    name_of = {v: given.get(v) or unnamed or f"class_{str(v).lstrip('#')}" for v in values}

    samples = []
    for image, file, found, counted in scanned:
        own: dict[str, tuple[Value, ...]] = {}
        for value in found.keys() & name_of.keys():
            own[name_of[value]] = (*own.get(name_of[value], ()), found[value])
        classes = frozenset(name_of[value] for value in counted & name_of.keys())
        samples.append(MaskSample(image, classes, file, own, found.get(void), negative=not own))  # type: ignore[arg-type]
    key = ", ".join(f"{value} is {name_of[value]}" for value in values if value in present)
    key += f"; {void} is void" if void is not None else ""
    return LabelledSet(
        root.resolve().name,
        tuple(samples),
        tuple(dict.fromkeys(name_of.values())),
        texts={name: None for value, name in name_of.items() if value not in given},
        notes=(f"{root}: masks for {len(samples)} images. {key or 'All are empty'}.",),
    )
