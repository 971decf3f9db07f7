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
from pgma.data.images import exif_turn
from pgma.data.masks import VOID
from pgma.data.pictures import Picture
from pgma.data.provenance import check_photo
from pgma.data.records import COCO_IMAGES, Record, Records, relative_to, unpack_labels
from pgma.labelling.geotiff import encode_geotiff
from pgma.labelling.instances import Instance, find_instances, object_instances
from pgma.labelling.object_files import encode_geojson, encode_ids, encode_rois
from pgma.objects.measuring import Row, measure

SHAPE_FORMATS = frozenset({"coco", "coco-dataset", "yolo", "labelme", "label-studio", "qupath"})
# These find images by their place in a layout. They get copies, since some tools rewrite images.
_COPIES = {
    "yolo": "yolo/images",
    "coco-dataset": COCO_IMAGES,
    "voc": "voc/JPEGImages",
    "label-studio": "label-studio/images",
}
# Browsers and OpenCV show these as pgma does.
_PLAIN_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp"})


def _png(image: Image.Image) -> bytes:
    return drawing.encode_image(image, "PNG", compress_level=1)


def _is_plain(record: Record) -> bool:
    return not record.bands and Path(record.source).suffix.lower() in _PLAIN_SUFFIXES


def copy_file(record: Record, format: str) -> str:
    """A format's copy of the photo. It is a PNG if the format's tools would misread the photo."""
    stem = f"{_COPIES[format]}/{record.yolo_name if format == 'yolo' else record.name}"
    same_kind = stem + Path(record.source).suffix
    return same_kind if _is_plain(record) or same_kind in record.files else f"{stem}.png"


def overlay_file(record: Record) -> str:
    return f"overlays/{record.name}.jpg"


def outline_files(record: Record) -> dict[str, str]:
    """By format, the files of outlines that are written and not read back."""
    return {"imagej": f"imagej/{record.name}.zip", "qupath": f"qupath/{record.name}.geojson"}


def _page_file(record: Record) -> str:
    return f"pages/{record.name}.png"


def shown_image(record: Record, records: Records) -> Path:
    """The image that other tools are pointed at. They would see only a stack's first page."""
    return records.out.resolve() / _page_file(record) if record.page else records.source(record)


class ImageFiles:
    """Writers for one record. Its photo is opened if it is needed and `picture` is not given."""

    def __init__(self, record: Record, records: Records, picture: Picture | None = None) -> None:
        self.record, self.records = record, records
        if picture:
            self.picture = picture

    @cached_property
    def source(self) -> Path:
        return self.records.source(self.record)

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

    @cached_property
    def scored(self) -> list[tuple[Instance, float]]:
        """Each object; or each region, with its own score if it has one, and else its class's."""
        if (ids := self.record.ids) is not None:
            objects = list(object_instances(self.labels, ids))
            own = self.record.facts["object_scores"] or [1.0] * len(objects)
            return list(zip(objects, own, strict=True))
        facts, scored = self.record.facts, list[tuple[Instance, float]]()
        for name, regions in self.instances.items():
            presence = round(facts["scores"][regions[0].target], 4)
            scores = facts.get("region_scores", {}).get(name) or [presence] * len(regions)
            scored += zip(regions, scores, strict=True)
        return scored

    def writers(self, formats: Collection[str]) -> dict[str, Callable[[], bytes | None]]:
        """What makes each file, by its path in the folder. None comes of a photo that has gone."""
        record, files = self.record, self.record.label_files
        by_format: dict[str, dict[str, Callable[[], bytes | None]]] = {
            "png": {files["png"]: self.mask}
            | ({files["geotiff"]: self.geotiff} if record.facts.get("georeference") else {}),
            "overlay": {overlay_file(record): self.overlay},
            "labelme": {files["labelme"]: self.labelme},
            "yolo": {
                files["yolo"]: self.yolo,
                f"yolo/scores/{record.yolo_name}.txt": self.yolo_scores,
            },
            "voc": {files["voc"]: self.voc_mask},
            "objects": {files["objects"]: self.id_image} if record.objects else {},
            "imagej": {outline_files(record)["imagej"]: self.rois},
            "qupath": {outline_files(record)["qupath"]: self.geojson},
        }
        writers = {file: x for each in formats for file, x in by_format.get(each, {}).items()}
        for format in _COPIES.keys() & set(formats):
            copy = copy_file(record, format)
            is_rendered = copy.endswith(".png") and not _is_plain(record)
            photo = self.upright_photo if format in ("coco-dataset", "voc") else self.photo
            writers[copy] = self.rendering if is_rendered else photo
        if record.page and {"coco", "labelme"} & set(formats):
            writers[_page_file(record)] = self.rendering
        return writers

    def facts(self, formats: Collection[str]) -> dict[str, Callable[[], Any]]:
        """What makes each of the record's facts that the folder's files are written from."""
        facts: dict[str, Callable[[], Any]] = {}
        if {"coco", "coco-dataset"} & set(formats):
            facts["annotations"] = self.coco_annotations
        if "label-studio" in formats:
            facts["polygons"] = self.polygons
        if self.record.objects:
            facts["table"] = self.table
        return facts

    def id_image(self) -> bytes:
        return encode_ids(np.asarray(self.record.ids), str(self.source))

    def rois(self) -> bytes:
        return encode_rois(self.scored, self.record.names, self.record.page)

    def geojson(self) -> bytes:
        return encode_geojson(self.scored, self.record.names, self.record.page)

    def table(self) -> list[Row]:
        targets = [self.record.names[each.target] for each, _ in self.scored]
        scores = [score for _, score in self.scored]
        return measure(np.asarray(self.record.ids), targets, scores, self.picture)

    def mask(self) -> bytes:
        return _png(drawing.palette_image(self.labels))

    def voc_mask(self) -> bytes:
        # Datumaro refuses a colour that is no class.
        return _png(drawing.palette_image(self._without_void()))

    def geotiff(self) -> bytes:
        return encode_geotiff(self.labels, self.record.facts["georeference"])

    def _without_void(self) -> NDArray[np.uint8]:
        return self.labels * (self.labels != VOID) if self.record.corrected else self.labels

    def overlay(self) -> bytes:
        record = self.record
        captions = [
            name if record.corrected or score is None else f"{name} {score:.2f}"
            for name, score in zip(record.names, record.facts["scores"], strict=True)
        ]
        if record.objects:
            captions = [f"{name}: {record.facts['counts'].get(name, 0)}" for name in record.names]
        photo = self.picture.preview if self.picture else Image.new("RGB", record.size, "grey")
        overlay = drawing.overlay(photo, self._without_void(), captions, record.ids)
        return drawing.encode_image(overlay, "JPEG", quality=85)

    def photo(self) -> bytes | None:
        return self.source.read_bytes() if self.picture else None

    def upright_photo(self) -> bytes | None:
        """Datumaro ignores EXIF, and would lay a mask on a photo that is on its side."""
        if not self.picture:
            return None
        with Image.open(self.source) as file:
            kind = "JPEG" if file.format == "MPO" else file.format
            if exif_turn(file) is None or kind is None:
                return self.photo()
        return drawing.encode_image(self.picture.image, kind, quality=95)

    def rendering(self) -> bytes | None:
        """The picture as the model saw it, in a file that any tool opens."""
        return _png(self.picture.image) if self.picture else None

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
            for each, score in self.scored
        ]
        folder = (self.records.out / self.record.label_files["labelme"]).parent
        width, height = self.record.size
        content: dict[str, Any] = {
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
        rows = ([target, *(f"{x:.6f}" for x in points)] for target, _, points in self.polygons())
        return "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()

    def polygons(self) -> list[tuple[int, float, list[float]]]:
        """Each region's class, score and outline: x, y, x, y, ... in fractions of the image."""
        size = self.record.size
        return [
            (each.target, score, ((each.outline() + 0.25) / size).round(6).ravel().tolist())
            for each, score in self.scored
        ]

    def yolo_scores(self) -> bytes:
        return "".join(f"{score}\n" for _, score in self.scored).encode()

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
            for each, score in self.scored
        ]
