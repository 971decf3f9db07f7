"""Carrying a GeoTIFF's place on the Earth over to its mask."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from pgma.data.drawing import PALETTE

# Pixel scale, tie points, transformation, the three tags of keys, and a satellite's RPC model.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)

type Tags = list[tuple[int, int, Any]]


def read_georeference(path: Path, size: tuple[int, int]) -> Tags:
    """The code, type and value of each tag that places an image of `size`, if the file has any."""
    try:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            if (page.imagewidth, page.imagelength) != size or page.tags.valueof(274, 1) != 1:
                return []
            tags = (page.tags.get(code) for code in _GEO_TAGS)
            return [(x.code, int(x.dtype), np.asarray(x.value).tolist()) for x in tags if x]
    except tifffile.TiffFileError:
        return []


def encode_geotiff(labels: NDArray[np.uint8], tags: Tags) -> bytes:
    extra = [
        (code, kind, 0, value.encode(), True)
        if isinstance(value, str)
        else (code, kind, np.size(value), value, True)
        for code, kind, value in tags
    ]
    tifffile.imwrite(
        buffer := io.BytesIO(),
        labels,
        colormap=PALETTE.T.astype(np.uint16) * 257,
        compression="zlib",
        extratags=extra,
        metadata=None,
    )
    return buffer.getvalue()
