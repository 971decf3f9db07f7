"""Labels that are drawn as shapes: what every reader but that of mask images produces."""

import cmath
import json
import math
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks

from pgma.data.images import check_size, read_file
from pgma.data.labelled import Sample
from pgma.data.masks import VOID
from pgma.data.pictures import Picture
from pgma.data.regions import bounds, fill_boxes
from pgma.errors import PgmaError

# LabelMe's own converter draws lines and points at these sizes.
LINE_WIDTH, POINT_RADIUS = 10, 5
BACKGROUND = "_background_"
"""The label of a shape that erases what was drawn before it."""
UNNAMED = "object"
# A box that a class's outlines span this much of was drawn round them.
_SPANNED = 0.7

type Window = tuple[slice, slice]


class Shape(NamedTuple):
    """One drawn region, in pixels. A label of None marks void.

    "rings" are an outer polygon and its holes. A "bitmap" is a corner and a function that decodes
    it. An "unknown" shape has only the tool's name for it. Shapes that share a `group` are one
    object, and a `crowd` is many.
    """

    label: str | None
    kind: Literal[
        "box", "polygons", "rings", "rle", "outline", "ellipse", "line", "bitmap", "unknown"
    ]
    geometry: Any
    group: Hashable = None
    crowd: bool = False

    def flaw(self, size: tuple[int, int] | None) -> str | None:
        """Why the shape marks nothing on an image of this size, if so."""
        if self.kind == "unknown":
            return f"a shape of the kind {self.geometry!r}"
        if self.kind in ("rle", "bitmap"):
            return None
        width, height = size or (math.inf, math.inf)
        if self.kind in ("polygons", "rings"):
            x, y = self.geometry[0][:2]
            if 0 <= x < width and 0 <= y < height:
                return None
            points = np.concatenate(self.geometry).reshape(-1, 2)
        else:
            points = np.array(self.geometry, float).reshape(-1, 2)
        if len(points) < (3 if self.kind == "outline" else 2):
            return "a shape with too few points"
        if self.kind == "box" and not (points[1] > points[0]).all():
            return "a box of no size"
        if not ((points.max(axis=0) > 0) & (points.min(axis=0) < (width, height))).all():
            return "a shape outside its image"
        return None


def disc(label: str | None, x: float, y: float, radius: float) -> Shape:
    return Shape(label, "ellipse", (x - radius, y - radius, x + radius, y + radius))


def turned(points: Iterable[complex], about: complex, angle: float) -> list[tuple[float, float]]:
    """Offsets from a point, turned clockwise about it by an angle in radians."""
    places = (about + each * cmath.rect(1, angle) for each in points)
    return [(each.real, each.imag) for each in places]


def ellipse(label: str, centre: complex, rx: float, ry: float, angle: float) -> Shape:
    steps = [index * math.tau / 72 for index in range(72)]
    rim = [complex(rx * math.cos(step), ry * math.sin(step)) for step in steps]
    return Shape(label, "outline", turned(rim, centre, angle))


def box_around(label: str | None, points: Iterable[Sequence[float]]) -> Shape:
    xs, ys = zip(*points, strict=True)
    return Shape(label, "box", tuple(round(x, 6) for x in (min(xs), min(ys), max(xs), max(ys))))


def _draw(shape: Shape, size: tuple[int, int], reach: float = math.inf) -> NDArray[Any]:
    width, height = size
    if shape.kind == "box":
        return fill_boxes([shape.geometry], size)
    if shape.kind == "polygons":
        # pycocotools' memory grows with an outline's length, even far outside the image.
        outlines = [each.clip(-reach, reach).tolist() for each in shape.geometry]
        parts = coco_masks.frPyObjects(outlines, height, width)
        return coco_masks.decode(coco_masks.merge(parts))
    if shape.kind == "rings":
        outer, *holes = shape.geometry
        filled = _draw(Shape(None, "polygons", [outer]), size, reach)
        return filled > _draw(Shape(None, "polygons", holes), size, reach) if holes else filled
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
        corner, decode = shape.geometry
        canvas.paste(1, corner, Image.fromarray(decode()))
    return np.asarray(canvas)


def _patch(shape: Shape, size: tuple[int, int]) -> tuple[Window, NDArray[np.bool_]]:
    """A shape within its own box, so that thousands of small ones are quick to draw."""
    if shape.kind not in ("polygons", "rings", "outline"):
        x0, y0, x1, y1 = bounds(drawn := _draw(shape, size) > 0)
        return np.s_[y0:y1, x0:x1], drawn[y0:y1, x0:x1].copy()
    is_outline = shape.kind == "outline"
    rings = [np.reshape(x, (-1, 2)) for x in ([shape.geometry] if is_outline else shape.geometry)]
    if not np.isfinite(points := np.concatenate(rings)).all():
        raise ValueError("a point is not a number")
    x0, y0 = corner = (points.min(axis=0) - 1).clip(0, np.subtract(size, 1)).astype(int)
    x1, y1 = (points.max(axis=0) + 2).clip(corner + 1, size).astype(int)
    moved = [(ring - corner).ravel() for ring in rings]
    shape = shape._replace(geometry=moved[0].tolist() if is_outline else moved)
    return np.s_[y0:y1, x0:x1], _draw(shape, (int(x1 - x0), int(y1 - y0)), 4 * max(size)) > 0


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
        page: int = 0,
    ) -> ShapeSample:
        """A sample of the shapes that have no flaw."""
        shapes = [shape for shape in shapes if not shape.flaw(size)]
        classes = frozenset(x.label for x in shapes if x.label not in (None, BACKGROUND))
        return cls(image, classes, shapes, size, negative=negative, page=page)

    def _paint(self, label: str | None, size: tuple[int, int], boxes: bool) -> NDArray[np.bool_]:
        """Where a label's shapes lie, with or without its boxes."""
        painted, begun = np.zeros(size[::-1], bool), False
        for shape in self.shapes:
            own = shape.label == label and (boxes or shape.kind != "box")
            if own or (shape.label == BACKGROUND and begun):
                window, inside = self._patch(shape, size)
                painted[window][inside], begun = own, True
        return painted

    def _patch(self, shape: Shape, size: tuple[int, int]) -> tuple[Window, NDArray[np.bool_]]:
        try:
            return _patch(shape, size)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise PgmaError(
                f"A shape on {self.image} is damaged ({error}): export its labels again."
            ) from None

    def _canvas(self) -> tuple[int, int]:
        size = self.size or self.picture().size
        check_size(size, f"The label of {self.image}")
        return size

    def mask(self, name: str) -> NDArray[np.uint8]:
        size, only_boxes = self._canvas(), self.boxes(name) is not None
        painted = self._paint(name, size, boxes=only_boxes)
        mask = painted.astype(np.uint8)
        if not only_boxes and (boxes := self._bare_boxes(name, painted)):
            # Something of the class is in there, but nobody has said where.
            mask[fill_boxes(boxes, size) & ~painted] = VOID
        if any(shape.label is None for shape in self.shapes):
            mask[self._paint(None, size, boxes=True)] = VOID
        return mask

    def objects(self, name: str) -> NDArray[Any] | None:
        if not (shapes := [each for each in self._own(name, boxes=False) if not each.crowd]):
            return None
        size, numbers, patches = self._canvas(), dict[Hashable, int](), []
        for place, shape in enumerate(shapes):
            key = place if shape.group is None else (shape.group,)
            patches.append((numbers.setdefault(key, len(numbers) + 1), *self._patch(shape, size)))
        ids = np.zeros(size[::-1], np.int32)
        # Where objects overlap, the smaller keeps the pixels.
        for number, window, inside in sorted(patches, key=lambda patch: -patch[2].sum()):
            ids[window][inside] = number
        return ids

    def _own(self, name: str, boxes: bool) -> list[Shape]:
        return [x for x in self.shapes if x.label == name and (x.kind == "box") == boxes]

    def _bare_boxes(self, name: str, outlined: NDArray[np.bool_]) -> list[Sequence[float]]:
        """The class's boxes, but for those that are drawn round one of its outlines."""
        bare = []
        for shape in self._own(name, boxes=True):
            x0, y0, x1, y1 = (max(round(each), 0) for each in shape.geometry)
            left, top, right, bottom = bounds(inside := outlined[y0:y1, x0:x1])
            if (right - left) * (bottom - top) <= _SPANNED * inside.size:
                bare.append(shape.geometry)
        return bare

    def boxes(self, name: str) -> list[Sequence[float]] | None:
        if self._own(name, boxes=False):
            return None
        return [shape.geometry for shape in self._own(name, boxes=True)] or None

    def boxes_on(self, picture: Picture, name: str) -> list[Sequence[float]] | None:
        if not (boxes := [shape.geometry for shape in self._own(name, boxes=True)]):
            return None
        size = self.size or picture.size
        if finer := self._own(name, boxes=False):
            if not (boxes := self._bare_boxes(name, self._paint(name, size, boxes=False))):
                return None
            around = (bounds(_draw(shape, size, 4 * max(size)) > 0) for shape in finer)
            boxes += [box for box in around if any(box)]
        if size == picture.size:
            return boxes
        filled = (fill_boxes([box], self._canvas()).view(np.uint8) for box in boxes)
        return [bounds(picture.align(each, f"The {name} label") > 0) for each in filled]


def read_text(path: Path) -> str:
    """A label file's text, with or without a BOM."""
    try:
        return read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _not_utf8(path) from None


def _not_utf8(path: Path) -> PgmaError:
    return PgmaError(f"{path} is not UTF-8 text: save it as UTF-8.")


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"it holds the number {constant}")

    content = read_file(path)
    # QuPath's measurements may be NaN.
    constant = None if path.suffix.lower() == ".geojson" else refuse
    try:
        return json.loads(content, object_hook=object_hook, parse_constant=constant)
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except (ValueError, RecursionError) as error:
        raise PgmaError(f"{path} is not valid JSON ({error}): export it again.") from None


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_file(path))
    except PgmaError:
        raise
    except ValueError, LookupError:
        raise _not_utf8(path) from None
    except ElementTree.ParseError as error:
        read_text(path)  # The parser's own words would not tell that the encoding is at fault.
        raise PgmaError(f"{path} is not valid XML ({error}): export it again.") from None


def class_name(written: object) -> str:
    """A label as a class name: one line, in one Unicode form."""
    text = unicodedata.normalize("NFC", "" if written is None else str(written))
    if not (name := " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())):
        raise ValueError("a class has no name")
    return name
