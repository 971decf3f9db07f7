"""Checking the boxes and clicks that a user places on an image."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.pictures import Picture
from pgma.errors import PgmaError

MOST_POINTS = 500

type Places = Sequence[float] | Sequence[Sequence[float]]
"""One box or point, or a list of them."""


def _rows(given: Any, width: int, wanted: str) -> NDArray[np.float64]:
    try:
        rows = np.atleast_2d(np.asarray(given, float))
    except TypeError, ValueError:
        rows = np.empty(0)
    if rows.ndim != 2 or rows.shape[1] != width or not rows.size or not np.isfinite(rows).all():
        raise PgmaError(f"{given!r} is not {wanted} in pixels.")
    return rows


def _on(picture: Picture) -> str:
    return "" if picture.name == "The image" else f" on {picture.name}"


def check_boxes(given: Places, picture: Picture) -> list[list[float]]:
    boxes = _rows(given, 4, "a box: give (x0, y0, x1, y1)")
    width, height = picture.size
    for x0, y0, x1, y1 in boxes:
        shown = f"The box ({x0:g}, {y0:g}, {x1:g}, {y1:g}){_on(picture)}"
        if x1 <= x0 or y1 <= y0:
            raise PgmaError(f"{shown} is empty: give two corners, not a width and a height.")
        if x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height:
            raise PgmaError(f"{shown} is outside its {width} x {height} image: check it.")
        if max(x1, y1) <= 1 and (boxes % 1).any():
            raise PgmaError(f"{shown} looks like fractions of the image: give it in pixels.")
    return boxes.tolist()


def check_points(given: Places | None, picture: Picture) -> list[tuple[float, float]]:
    if given is None or (isinstance(given, Sized) and not len(given)):
        return []
    points = _rows(given, 2, "a point: give (x, y)")
    if len(points) > MOST_POINTS:
        raise PgmaError(
            f"There are {len(points)} points{_on(picture)}: give at most {MOST_POINTS}."
        )
    width, height = picture.size
    for x, y in points:
        shown = f"The point ({x:g}, {y:g}){_on(picture)}"
        if not (0 <= x < width and 0 <= y < height):
            raise PgmaError(f"{shown} is outside its {width} x {height} image: give x, then y.")
    if points.max() <= 1 and (points % 1).any():
        raise PgmaError(f"{shown} looks like fractions of the image: give it in pixels.")
    return [(x, y) for x, y in points.tolist()]
