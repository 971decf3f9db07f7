"""LabelMe: one JSON file for each image."""

import base64
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.formats.drawings import Drawing, stated_size
from pgma.data.formats.shapes import BACKGROUND, POINT_RADIUS, Shape, box_around, class_name, disc
from pgma.data.images import open_image
from pgma.data.masks import read_mask

_SPECIAL_LABELS = {"__ignore__": None, "_ignore_": None, "__background__": BACKGROUND}


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and content.keys() >= {"shapes", "imagePath"}


def decode_bitmap(encoded: str, name: str) -> NDArray[np.bool_]:
    """A mask that a label file holds as a PNG in base 64."""
    return read_mask(open_image(base64.b64decode(encoded), name))


def _shapes(entry: dict[str, Any]) -> list[Shape]:
    name = class_name(entry["label"])
    label = _SPECIAL_LABELS.get(name, name)
    if not (points := [(float(x), float(y)) for x, y in entry["points"]]):
        return [Shape(label, "outline", points)]
    match kind := entry.get("shape_type") or "polygon":
        case "polygon":
            return [Shape(label, "outline", points)]
        case "rectangle":
            return [box_around(label, points)]
        case "oriented_rectangle" | "rotation":
            is_class = label not in (None, BACKGROUND)
            return [box_around(label, points) if is_class else Shape(label, "outline", points)]
        case "circle":
            return [disc(label, *points[0], math.dist(*points))]
        case "point" | "points":
            return [disc(label, *point, POINT_RADIUS) for point in points]
        case "line" | "linestrip":
            return [Shape(label, "line", points)]
        case "mask":
            corner = tuple(map(round, box_around(label, points).geometry[:2]))
            decode = partial(decode_bitmap, entry["mask"], f"The {name} mask")
            return [Shape(label, "bitmap", (corner, decode))]
    return [Shape(label, "unknown", kind)]


def labelme_drawing(path: Path, content: dict[str, Any]) -> Drawing:
    shapes = [
        shape._replace(group=entry.get("group_id"))
        for entry in content["shapes"]
        for shape in _shapes(entry)
    ]
    size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    return Drawing(path, str(content["imagePath"]), shapes, size)
