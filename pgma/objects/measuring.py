"""Measuring objects, with scikit-image's region properties."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgma.data.object_maps import Ids
from pgma.data.pictures import Picture
from pgma.data.values import original_values
from pgma.errors import PgmaError

type Row = dict[str, Any]

COLUMNS = (
    *("id", "target", "score", "area", "centre_x", "centre_y", "x0", "y0", "x1", "y1"),
    *("perimeter", "diameter", "major_axis", "minor_axis", "touches_edge", "mean_intensity"),
)
_POWERS = {"area": 2, "perimeter": 1, "diameter": 1, "major_axis": 1, "minor_axis": 1}


def measure(
    ids: Ids, targets: Sequence[str], scores: Sequence[float], picture: Picture | None
) -> list[Row]:
    """A row for each object, in pixels. `targets` and `scores` follow the ids in rising order."""
    from skimage.measure import regionprops

    height, width = ids.shape
    values, shown = original_values(picture) if picture and ids.any() else (None, ())
    rows = []
    for region, target, score in zip(regionprops(ids), targets, scores, strict=True):
        y0, x0, y1, x1 = region.bbox
        cells = (
            *(region.label, target, score, int(region.area), *map(float, region.centroid[::-1])),
            *(x0, y0, x1, y1, float(region.perimeter), region.equivalent_diameter_area),
            *(region.axis_major_length, region.axis_minor_length),
            *(min(x0, y0, width - x1, height - y1) == 0, None),
        )
        rows.append(dict(zip(COLUMNS, cells, strict=True)))
        if values is not None:
            rows[-1] |= _intensities(values[region.slice][region.image], shown)
    return rows


def _intensities(pixels: NDArray[Any], shown: Sequence[int]) -> Row:
    """From (N, bands) values. Those that are not finite are no data."""

    def mean(values: NDArray[Any]) -> float | None:
        finite = values[np.isfinite(values)]
        return float(finite.mean(dtype=np.float64)) if finite.size else None

    bands = {f"mean_band_{number}": mean(x) for number, x in enumerate(pixels.T, start=1)}
    return {"mean_intensity": mean(pixels[:, shown])} | (bands if len(bands) > 1 else {})


def check_pixel_size(pixel_size: float | None) -> None:
    if pixel_size is not None and not 0 < pixel_size < math.inf:
        raise PgmaError(f"The pixel size is {pixel_size}: give a pixel's width, above 0.")


def in_units(rows: Sequence[Row], pixel_size: float | None) -> list[Row]:
    """Rows with their sizes in the unit of `pixel_size`. Places stay in pixels."""
    check_pixel_size(pixel_size)
    if pixel_size is None:
        return list(rows)
    return [
        row
        | {column: row[column] * pixel_size**power for column, power in _POWERS.items()}
        | {"pixels": row["area"], "pixel_size": pixel_size}
        for row in rows
    ]
