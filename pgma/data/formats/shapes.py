"""Labels that are drawn as shapes: what the COCO, YOLO, LabelMe and VIA readers produce."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks

from pgma.data.images import check_size, read_file
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.masks import VOID, read_mask
from pgma.data.pictures import Picture
from pgma.data.regions import fill_boxes
from pgma.errors import PgmaError

# LabelMe's own converter draws lines and points at these sizes.
LINE_WIDTH, POINT_RADIUS = 10, 5


class Shape(NamedTuple):
    """One drawn region, in pixels. A label of None marks void."""

    label: str | None
    kind: Literal["box", "polygons", "rle", "outline", "ellipse", "line", "bitmap"]
    geometry: Any


def disc(label: str | None, x: float, y: float, radius: float) -> Shape:
    return Shape(label, "ellipse", (x - radius, y - radius, x + radius, y + radius))


def _draw(shape: Shape, size: tuple[int, int]) -> NDArray[Any]:
    width, height = size
    if shape.kind == "box":
        return fill_boxes([shape.geometry], size)
    if shape.kind == "polygons":
        # pycocotools' memory grows with an outline's length, even far outside the image.
        outlines = [each.clip(-4 * max(size), 4 * max(size)).tolist() for each in shape.geometry]
        parts = coco_masks.frPyObjects(outlines, height, width)
        return coco_masks.decode(coco_masks.merge(parts))
    if shape.kind == "rle":
        rle = shape.geometry
        if list(rle["size"]) != [height, width]:
            raise ValueError(f"a mask is {rle['size'][1]} x {rle['size'][0]}")
        listed = isinstance(rle["counts"], list)
        return coco_masks.decode(coco_masks.frPyObjects(rle, height, width) if listed else rle)
    canvas = Image.new("1", size)
    pen = ImageDraw.Draw(canvas)
    if shape.kind == "outline":
        pen.polygon(shape.geometry, fill=1, outline=1)
    elif shape.kind == "ellipse":
        pen.ellipse(shape.geometry, fill=1, outline=1)
    elif shape.kind == "line":
        pen.line(shape.geometry, fill=1, width=LINE_WIDTH)
    else:
        corner, bitmap = shape.geometry
        canvas.paste(1, corner, Image.fromarray(read_mask(bitmap)))
    return np.asarray(canvas)


@dataclass(frozen=True, eq=False)
class ShapeSample(Sample):
    """`size` is the (width, height) that the shapes were drawn on, if the label file says."""

    shapes: Sequence[Shape]
    size: tuple[int, int] | None

    @classmethod
    def of(
        cls,
        image: Path,
        shapes: Sequence[Shape],
        size: tuple[int, int] | None = None,
        negative: bool = False,
    ) -> ShapeSample:
        classes = frozenset(shape.label for shape in shapes if shape.label is not None)
        return cls(image, classes, shapes, size, negative=negative)

    def mask(self, name: str) -> NDArray[np.uint8]:
        size = self.size or Picture(self.image).size
        check_size(size, f"The label of {self.image}")
        mask = np.zeros(size[::-1], np.uint8)
        try:
            for label, value in ((name, 1), (None, VOID)):
                for shape in self.shapes:
                    if shape.label == label:
                        mask[_draw(shape, size) > 0] = value
        except (ValueError, TypeError, KeyError) as error:
            raise PgmaError(
                f"The {name} label of {self.image} is damaged ({error}): export it again."
            ) from None
        return mask

    def boxes(self, name: str) -> list[Sequence[float]] | None:
        own = [shape for shape in self.shapes if shape.label == name]
        if own and all(shape.kind == "box" for shape in own):
            return [shape.geometry for shape in own]
        return None


def read_text(path: Path) -> str:
    """A label file's text, with or without a BOM."""
    try:
        return read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise PgmaError(f"{path} is not UTF-8 text: save it as UTF-8.") from None


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds the number {constant}")

    content = read_file(path)
    try:
        return json.loads(content, object_hook=object_hook, parse_constant=refuse)
    except ValueError as error:
        raise PgmaError(f"{path} is not valid JSON ({error}): export it again.") from None


def class_name(written: object) -> str:
    """A label as a class name: one line, in one Unicode form."""
    text = unicodedata.normalize("NFC", "" if written is None else str(written))
    if not (name := " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())):
        raise ValueError("a class has no name")
    return name


def gather(
    path: Path,
    kind: str,
    samples: Iterable[Sample],
    classes: Iterable[str] = (),
    missing: Sequence[str] = (),
    texts: Mapping[str, str | None] | None = None,
) -> LabelledSet:
    """A set from a reader's samples. `missing` names images that are labelled but not found."""
    samples = tuple(samples)
    used = sorted({name for sample in samples for name in sample.classes})
    notes = [f"{path}: {kind} labels for {len(samples)} images."]
    if missing:
        notes.append(f"{len(missing)} labelled images were not found, such as {missing[0]}.")
    ordered = tuple(dict.fromkeys([*classes, *used]))
    return LabelledSet(path.resolve().name, samples, ordered, texts or {}, notes=tuple(notes))
