"""COCO JSON: polygons, run-length masks, or boxes alone."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from pgma.data.formats.locate import ImageFinder
from pgma.data.formats.shapes import Shape, ShapeSample, class_name, gather, read_json
from pgma.data.labelled import LabelledSet


def compact(entry: dict[str, Any]) -> dict[str, Any]:
    """A JSON hook. As Python floats, the polygons of the full COCO would take gigabytes."""
    if isinstance(outlines := entry.get("segmentation"), list):
        if outlines and not isinstance(outlines[0], list):
            outlines = [outlines]
        entry["segmentation"] = [np.array(each, np.float32) for each in outlines if len(each) >= 6]
    return entry


def _shape(annotation: dict[str, Any], label: str) -> Shape:
    if outline := annotation.get("segmentation"):
        return Shape(label, "rle" if isinstance(outline, dict) else "polygons", outline)
    x, y, width, height = map(float, annotation["bbox"])
    return Shape(label, "box", (x, y, x + width, y + height))


def read_coco(path: Path, content: dict[str, Any] | None = None) -> LabelledSet:
    """The images of one annotation file, which lie beside it or in a neighbouring folder."""
    content = content or read_json(path, compact)
    categories = sorted(content["categories"], key=lambda category: int(category["id"]))
    # Roboflow lists the project as a category too, often under a real class's name.
    names = {str(category["id"]): class_name(category["name"]) for category in categories}
    shapes = defaultdict(list)
    for annotation in content["annotations"]:
        label = names[str(annotation["category_id"])]
        shapes[str(annotation["image_id"])].append(_shape(annotation, label))

    folder = path.resolve().parent
    root = folder.parent if folder.name.lower() in ("annotations", "labels") else folder
    split = path.stem.rpartition("_")[2]
    starts = [root / split, root / "images" / split, root / "images", folder]
    if isinstance(info := content.get("info"), dict) and "image_folder" in info:
        starts.insert(0, folder / info["image_folder"])
    finder = ImageFinder(root, *starts)
    samples, missing = [], []
    for image in content["images"]:
        if (found := finder.find(image["file_name"])) is None:
            missing.append(image["file_name"])
            continue
        size = (int(image.get("width") or 0), int(image.get("height") or 0))
        samples.append(ShapeSample.of(found, shapes[str(image["id"])], size if all(size) else None))
    return gather(path, "COCO", samples, names.values(), missing)
