"""Finding what a user has corrected in an output folder, in whichever of its formats."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.formats.drawings import stated_size
from pgma.data.formats.folder import parsing
from pgma.data.formats.shapes import read_json
from pgma.data.label_maps import LabelMap, read_annotations, read_label_file
from pgma.data.records import (
    COCO_FILE,
    COCO_IMAGES,
    Record,
    Records,
    content_hash,
    pack_labels,
    unpack_labels,
)
from pgma.errors import PgmaError


def shapes_digest(format: str, content: bytes) -> str:
    """A digest of the shapes in a LabelMe or YOLO file, however its text is laid out."""
    if format == "yolo":
        shapes = [list(map(float, x.split())) for x in content.decode("utf-8-sig").splitlines()]
    else:
        shapes = [
            [x["label"], x.get("shape_type"), np.asarray(x["points"], float).tolist()]
            for x in json.loads(content)["shapes"]
        ]
    return content_hash(json.dumps(list(filter(None, shapes))).encode())


def coco_entry(
    annotations: Sequence[dict[str, Any]], names: Sequence[str], labels: str
) -> list[str]:
    """What the record of coco.json keeps of an image: digests of its shapes and of its labels."""
    named = [{**each, "name": names[each["category_id"] - 1]} for each in annotations]
    return [_coco_digest(named), content_hash(labels.encode())]


def _coco_digest(annotations: Sequence[dict[str, Any]]) -> str:
    shapes = [[each["name"], each.get("segmentation") or each["bbox"]] for each in annotations]
    return content_hash(json.dumps(shapes, sort_keys=True).encode())


def stored_labels(records: Records, record: Record) -> NDArray[np.uint8] | None:
    """A record's labels. If it holds none, they come from a file of its that is unedited."""
    if record.labels:
        return unpack_labels(record.labels, record.size)
    names, source = record.names, records.source(record)
    if "annotations" in record.facts:
        named = [{**x, "name": names[x["category_id"] - 1]} for x in record.facts["annotations"]]
        return read_annotations(named, source, record).labels
    for format, file in record.label_files.items():
        if records.state(record, file) == "current":
            return read_label_file(format, records.out, file, source, record).labels
    return None


@dataclass
class Edits:
    """What the user has done to one image's files since pgma last read them.

    `correction` is the newest labelling that differs from the record's. `agreeing` has the hash of
    each of the user's files that holds the image's labels as they now stand.
    """

    correction: LabelMap | None = None
    agreeing: dict[str, str] = field(default_factory=dict)


class Corrections:
    """Reads the edits in one output folder, and changes nothing there."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self._coco_images: dict[str | None, tuple[dict[str, Any], list[dict[str, Any]]]] | None = (
            None
        )

    @cached_property
    def coco(self) -> Record | None:
        """The record of coco.json. Its entries follow the edits that have been read."""
        return self.records.of_file(COCO_FILE)

    def edits(self, record: Record) -> Edits:
        """An error if one of the image's files has been edited and cannot be read."""
        found: dict[str, LabelMap | None] = {}
        hashes = {}
        for format, file in record.label_files.items():
            if self._is_edited(record, format, file):
                hashes[file] = self.records.on_disk(file) or ""
                with parsing(self.records.out / file):
                    found[file] = self._read(record, format, file)
        with parsing(self.records.out / COCO_FILE):
            if in_coco := self._read_coco(record):
                found[COCO_FILE] = in_coco
        if not found:
            return Edits()

        labels = stored_labels(self.records, record)
        before = None if labels is None else LabelMap(labels, record.names, objects=record.ids)
        new = {file: x for file, x in found.items() if x and not x.same_as(before)}
        newest = max(new, key=lambda x: (self.records.out / x).stat().st_mtime_ns, default=None)
        if newest is None:
            return Edits(None, hashes)
        agreeing = {x: hashes[x] for x in hashes if x in new and new[x].same_as(new[newest])}
        return Edits(new[newest], agreeing)

    def is_deleted(self, record: Record) -> bool:
        """Whether the user has deleted a result: its mask, and each file that they had edited."""
        mask = record.label_files["png"]
        if mask not in record.files or record.replaced.get(mask) == "":
            return False
        on_disk = self.records.on_disk
        return not on_disk(mask) and all(on_disk(x) != held for x, held in record.edited.items())

    def _is_edited(self, record: Record, format: str, file: str) -> bool:
        if self.records.state(record, file) != "changed":
            return False
        if file in record.files:
            return True
        # A file that the record does not list may be the label of another image of this name.
        if format != "labelme":
            return format == "yolo" and self.records.of_file("yolo/data.yaml") is not None
        path = self.records.out / file
        try:
            image = path.parent / read_json(path)["imagePath"].replace("\\", "/")
        except PgmaError, KeyError, TypeError, AttributeError:
            return False
        return image.resolve() == self.records.source(record)

    def _read(self, record: Record, format: str, file: str) -> LabelMap | None:
        """None if the file was only saved again. Polygons do not draw back pixel for pixel."""
        out = self.records.out
        label_map = read_label_file(format, out, file, self.records.source(record), record)
        if file in record.shapes:
            same = shapes_digest(format, (out / file).read_bytes()) == record.shapes[file]
            return None if same else label_map
        return label_map

    def read_coco(self) -> None:
        """Read coco.json if it has been edited. Call it before `edits`."""
        if not self.coco or self.records.state(self.coco, COCO_FILE) != "changed":
            return
        held = self.records.on_disk(COCO_FILE) or ""
        with parsing(path := self.records.out / COCO_FILE):
            content = read_json(path)
            names = {each["id"]: each["name"] for each in content["categories"]}
            by_image = defaultdict(list)
            for each in content["annotations"]:
                by_image[each["image_id"]].append({**each, "name": names[each["category_id"]]})
            found, owner = {}, self._coco_owner()
            for image in content["images"]:
                found[owner(image["file_name"])] = (image, by_image[image["id"]])
        self._coco_images = found
        self.coco.edited = {COCO_FILE: held}

    @property
    def coco_is_edited(self) -> bool:
        return self._coco_images is not None

    def _coco_owner(self) -> Callable[[str], str | None]:
        """What gives the result that a `file_name` means, though a tool has dropped its folders."""
        assert self.coco
        written = {x: name for name, x in self.coco.facts.get("file_names", {}).items()}
        by_file_name = defaultdict(list)
        for record in self.records:
            # The copies in a data set of pgma's are named after their results.
            for file in record.files:
                if (copy := file.removeprefix(f"{COCO_IMAGES}/")) != file:
                    written.setdefault(copy, record.name)
            if not record.page:
                source = self.records.source(record)
                by_file_name[source.name].append((source.parts, record.name))

        def owner(file_name: str) -> str | None:
            path = Path(file_name.replace("\\", "/"))
            if path.as_posix() in written:
                return written[path.as_posix()]
            matches = by_file_name[path.name]
            closer = [x for x in matches if x[0][-len(path.parts) :] == path.parts] or matches
            # Names are written from the photos' common folder, so the nearest to it is meant.
            depths = sorted(len(parts) for parts, _ in closer)
            if depths[1:2] == depths[:1] != []:
                raise PgmaError(
                    f"{self.records.out / COCO_FILE} names {file_name}, which could be several "
                    f"photos: give its folder there."
                )
            return min(closer, key=lambda x: len(x[0]))[1] if closer else None

        return owner

    def _read_coco(self, record: Record) -> LabelMap | None:
        if self._coco_images is None or not self.coco:
            return None
        entries = self.coco.facts.setdefault("entries", {})
        if record.name not in self._coco_images:
            entries.pop(record.name, None)
            return None
        image, annotations = self._coco_images[record.name]
        digest = _coco_digest(annotations)
        if record.name in entries:
            unedited = entries[record.name][0] == digest
        elif "annotations" in record.facts:
            own = coco_entry(record.facts["annotations"], record.names, "")
            unedited = own[0] == digest
        else:
            # Nothing says what was written here, but pgma writes only scored run-length masks.
            unedited = all("score" in x and "counts" in x["segmentation"] for x in annotations)
        if unedited:
            return None
        size = stated_size(image.get("width"), image.get("height"))
        label_map = read_annotations(annotations, self.records.source(record), record, size)
        entries[record.name] = [digest, content_hash(pack_labels(label_map.labels).encode())]
        return label_map
