"""The files that are written for each image. All are made from its one label map."""

import json
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pgma.data import drawing
from pgma.data.masks import VOID
from pgma.data.pictures import Picture
from pgma.data.provenance import check_photo
from pgma.data.records import Record, Records, relative_to, unpack_labels
from pgma.labelling.instances import Instance, find_instances

SHAPE_FORMATS = frozenset({"coco", "yolo", "labelme"})
# Tools that train on YOLO's layout read these as pgma does.
_PLAIN_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"})


def overlay_file(record: Record) -> str:
    return f"overlays/{record.name}.jpg"


def _page_file(record: Record) -> str:
    return f"pages/{record.name}.png"


def shown_image(record: Record, records: Records) -> Path:
    """The image that other tools are pointed at. They would see only a stack's first page."""
    return records.out.resolve() / _page_file(record) if record.page else records.source(record)


class ImageFiles:
    """Writers for one record. Its photo is opened if it is needed and `picture` is not given."""

    def __init__(self, record: Record, records: Records, picture: Picture | None = None) -> None:
        self.record, self.records = record, records
        self.source = records.source(record)
        if picture:
            self.picture = picture

    @cached_property
    def labels(self) -> NDArray[np.uint8]:
        return unpack_labels(self.record.labels, self.record.size)

    @cached_property
    def picture(self) -> Picture | None:
        """None if the photo has gone."""
        if check_photo(self.record, self.source) != "same":
            return None
        return Picture(self.source, page=self.record.page, bands=self.record.bands)

    @cached_property
    def instances(self) -> dict[str, list[Instance]]:
        """The regions of each class that is present."""
        classes = enumerate(zip(self.record.names, self.record.facts["areas"], strict=True))
        return {name: list(find_instances(self.labels, i)) for i, (name, area) in classes if area}

    def _scored(self) -> list[tuple[Instance, float]]:
        """Each region, with its own score if it has one, and else its class's."""
        facts, scored = self.record.facts, []
        for name, regions in self.instances.items():
            presence = round(facts["scores"][regions[0].target], 4)
            scores = facts.get("region_scores", {}).get(name) or [presence] * len(regions)
            scored += zip(regions, scores, strict=True)
        return scored

    def writers(self, formats: Collection[str]) -> dict[str, Callable[[], bytes | None]]:
        """What makes each file, by its path in the folder. None comes of a photo that has gone."""
        record, files = self.record, self.record.label_files
        is_plain = self.source.suffix.lower() in _PLAIN_SUFFIXES
        copied = is_plain and not (record.bands or record.facts.get("stack"))
        # YOLO finds labels by the image's path. A copy, since its tools may rewrite images.
        copy = f"yolo/images/{record.name}{self.source.suffix if copied else '.png'}"
        by_format: dict[str, dict[str, Callable[[], bytes | None]]] = {
            "png": {files["png"]: self.mask},
            "overlay": {overlay_file(record): self.overlay},
            "labelme": {files["labelme"]: self.labelme},
            "yolo": {
                files["yolo"]: self.yolo,
                f"yolo/scores/{record.name}.txt": self.yolo_scores,
                copy: self.photo if copied else self.rendering,
            },
        }
        writers = {file: x for each in formats for file, x in by_format.get(each, {}).items()}
        if record.page and {"coco", "labelme"} & set(formats):
            writers[_page_file(record)] = self.rendering
        return writers

    def mask(self) -> bytes:
        return drawing.encode_image(drawing.palette_image(self.labels), "PNG", compress_level=1)

    def overlay(self) -> bytes:
        record = self.record
        captions = [
            name if record.corrected or score is None else f"{name} {score:.2f}"
            for name, score in zip(record.names, record.facts["scores"], strict=True)
        ]
        photo = self.picture.preview if self.picture else Image.new("RGB", record.size, "grey")
        labels = self.labels * (self.labels != VOID) if record.corrected else self.labels
        return drawing.encode_image(drawing.overlay(photo, labels, captions), "JPEG", quality=85)

    def photo(self) -> bytes | None:
        return self.source.read_bytes() if self.picture else None

    def rendering(self) -> bytes | None:
        """The picture as the model saw it, in a file that any tool opens."""
        if not self.picture:
            return None
        return drawing.encode_image(self.picture.image, "PNG", compress_level=1)

    def labelme(self) -> bytes:
        shapes = [
            {
                "label": self.record.names[each.target],
                "points": each.outline().astype(float).tolist(),
                "group_id": None,
                "description": "",
                "shape_type": "polygon",
                "flags": {},
                "score": score,
            }
            for each, score in self._scored()
        ]
        folder = (self.records.out / self.record.label_files["labelme"]).parent
        width, height = self.record.size
        content = {
            "version": "5.0.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": relative_to(shown_image(self.record, self.records), folder),
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        return json.dumps(content).encode()

    def yolo(self) -> bytes:
        lines = []
        for each, _ in self._scored():
            fractions = (each.outline() + 0.25) / self.record.size
            lines.append(f"{each.target} {' '.join(f'{x:.6f}' for x in fractions.ravel())}\n")
        return "".join(lines).encode()

    def yolo_scores(self) -> bytes:
        return "".join(f"{score}\n" for _, score in self._scored()).encode()

    def coco_annotations(self) -> list[dict[str, Any]]:
        return [
            {
                "category_id": each.target + 1,
                "segmentation": each.rle(self.record.size),
                "bbox": [each.x, each.y, *each.mask.shape[::-1]],
                "area": int(each.mask.sum()),
                "iscrowd": 0,
                "score": score,
            }
            for each, score in self._scored()
        ]
