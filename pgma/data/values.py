"""A picture's values as they were recorded, before they became 8-bit RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pgma.data import images
from pgma.data.bands import select_bands, usual_alpha
from pgma.data.images import File
from pgma.data.pictures import Picture


def original_values(picture: Picture) -> tuple[NDArray[Any], tuple[int, ...]]:
    """The upright (H, W, C) values, NaN where there is no data; and which bands the model sees."""
    if (source := picture.original) is None:
        return np.asarray(picture.image), (0, 1, 2)
    with images.decoding(picture.name):
        if isinstance(source, np.ndarray):
            values, alpha = _with_alpha(source)
        else:
            values, alpha = _read(source, picture)
    if np.ma.is_masked(values):
        values = np.where(np.ma.getmaskarray(values), np.nan, values)
    shown = select_bands(values.shape[2], alpha, picture.bands, picture.name).shown
    if alpha == values.shape[2] - 1 and alpha not in shown:
        values = values[..., :-1]
    return _upright(np.asarray(values), picture.turn), shown


def _with_alpha(array: NDArray[Any]) -> tuple[NDArray[Any], int | None]:
    values = np.atleast_3d(array)
    return values, usual_alpha(values.shape[2])


def _read(file: File, picture: Picture) -> tuple[NDArray[Any], int | None]:
    if tiff := images.open_tiff(file, picture.name):
        return tiff.values(images.tiff_page(tiff, picture.page))
    image = images.open_image(data := images.read_file(file), picture.name)
    deep = images.deep_colour(image, data)
    return _with_alpha(np.asarray(images.in_bands(image)) if deep is None else deep)


def _upright(values: NDArray[Any], turn: Image.Transpose | None) -> NDArray[Any]:
    if turn is None:
        return values
    places = np.arange(values[..., 0].size, dtype=np.int32).reshape(values.shape[:2])
    return values.reshape(places.size, -1)[np.asarray(Image.fromarray(places).transpose(turn))]
