"""QuPath's GeoJSON: a file for each image, named after it, in the image's pixels."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pgma.data.formats.drawings import Drawing
from pgma.data.formats.shapes import POINT_RADIUS, UNNAMED, Shape, class_name, disc

type Feature = dict[str, Any]

# GeoJSON without these is a map's, in degrees or metres.
_QUPATH_KEYS = {"objectType", "object_type", "classification", "isLocked"}


def qupath_features(content: Any) -> list[Feature]:
    """Every object, with its children, or none if this is not QuPath's GeoJSON."""
    if isinstance(content, dict):
        content = content.get("features", [content])
    found = []
    for each in content if isinstance(content, list) else []:
        if isinstance(each, dict) and each.get("type") == "Feature":
            properties = each.get("properties") or {}
            if _QUPATH_KEYS & properties.keys():
                found += [each] * bool(each.get("geometry"))
                found += qupath_features(properties.get("childObjects"))
    return found


def _class(feature: Feature) -> str | None:
    match feature["properties"].get("classification"):
        case {"names": [*names]} if names:
            return class_name(": ".join(names))
        case {"name": str(name)} | str(name):
            return class_name(name)
    return None


def _is_annotation(feature: Feature) -> bool:
    properties = feature["properties"]
    return bool(properties.get("objectType", properties.get("object_type")) == "annotation")


def _shapes(label: str | None, geometry: dict[str, Any]) -> Iterator[Shape]:
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for each in geometry["geometries"]:
            yield from _shapes(label, each)
        return
    for part in geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]:
        match kind.removeprefix("Multi"):
            case "Polygon" if part and all(len(ring) >= 3 for ring in part):
                rings = [np.array(ring, np.float32)[:, :2].ravel() for ring in part]
                yield Shape(label, "rings", rings)
            case "LineString":
                yield Shape(label, "line", [(float(x), float(y)) for x, y, *_ in part])
            case "Point":
                yield disc(label, part[0], part[1], POINT_RADIUS)
            case _:
                yield Shape(label, "unknown", f"empty {kind}")


def qupath_drawings(path: Path, features: list[Feature], skipped: list[str]) -> list[Drawing]:
    """A drawing for each plane. Objects with no class count only if none has one."""
    names = [_class(each) for each in features]
    classified = any(name and not name.endswith("*") for name in names)
    # Cells are found within an annotation that only marks where to look.
    detected = not all(map(_is_annotation, features))
    planes: dict[int, list[Shape]] = defaultdict(list)
    for number, (feature, name) in enumerate(zip(features, names, strict=True)):
        plane = feature["geometry"].get("plane", {})
        if name is None and (classified or (detected and _is_annotation(feature))):
            skipped.append(f"objects with no class in {path.name}")
        elif name and name.endswith("*") and name != "Ignore*":
            skipped.append(f"{name} in {path.name}")
        elif plane.get("t"):
            skipped.append(f"objects at later times in {path.name}")
        else:
            label = None if name == "Ignore*" else name or UNNAMED
            parts = _shapes(label, feature["geometry"])
            # QuPath keeps all the points of a class in one feature.
            planes[int(plane.get("z", 0))] += (
                x._replace(group=number) if x.kind == "rings" else x for x in parts
            )
    return [
        Drawing(path, path.stem, shapes, any_suffix=True, page=page)
        for page, shapes in sorted(planes.items())
    ]
