"""PASCAL VOC's XML files of boxes, as LabelImg saves them."""

from pathlib import Path
from xml.etree import ElementTree

from pgma.data.formats.locate import ImageFinder
from pgma.data.formats.shapes import Shape, ShapeSample, class_name, gather
from pgma.data.images import read_file
from pgma.data.labelled import LabelledSet
from pgma.errors import PgmaError


def read_voc_boxes(root: Path, files: list[Path]) -> LabelledSet:
    finder = ImageFinder(root)
    samples, missing = [], []
    for file in files:
        try:
            content = ElementTree.fromstring(read_file(file))
        except ElementTree.ParseError as error:
            raise PgmaError(f"{file} is not valid XML ({error}): export it again.") from None
        if (written := content.findtext("filename")) is None:
            continue
        shapes = []
        for entry in content.findall("object"):
            corners = ("xmin", "ymin", "xmax", "ymax")
            x0, y0, x1, y1 = (float(entry.findtext(f"bndbox/{key}", "")) for key in corners)
            # VOC counts pixels from 1.
            shapes.append(
                Shape(class_name(entry.findtext("name")), "box", (x0 - 1, y0 - 1, x1, y1))
            )
        if (image := finder.find(written, beside=file.parent)) is None:
            missing.append(written)
        else:
            samples.append(ShapeSample.of(image, shapes))
    return gather(root, "VOC box", samples, missing=missing)
