"""YOLO: a text file of polygons or boxes for each image, in fractions of its size."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pgma.data.formats.combine import YOLO
from pgma.data.formats.drawings import Drawing, Export
from pgma.data.formats.folder import IMAGE_FOLDERS, LabelFolder, parsing, real_paths, walk
from pgma.data.formats.shapes import Shape, class_name, read_text
from pgma.data.images import IMAGE_SUFFIXES
from pgma.data.pictures import Picture
from pgma.errors import PgmaError

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "obj.names")
_SPLITS = ("train", "val", "test")


def yolo_exports(folder: LabelFolder) -> list[Export]:
    """The set that each YAML file describes, and then the label files that none speaks for."""
    exports, described = [], set[Path]()
    taken = set[str]()
    for file in folder.with_suffix(YAML_SUFFIXES):
        with parsing(file):
            config = _read_config(file)
            if not (config.get("names") or (config.get("train") and file == folder.path)):
                continue
            base, images = _split_images(folder, file, config)
            pairs = _untaken(_label_files(images, os.path.isfile), taken)
            names = _names(config) or read_class_names(file.parent, None)
        described.add(base.resolve())
        if pairs or file == folder.path:
            folder.used.add(file)
            exports.append(_export(file.parent, pairs, names, "kpt_shape" in config))

    images = [x for x in folder.with_suffix(IMAGE_SUFFIXES) if x not in folder.masks]
    is_free = cache(lambda place: not any(map(place.resolve().is_relative_to, described)))
    images = [x for x in images if is_free(x.parent)]
    name_list = cache(lambda place: folder.nearest(_NAME_LISTS, place))
    groups: dict[Path | None, list[tuple[Path, Path]]] = {}
    for image, label in _untaken(_label_files(images, folder.__contains__), taken):
        groups.setdefault(name_list(label.parent), []).append((image, label))
    for listed, pairs in groups.items():
        names = _listed_names(listed) if listed else {}
        folder.used.update([listed] if listed and names else [])
        exports.append(_export(folder.root, pairs, names))
    return exports


def _untaken(pairs: list[tuple[Path, Path]], taken: set[str]) -> list[tuple[Path, Path]]:
    """The pairs whose label file no earlier set has."""
    by_label = dict(zip(real_paths(label for _, label in pairs), pairs, strict=True))
    fresh = [pair for label, pair in by_label.items() if label not in taken]
    taken.update(by_label)
    return fresh


def _read_config(file: Path) -> dict[str, Any]:
    try:
        # Read as text, since a class may well be called "no" or "007".
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise PgmaError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    return content if isinstance(content, dict) else {}


def _names(config: dict[str, Any]) -> dict[int, str]:
    if not isinstance(names := config.get("names"), dict | list):
        return {}
    listed = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(index): class_name(name) for index, name in listed}


def _listed_names(file: Path) -> dict[int, str]:
    lines = read_text(file).strip().splitlines()
    if not all(map(str.strip, lines)):
        # Some tools give such a line a class number, and some do not.
        raise PgmaError(
            f"{file} has an empty line among its names: remove it, or put a name there."
        )
    return dict(enumerate(map(class_name, lines)))


def read_class_names(root: Path, config: Path | None) -> dict[int, str]:
    """The names in a YAML file, or else in any YAML file or list of names in `root`."""
    for file in [config] if config else sorted([*root.glob("*.yaml"), *root.glob("*.yml")]):
        if names := _names(_read_config(file)):
            return names
    return next((_listed_names(root / x) for x in _NAME_LISTS if (root / x).is_file()), {})


def _split_images(
    folder: LabelFolder, file: Path, config: dict[str, Any]
) -> tuple[Path, list[Path]]:
    """A set's folder, and the images of its splits. If none leads anywhere, all of its images."""
    given = [config.get(split) or [] for split in _SPLITS]
    entries = [x for each in given for x in ([each] if isinstance(each, str) else each)]
    entries = [x.replace("\\", "/") for x in dict.fromkeys(entries) if x not in ("null", "~")]
    here, path = file.parent, Path(config.get("path", "").replace("\\", "/")).expanduser()

    def follow(base: Path, entry: str) -> Path | None:
        # Roboflow writes ../train/images for a folder that is beside the file.
        return next(filter(os.path.exists, (base / entry.removeprefix("../"), base / entry)), None)

    # A set that has been moved keeps the `path` of where it was.
    for base in (here / path, here / "datasets" / path, here, here / path.name, path):
        places = {entry: follow(base, entry) for entry in entries}
        if any(places.values()):
            break
    lost = [f"{entry} (in {file.name})" for entry, place in places.items() if not place]
    folder.remark("Splits that were not found", *lost)
    found = [place for place in places.values() if place]
    if not found:
        base = here / path if (here / path).is_dir() and not entries else here
        return base, [x for x in walk(base, IMAGE_SUFFIXES).files if x not in folder.masks]
    return base, list(dict.fromkeys(x for place in found for x in _images_in(folder, place, base)))


def _images_in(folder: LabelFolder, place: Path, base: Path) -> Iterator[Path]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir() or place.suffix.lower() in IMAGE_SUFFIXES:
        yield from walk(place, IMAGE_SUFFIXES).files if place.is_dir() else [place]
        return
    folder.used.add(place)
    for line in filter(None, map(str.strip, read_text(place).splitlines())):
        written = line.replace("\\", "/")
        # CVAT writes data/ for the folder that the list is in.
        endings = (written, written.removeprefix("data/"))
        paths = (start / ending for ending in endings for start in (place.parent, base))
        if image := next(filter(os.path.isfile, paths), None):
            yield image
        else:
            folder.remark("Listed images that were not found", f"{line} (in {place.name})")


def _label_files(images: list[Path], exists: Callable[[Path], bool]) -> list[tuple[Path, Path]]:
    """Each image that has a label file: with `labels` for `images` in its path, or beside it."""

    @cache
    def places(parent: Path) -> list[Path]:
        parts = parent.parts
        swaps = [index for index, part in enumerate(parts) if part.lower() in IMAGE_FOLDERS]
        swapped = [Path(*parts[:index], "labels", *parts[index + 1 :]) for index in swaps[::-1]]
        return [*swapped, parent, parent / "labels"]

    owners: dict[Path, Path] = {}
    for image in images:
        files = (place / f"{image.stem}.txt" for place in places(image.parent))
        label = next(filter(exists, files), None)
        if label and (other := owners.setdefault(label, image)) != image:
            raise PgmaError(f"{label} could belong to {other} or {image}: move one away.")
    return [(image, label) for label, image in owners.items()]


def read_shape(line: str, where: str, names: dict[int, str], size: tuple[int, int]) -> Shape:
    try:
        index, *numbers = map(float, line.split())
    except ValueError:
        index, numbers = -1, []
    # A prediction ends with its confidence.
    values = np.array(numbers[: len(numbers) // 2 * 2]).reshape(-1, 2)
    if len(values) < 2 or index < 0 or index % 1 or not (np.abs(values - 0.5) < 1).all():
        raise PgmaError(
            f"{where} is {line[:40]!r}: write a class number, then fractions from 0 to 1."
        )
    if names and int(index) not in names:
        raise PgmaError(f"{where} has class {int(index)}, which has no name: add it to the names.")
    label, values = names.get(int(index), f"class_{int(index)}"), values * size
    if len(values) == 2:
        centre, extent = values
        return Shape(
            label, "box", (*(centre - extent / 2).round(2), *(centre + extent / 2).round(2))
        )
    return Shape(label, "outline", values.ravel().tolist())


def _export(
    root: Path, pairs: list[tuple[Path, Path]], names: dict[int, str], keypoints: bool = False
) -> Export:
    drawings = []
    for image, file in pairs:
        size = Picture(image).size
        lines = read_text(file).splitlines()
        # A pose is a box, and then points that outline nothing.
        lines = [" ".join(line.split()[:5]) for line in lines] if keypoints else lines
        shapes = [
            read_shape(line, f"Line {number} of {file}", names, size)
            for number, line in enumerate(lines, start=1)
            if line.strip()
        ]
        # An empty label file is YOLO's way to say that an image holds nothing.
        drawings.append(
            Drawing(file, image.name, shapes, size, [image.parent], negative=not shapes)
        )
    unnamed = {str(shape.label) for each in drawings for shape in each.shapes if not names}
    return Export(YOLO, root, drawings, [names[index] for index in sorted(names)], sorted(unnamed))
