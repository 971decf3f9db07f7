"""COCO JSON: polygons, run-length masks, or boxes alone."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pgma.data.formats.drawings import Drawing, Export, stated_size
from pgma.data.formats.folder import LabelFolder, parsing
from pgma.data.formats.placing import place
from pgma.data.formats.shapes import Shape, class_name, read_json
from pgma.data.labelled import LabelledSet
from pgma.errors import PgmaError


def compact(entry: dict[str, Any]) -> dict[str, Any]:
    """A JSON hook. As Python floats, the polygons of the full COCO would take gigabytes."""
    if isinstance(outlines := entry.get("segmentation"), list):
        if outlines and not isinstance(outlines[0], list):
            outlines = [outlines]
        entry["segmentation"] = [np.array(each, np.float32) for each in outlines if len(each) >= 6]
    return entry


def read_shape(annotation: dict[str, Any], label: str) -> Shape:
    if outline := annotation.get("segmentation"):
        # CVAT, which adds attributes, flags each of its painted masks as a crowd.
        if isinstance(outline, dict):
            crowd = bool(annotation.get("iscrowd")) and "attributes" not in annotation
            return Shape(label, "rle", outline, crowd=crowd)
        return Shape(label, "polygons", outline)
    x, y, width, height = map(float, annotation["bbox"])
    return Shape(label, "box", (x, y, x + width, y + height))


def is_coco(path: Path, content: Any) -> bool:
    """Whether this is a file of objects: COCO's keypoints repeat them, and panoptic has none."""
    if not isinstance(content, dict) or {"images", "annotations", "categories"} - {*content}:
        return False
    panoptic = any("segments_info" in each for each in content["annotations"][:1])
    return not panoptic and not path.name.startswith("person_keypoints")


def coco_export(path: Path, content: dict[str, Any]) -> Export:
    """The labels of one annotation file, whose images lie beside it or in a neighbouring folder."""
    categories = sorted(content["categories"], key=lambda category: int(category["id"]))
    # Roboflow lists the project as a category too, often under a real class's name.
    names = {str(category["id"]): class_name(category["name"]) for category in categories}
    shapes = defaultdict(list)
    for annotation in content["annotations"]:
        if (category := str(annotation["category_id"])) not in names:
            raise PgmaError(f"{path} uses the category {category}, which it does not list: add it.")
        shapes[str(annotation["image_id"])].append(read_shape(annotation, names[category]))

    folder = Path(os.path.abspath(path)).parent
    root = folder.parent if folder.name.lower() in ("annotations", "labels") else folder
    splits = {path.stem.rpartition("_")[2], path.stem} - {folder.name, "annotations", "labels"}
    starts = [place / split for split in sorted(splits) for place in (root, root / "images")]
    starts = list(filter(os.path.isdir, [*starts, root / "images", folder, root]))
    if isinstance(info := content.get("info"), dict) and "image_folder" in info:
        starts.insert(0, folder / info["image_folder"])
    drawings: dict[str, Drawing] = {}
    for image in content["images"]:
        key, size = str(image["id"]), stated_size(image.get("width"), image.get("height"))
        drawing = Drawing(path, image["file_name"], shapes[key], size, starts)
        if (other := drawings.setdefault(key, drawing)).image != drawing.image:
            raise PgmaError(
                f"{path} gives the id {key} to both {other.image} and {drawing.image}: number its "
                f"images again."
            )
    lost = [f"those of the unlisted image {x} in {path.name}" for x in shapes if x not in drawings]
    return Export("COCO", path, list(drawings.values()), list(names.values()), skipped=lost)


def read_coco(path: Path) -> LabelledSet:
    """One annotation file, with every category that it lists."""
    folder = LabelFolder(path)
    with parsing(path):
        export = coco_export(path, read_json(path, compact))
    (part,) = place(folder, [export])
    return replace(part.data, notes=(*part.data.notes, *folder.notes([path])))
