"""Labels that are images: plain `images/` and `masks/` folders, VOC, and CVAT's mask export."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pgma.data.formats.shapes import read_text
from pgma.data.images import find_images
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.masks import VOID, LabelImage, Value, read_labels
from pgma.data.soft_edges import SAME_PAINT
from pgma.errors import PgmaError

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("dining table", "dog", "horse", "motorbike", "person", "potted plant", "sheep", "sofa"),
    *("train", "tv monitor"),
)
IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "image")
MASK_FOLDERS = ("masks", "segmentationclass", "segmentationclassaug", "mask", "annotations", "labels")
_ROLE_WORD = re.compile(r"[-_. ]?(image|img|mask|annotation|label|seg|segmentation|gt)s?$")


@dataclass(frozen=True, eq=False)
class MaskSample(Sample):
    """`values` gives each class's value in the mask file, or None for whatever is not black."""

    file: Path
    values: Mapping[str, Value | None]
    void: Value | None

    def mask(self, name: str) -> NDArray[np.uint8]:
        labels = read_labels(self.file)
        if name not in self.values:
            mask = np.zeros(labels.codes.shape, np.uint8)
        else:
            value = self.values[name]
            mask = (labels.codes != 0 if value is None else labels.where(value)).astype(np.uint8)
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
            entries.append((match[1].strip(), colour))
        elif name == "labelmap.txt":
            raise PgmaError(f"{path} has the line {line!r}: write it as name:r,g,b::")
        else:
            entries.append((line, None))
    # A plain list counts from 1, unless it starts with the background.
    if entries and entries[0][1] is None and not _is_background(entries[0][0]):
        entries.insert(0, ("background", None))
    return entries


def _is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def _mapped_names(root: Path, by_colour: bool) -> dict[Value, str]:
    return {
        colour if colour and by_colour else index: name
        for index, (name, colour) in enumerate(_label_map(root))
    }


def _settle(value: Value, labels: LabelImage, known: dict[Value, tuple[int, ...]]) -> Value:
    """The set's own value for one of a file's: a soft mask's paint is only close to it."""
    colour = labels.colour(value)
    if value not in known and not labels.palette:
        tolerance = SAME_PAINT if labels.approximate else 1
        for other, other_colour in known.items():
            if np.abs(np.subtract(colour, other_colour)).max() < tolerance:
                return other
    known.setdefault(value, colour)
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
    known: dict[Value, tuple[int, ...]] = {}
    scanned, voids = [], set()
    for index, (image, file) in enumerate(pairs):
        labels = read_labels(file)
        if index == 0:
            by_colour = not labels.palette and any(colour for _, colour in _label_map(root))
            given = _mapped_names(root, by_colour) | dict(names or {})
            known |= {value: labels.colour(value) for value in given if not labels.palette}
        least = min_area * labels.codes.size
        found = {_settle(v, labels, known): (v, area) for v, area in labels.areas.items()}
        scanned.append((image, file, {v: own for v, (own, area) in found.items() if area > least}))
        voids.add(labels.void)
    if not pairs:
        return LabelledSet(root.resolve().name, (), ())

    present = {value for *_, found in scanned for value in found}
    if void is None:
        void = next((each for each in voids if each is not None and each not in given), None)
    background = {value for value, name in given.items() if _is_background(name)}
    background |= {0} - given.keys()
    ordered = [*given, *sorted(present - given.keys(), key=lambda v: (isinstance(v, str), v))]
    values = [v for v in ordered if v not in background and v != void]
    unnamed = "object" if len(values) == 1 else None
    name_of = {v: given.get(v) or unnamed or f"class_{str(v).lstrip('#')}" for v in values}

    samples = []
    for image, file, found in scanned:
        own = {name_of[value]: found[value] for value in found if value in name_of}
        samples.append(MaskSample(image, frozenset(own), file, own, void, negative=not own))
    legend = ", ".join(f"{value} is {name_of[value]}" for value in values if value in present)
    return LabelledSet(
        root.resolve().name,
        tuple(samples),
        tuple(dict.fromkeys(name_of.values())),
        texts={name: None for value, name in name_of.items() if value not in given},
        notes=(
            f"{root}: masks for {len(samples)} images. {legend or 'All are empty'}"
            + (f"; {void} is void." if void is not None else "."),
        ),
    )
