"""The VGG Image Annotator: its exports and its project files, versions 1 and 2."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pgma.data.formats.drawings import Drawing, Export
from pgma.data.formats.shapes import POINT_RADIUS, UNNAMED, Shape, class_name, disc, ellipse
from pgma.errors import PgmaError

_CLASS_ATTRIBUTES = ("label", "class", "category", "type", "name", "names")


def via_images(content: Any) -> list[dict[str, Any]]:
    """The image entries, or none if this is not VIA's JSON."""
    entries = (
        content.get("_via_img_metadata", content).values() if isinstance(content, dict) else []
    )
    return [
        each
        for each in entries
        if isinstance(each, dict) and {"filename", "regions"} <= each.keys()
    ]


def _regions(image: dict[str, Any]) -> list[dict[str, Any]]:
    regions = image["regions"]
    return [each for each in (regions.values() if isinstance(regions, dict) else regions) if each]


def _class_attribute(path: Path, images: list[dict[str, Any]]) -> str | None:
    regions = [region for image in images for region in _regions(image)]
    used = sorted(
        {k for r in regions for k, value in r.get("region_attributes", {}).items() if value}
    )
    usual = [key for name in _CLASS_ATTRIBUTES for key in used if key.lower() == name]
    if len(used) > 1 and not usual:
        raise PgmaError(
            f"The regions in {path} have the attributes {', '.join(used)}: rename the one that "
            f"holds the class to 'label'."
        )
    return next(iter(usual + used), None)


def _shape(label: str, drawn: dict[str, Any]) -> Shape:
    kind = drawn["name"]
    drawn = {key: np.asarray(each, float).tolist() for key, each in drawn.items() if key != "name"}
    match kind:
        case "rect":
            x, y = drawn["x"], drawn["y"]
            return Shape(label, "box", (x, y, x + drawn["width"], y + drawn["height"]))
        case "circle" | "point":
            return disc(label, drawn["cx"], drawn["cy"], drawn.get("r", POINT_RADIUS))
        case "ellipse":
            centre = complex(drawn["cx"], drawn["cy"])
            return ellipse(label, centre, drawn["rx"], drawn["ry"], drawn.get("theta", 0))
    points = list(zip(drawn["all_points_x"], drawn["all_points_y"], strict=True))
    # People often draw an outline with the polyline tool, ending where they began.
    is_line = kind == "polyline" and math.dist(points[0], points[-1]) > POINT_RADIUS
    return Shape(label, "line" if is_line else "outline", points)


def via_export(path: Path, content: Any) -> Export:
    images = via_images(content)
    attribute = _class_attribute(path, images)
    drawings = []
    for image in images:
        shapes = []
        for region in _regions(image):
            value = region.get("region_attributes", {}).get(attribute)
            # A checkbox attribute maps each ticked option to true.
            ticked = [k for k, on in value.items() if on] if isinstance(value, dict) else [value]
            labels = [class_name(each) for each in ticked if each and str(each).strip()]
            shapes += [_shape(label, region["shape_attributes"]) for label in labels or [UNNAMED]]
        drawings.append(Drawing(path, str(image["filename"]), shapes))
    return Export("VIA", path, drawings, unnamed=[UNNAMED])
