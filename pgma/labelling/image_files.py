"""The files that are written for each image."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from PIL import Image

from pgma.data.drawing import encode_image, palette_image
from pgma.data.records import relative_to
from pgma.labelling.instances import Instance, find_instances
from pgma.predict import Result


def _labelme(result: Result, instances: list[Instance], image_path: str) -> bytes:
    shapes = [
        {
            "label": result.names[each.target],
            "points": each.outline().astype(float).tolist(),
            "group_id": None,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
            "score": each.score,
        }
        for each in instances
    ]
    width, height = result.picture.size
    content = {"version": "5.0.0", "flags": {}, "shapes": shapes, "imagePath": image_path}
    content |= {"imageData": None, "imageHeight": height, "imageWidth": width}  # type: ignore[dict-item]
    return json.dumps(content).encode()


def _yolo(result: Result, instances: list[Instance]) -> bytes:
    lines = []
    for each in instances:
        fractions = (each.outline() + 0.25) / result.picture.size
        lines.append(f"{each.target} {' '.join(f'{value:.6f}' for value in fractions.ravel())}\n")
    return "".join(lines).encode()


def _coco(each: Instance, size: tuple[int, int]) -> dict[str, Any]:
    return {
        "category_id": each.target + 1,
        "segmentation": each.rle(size),
        "bbox": [each.x, each.y, *each.mask.shape[::-1]],
        "area": int(each.mask.sum()),
        "iscrowd": 0,
        "score": each.score,
    }


def render(
    result: Result, name: str, source: Path, out: Path, formats: Collection[str]
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """An image's files by their paths in `out`, and the facts that the folder's files need."""
    size = result.picture.size
    facts: dict[str, Any] = {"names": result.names, "size": size, "certainty": result.certainty}
    facts["scores"] = result.scores.tolist()
    counts = Image.fromarray(result.labels).histogram()[1 : len(result.names) + 1]
    facts["areas"] = [count / result.labels.size for count in counts]
    files = {}
    if "png" in formats:
        files[f"{name}.png"] = encode_image(palette_image(result.labels), "PNG", compress_level=1)
    if "overlay" in formats:
        files[f"overlays/{name}.jpg"] = encode_image(result.overlay(), "JPEG", quality=85)
    instances = list(find_instances(result)) if {"coco", "yolo", "labelme"} & set(formats) else []
    if "coco" in formats:
        facts["annotations"] = [_coco(each, size) for each in instances]
    if "labelme" in formats:
        file = f"labelme/{name}.json"
        files[file] = _labelme(result, instances, relative_to(source, (out / file).parent))
    if "yolo" in formats:
        files[f"yolo/labels/{name}.txt"] = _yolo(result, instances)
        files[f"yolo/scores/{name}.txt"] = "".join(f"{x.score}\n" for x in instances).encode()
        # YOLO finds labels by the image's path. A copy, since its tools may rewrite images.
        files[f"yolo/images/{name}{source.suffix}"] = source.read_bytes()
    return files, facts
