"""Recognising which tool wrote each file of shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pgma.data.formats.coco import coco_export, compact, is_coco
from pgma.data.formats.combine import VOC_BOXES
from pgma.data.formats.cvat import cvat_export, is_cvat
from pgma.data.formats.drawings import Export
from pgma.data.formats.folder import LabelFolder, parsing
from pgma.data.formats.label_studio import is_label_studio, label_studio_export
from pgma.data.formats.labelme import is_labelme, labelme_drawing
from pgma.data.formats.pairing import VOC_MASKS
from pgma.data.formats.qupath import qupath_drawings, qupath_features
from pgma.data.formats.shapes import UNNAMED, read_json, read_xml
from pgma.data.formats.via import via_export, via_images
from pgma.data.formats.voc_boxes import is_voc, voc_drawing
from pgma.data.formats.yolo import yolo_exports
from pgma.errors import PgmaError


def find_exports(folder: LabelFolder, has_masks: bool) -> list[Export]:
    """Every tool's labels in a folder.

    A file that cannot be read stops the reading, unless labels of a more telling format have been
    found: text beside a photo may be its caption. It is then named.
    """
    exports: list[Export] = []
    # These tools write a file for each image.
    labelme, voc = Export("LabelMe", folder.path, []), Export(VOC_BOXES, folder.path, [])
    qupath = Export("QuPath", folder.path, [], unnamed=[UNNAMED])

    def found() -> list[Export]:
        return exports + [x for x in (labelme, qupath, voc) if x.drawings or x.skipped]

    for file in folder.with_suffix((".json", ".geojson")):
        with _reading(folder, file, optional=has_masks):
            content = read_json(file, compact)
            if is_coco(file, content):
                exports.append(coco_export(file, content))
            elif is_labelme(content):
                labelme.drawings.append(labelme_drawing(file, content))
            elif via_images(content):
                exports.append(via_export(file, content))
            elif is_label_studio(content):
                exports.append(label_studio_export(file, content))
            elif features := qupath_features(content):
                qupath.drawings += qupath_drawings(file, features, qupath.skipped)

    with _reading(folder, folder.path, optional=has_masks or bool(found())):
        exports += yolo_exports(folder)

    optional = has_masks or bool(found())
    for file in _xml_files(folder):
        with _reading(folder, file, optional):
            if is_cvat(tree := read_xml(file)):
                exports.append(cvat_export(file, tree))
            elif is_voc(tree):
                voc.drawings.append(voc_drawing(file, tree))
    return found()


@contextmanager
def _reading(folder: LabelFolder, file: Path, optional: bool) -> Iterator[None]:
    try:
        with parsing(file):
            yield
    except PgmaError as error:
        if not optional:
            raise
        folder.used.add(file)
        folder.remark("Labels that cannot be read", f"({error})")


def _xml_files(folder: LabelFolder) -> list[Path]:
    """In VOC's layout, Annotations/ has the boxes of the objects that the masks outline."""
    places = {mask.parent for mask in folder.masks}
    repeats = {x.parent / "Annotations" for x in places if x.name.lower() in VOC_MASKS}
    return [file for file in folder.with_suffix((".xml",)) if file.parent not in repeats]
