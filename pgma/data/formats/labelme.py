"""LabelMe: one JSON file for each image."""

import base64
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pgma.data.formats.locate import ImageFinder
from pgma.data.formats.shapes import POINT_RADIUS, Shape, ShapeSample, class_name, disc, gather
from pgma.data.images import open_image
from pgma.data.labelled import LabelledSet


def _shapes(entry: dict[str, Any]) -> list[Shape]:
    name = class_name(entry["label"])
    label = None if name == "__ignore__" else name
    points = [(float(x), float(y)) for x, y in entry["points"]]
    xs, ys = zip(*points, strict=True)
    match entry.get("shape_type") or "polygon":
        case _ if name == "_background_":
            return []
        case "rectangle":
            return [Shape(label, "box", (min(xs), min(ys), max(xs), max(ys)))]
        case "circle":
            return [disc(label, *points[0], math.dist(*points))]
        case "point" | "points":
            return [disc(label, *point, POINT_RADIUS) for point in points]
        case "line" | "linestrip":
            return [Shape(label, "line", points)]
        case "mask":
            bitmap = open_image(base64.b64decode(entry["mask"]), f"The {name} mask")
            return [Shape(label, "bitmap", ((int(min(xs)), int(min(ys))), bitmap))]
    return [Shape(label, "outline", points)]


def read_labelme(root: Path, files: Mapping[Path, dict[str, Any]]) -> LabelledSet:
    """A set from each JSON file's content."""
    finder = ImageFinder(root if root.is_dir() else root.parent)
    samples, missing = [], []
    for file, content in files.items():
        written = content["imagePath"]
        if (image := finder.find(written, beside=file.parent)) is None:
            missing.append(written)
            continue
        shapes = [shape for entry in content["shapes"] for shape in _shapes(entry)]
        size = (int(content.get("imageWidth") or 0), int(content.get("imageHeight") or 0))
        samples.append(ShapeSample.of(image, shapes, size if all(size) else None))
    return gather(root, "LabelMe", samples, missing=missing)
