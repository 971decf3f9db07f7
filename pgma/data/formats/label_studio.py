"""Label Studio's JSON and JSON-MIN exports: polygons, brushes, ellipses, boxes and points."""

import math
from collections import defaultdict
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
from numpy.typing import NDArray

from pgma.data.formats.drawings import Drawing, Export, stated_size
from pgma.data.formats.labelme import decode_bitmap
from pgma.data.formats.shapes import (
    POINT_RADIUS,
    UNNAMED,
    Shape,
    box_around,
    class_name,
    disc,
    ellipse,
    turned,
)
from pgma.data.images import IMAGE_SUFFIXES

type Region = dict[str, Any]


def is_label_studio(content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(task, dict)
        and (task.keys() >= {"data", "annotations"} or "annotation_id" in task)
        for task in content
    )


def _decode_brush(packed: bytes, size: tuple[int, int]) -> NDArray[np.bool_]:
    """A brush is the run-length code of an RGBA image, packed bit by bit."""
    bits, position = f"{int.from_bytes(packed):0{8 * len(packed)}b}", 0

    def read(count: int) -> int:
        nonlocal position
        if (position := position + count) > len(bits):
            raise ValueError("a brush is cut short")
        return int(bits[position - count : position], 2)

    total, word = read(32), read(5) + 1
    if total != 4 * size[0] * size[1]:
        raise ValueError("a brush is not of its image's size")
    length_bits = [read(4) + 1 for _ in range(4)]
    values, done = np.zeros(total, np.uint8), 0
    while done < total:
        repeated, length = read(1), read(length_bits[read(2)]) + 1
        run = read(word) if repeated else [read(word) for _ in range(length)]
        values[done : (done := done + length)] = run
    alpha = values.reshape(size[1], size[0], 4)[..., 3]
    return np.asarray(alpha > alpha.max() / 2)


def _shape(label: str, region: Region, size: tuple[int, int] | None) -> Shape:
    if size is None:
        return Shape(label, "unknown", region.get("type", "label of the whole image"))

    def pixels(x: float, y: float) -> complex:
        return complex(float(x) * size[0] / 100, float(y) * size[1] / 100)

    angle = math.radians(region.get("rotation") or 0)
    match region:
        case {"rle": packed}:
            return Shape(label, "bitmap", ((0, 0), partial(_decode_brush, bytes(packed), size)))
        case {"imageDataURL": url}:
            decode = partial(decode_bitmap, url.partition(",")[2], f"The {label} mask")
            return Shape(label, "bitmap", ((0, 0), decode))
        case {"points": points}:
            return Shape(label, "outline", turned((pixels(x, y) for x, y in points), 0, 0))
        case {"x": x, "y": y, "radiusX": rx, "radiusY": ry}:
            radii = pixels(rx, ry)
            return ellipse(label, pixels(x, y), radii.real, radii.imag, angle)
        case {"x": x, "y": y, "width": width, "height": height}:
            corners = [0, pixels(width, 0), pixels(width, height), pixels(0, height)]
            return box_around(label, turned(corners, pixels(x, y), angle))
        case {"x": x, "y": y}:
            return disc(label, pixels(x, y).real, pixels(x, y).imag, POINT_RADIUS)
    return Shape(label, "unknown", region.get("type", "region"))


def _labels(region: Region) -> list[str]:
    named = [x for key, names in region.items() if key.endswith("labels") for x in names]
    return list(dict.fromkeys(map(class_name, named))) or [UNNAMED]


def _image(data: dict[str, Any]) -> str | None:
    """The path in a task's address of its image."""
    for key, address in sorted(data.items(), key=lambda item: item[0] != "image"):
        if isinstance(address, str):
            _, is_local, local = address.partition("/data/local-files/?d=")
            path = unquote(local if is_local else urlsplit(address).path)
            if key == "image" or PurePosixPath(path).suffix.lower() in IMAGE_SUFFIXES:
                # The folder of an upload is the project's number, which says nothing here.
                return PurePosixPath(path).name if path.startswith("/data/upload/") else path
    return None


def _regions(task: dict[str, Any], skipped: list[str], where: str) -> list[Region]:
    """The regions of the ground truth, or else of the latest annotation."""
    if "annotations" not in task:
        lists = [each for each in task.values() if isinstance(each, list)]
        return [x for each in lists for x in each if isinstance(x, dict) and "original_width" in x]
    done = [x for x in task["annotations"] if not (x.get("was_cancelled") or x.get("skipped"))]
    if not done:
        skipped += [f"the predictions of {where}"] * bool(task.get("predictions"))
        return []
    skipped += [f"all but one annotation of {where}"] * (len(done) > 1)
    best = max(done[::-1], key=lambda x: (bool(x.get("ground_truth")), x.get("updated_at") or ""))
    # A region and its label may be two results with one id.
    regions: dict[object, Region] = defaultdict(dict)
    for index, result in enumerate(best["result"]):
        regions[result.get("id", index)] |= result | result.get("value", {})
    return list(regions.values())


def label_studio_export(path: Path, content: list[dict[str, Any]]) -> Export:
    drawings, skipped = [], list[str]()
    for task in content:
        if (image := _image(task.get("data", task))) is None:
            skipped.append(f"task {task.get('id')} of {path.name}, which has not one image")
            continue
        regions = _regions(task, skipped, f"{image} in {path.name}")
        sizes = [stated_size(x.get("original_width"), x.get("original_height")) for x in regions]
        shapes = [
            _shape(label, region, size)
            for region, size in zip(regions, sizes, strict=True)
            for label in _labels(region)
        ]
        drawings.append(Drawing(path, image, shapes, next(filter(None, sizes), None)))
    return Export("Label Studio", path, drawings, unnamed=[UNNAMED], skipped=skipped)
