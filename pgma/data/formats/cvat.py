"""CVAT's own XML, "CVAT for images"."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from pgma.data.formats.drawings import Drawing, Export, stated_size
from pgma.data.formats.shapes import (
    BACKGROUND,
    POINT_RADIUS,
    Shape,
    box_around,
    class_name,
    disc,
    ellipse,
    turned,
)
from pgma.data.images import check_size


def is_cvat(content: Element) -> bool:
    return content.tag == "annotations"


def _decode(runs: str, width: int, height: int) -> NDArray[np.bool_]:
    """Runs go along the rows of the mask's box, and start with background."""
    check_size((width, height), "A CVAT mask")
    lengths = np.array(runs.split(","), int)
    if lengths.sum() != width * height:
        raise ValueError("a mask does not fill its box")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)


def _shapes(entry: Element) -> list[Shape]:
    label = class_name(entry.attrib["label"])
    # In CVAT's own masks, a shape of this label is a hole in those below it.
    label = BACKGROUND if label == "background" else label

    def numbers(*keys: str) -> list[float]:
        return [float(entry.attrib[key]) for key in keys]

    pairs = [each.split(",") for each in entry.get("points", "").split(";") if each]
    points = [(float(x), float(y)) for x, y in pairs]
    angle = math.radians(float(entry.get("rotation", 0)))
    match entry.tag:
        case "polygon":
            return [Shape(label, "outline", points)]
        case "polyline":
            return [Shape(label, "line", points)]
        case "points":
            return [disc(label, *point, POINT_RADIUS) for point in points]
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            return [ellipse(label, complex(x, y), rx, ry, angle)]
        case "box":
            x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
            half = complex(x1 - x0, y1 - y0) / 2
            corners = [half, half.conjugate(), -half, -half.conjugate()]
            return [box_around(label, turned(corners, complex(x0, y0) + half, angle))]
        case "mask":
            left, top, width, height = map(int, numbers("left", "top", "width", "height"))
            decode = partial(_decode, entry.attrib["rle"], width, height)
            return [Shape(label, "bitmap", ((left, top), decode))]
    return [Shape(label, "unknown", entry.tag)]


def cvat_export(path: Path, content: Element) -> Export:
    drawings, images = [], path.parent / "images"
    for image in content.findall("image"):
        layered = sorted(image, key=lambda entry: int(entry.get("z_order", 0)))
        shapes = [x._replace(group=each.get("group_id")) for each in layered for x in _shapes(each)]
        size = stated_size(image.get("width"), image.get("height"))
        name, starts = image.attrib["name"], [images / image.get("subset", ""), images]
        # A video's frames are named without their suffix.
        drawings.append(Drawing(path, name, shapes, size, starts, any_suffix="." not in name))
    listed = [class_name(each.text) for each in content.findall("meta/*/labels/label/name")]
    tracks = [f"the tracks in {path.name} (export them as 'CVAT for images')"]
    return Export("CVAT", path, drawings, listed, skipped=tracks * bool(content.findall("track")))
