"""PASCAL VOC's XML files of boxes, as LabelImg saves them."""

from pathlib import Path
from xml.etree.ElementTree import Element

from pgma.data.formats.drawings import Drawing, stated_size
from pgma.data.formats.shapes import Shape, class_name


def is_voc(content: Element) -> bool:
    return content.find("filename") is not None


def _shape(entry: Element) -> Shape:
    label = class_name(entry.findtext("name"))
    if entry.find("bndbox") is None:
        return Shape(label, "unknown", "object with no bndbox")
    corners = ("xmin", "ymin", "xmax", "ymax")
    x0, y0, x1, y1 = (float(entry.findtext(f"bndbox/{key}", "")) for key in corners)
    # VOC counts pixels from 1.
    return Shape(label, "box", (x0 - 1, y0 - 1, x1, y1))


def voc_drawing(path: Path, content: Element) -> Drawing:
    name, folder = (content.findtext(key, "").strip() for key in ("filename", "folder"))
    # `folder` is the one that held the image, or else says nothing of where that is.
    beside = not folder or (path.parent / name).is_file()
    size = stated_size(content.findtext("size/width"), content.findtext("size/height"))
    shapes = [_shape(entry) for entry in content.findall("object")]
    return Drawing(path, name if beside else f"{folder}/{name}", shapes, size)
