"""YOLO: a text file of polygons or boxes for each image, in fractions of its size."""

from pathlib import Path

import numpy as np
import yaml

from pgma.data.formats.shapes import Shape, ShapeSample, class_name, gather, read_text
from pgma.data.images import find_images
from pgma.data.labelled import LabelledSet
from pgma.data.pictures import Picture
from pgma.errors import PgmaError

_NAME_LISTS = ("classes.txt", "labels/classes.txt", "obj.names")


def yolo_files(root: Path) -> list[tuple[Path, Path]]:
    """Each image that has a label file: beside it, or with `labels` for `images` in its path."""
    pairs = []
    for image in find_images(root):
        parts = [
            "labels" if part.lower() == "images" else part for part in image.relative_to(root).parts
        ]
        places = (root.joinpath(*parts).with_suffix(".txt"), image.with_suffix(".txt"))
        pairs += [(image, label) for label in places if label.is_file()][:1]
    return pairs


def _class_names(root: Path, config: Path | None) -> dict[int, str]:
    for file in [config] if config else sorted([*root.glob("*.yaml"), *root.glob("*.yml")]):
        try:
            # Read as text, since a class may well be called "no" or "007".
            content = yaml.load(read_text(file), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise PgmaError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
        if isinstance(content, dict) and (names := content.get("names")):
            listed = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(index): class_name(name) for index, name in listed}
    for file in (root / name for name in _NAME_LISTS):
        if file.is_file():
            return dict(enumerate(map(class_name, read_text(file).strip().splitlines())))
    return {}


def _shape(line: str, where: str, names: dict[int, str], size: tuple[int, int]) -> Shape:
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


def read_yolo(
    root: Path, pairs: list[tuple[Path, Path]], config: Path | None = None
) -> LabelledSet:
    names = _class_names(root, config)
    samples = []
    for image, file in pairs:
        size = Picture(image).size
        lines = enumerate(read_text(file).splitlines(), start=1)
        shapes = [
            _shape(line, f"Line {n} of {file}", names, size) for n, line in lines if line.strip()
        ]
        # An empty label file is YOLO's way to say that an image holds nothing.
        samples.append(ShapeSample.of(image, shapes, size, negative=not shapes))
    unnamed = {name: None for sample in samples for name in sample.classes if not names}
    return gather(root, "YOLO", samples, [names[index] for index in sorted(names)], texts=unnamed)
