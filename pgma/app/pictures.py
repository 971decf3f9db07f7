"""Photos and masks in the sizes and kinds of file that a browser shows quickly."""

import base64

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pgma.data import drawing
from pgma.data.masks import VOID
from pgma.data.object_maps import Ids
from pgma.data.pictures import Picture

PREVIEW_SIDE, THUMBNAIL_SIDE = 2048, 192
# Browsers refuse a canvas source that is much larger.
LARGEST_SIDE = 8192
_SCREEN_SIDE = 1000

COLOURS = np.vstack([drawing.TINTS[:VOID], [200, 200, 200]]).astype(np.uint8)


def _within(image: Image.Image, side: int, resample: Image.Resampling) -> Image.Image:
    if (scale := side / max(image.size)) >= 1:
        return image
    width, height = (max(round(each * scale), 1) for each in image.size)
    return image.resize((width, height), resample, reducing_gap=2.0)


def _jpeg(image: Image.Image) -> bytes:
    return drawing.encode_image(image, "JPEG", quality=92, subsampling=0)


def photo_jpeg(picture: Picture, full: bool) -> bytes:
    image, side = (picture.image, LARGEST_SIDE) if full else (picture.preview, PREVIEW_SIDE)
    return _jpeg(_within(image, side, Image.Resampling.BILINEAR))


def thumbnail_jpeg(picture: Picture, labels: NDArray[np.uint8] | None) -> bytes:
    small = _within(picture.preview, THUMBNAIL_SIDE, Image.Resampling.BILINEAR)
    return _jpeg(small if labels is None else drawing.overlay(small, labels, [""] * VOID))


def mask_address(labels: NDArray[np.uint8], objects: Ids | None) -> str:
    """A data URL of the labels in their colours, on a transparent background.

    Each object has a pale rim, which is wide enough to see with the whole photo in view.
    """
    if objects is not None:
        rims = drawing.near_edge(objects, max(labels.shape) // _SCREEN_SIDE + 1)
        labels = np.where(rims & (labels > 0), np.uint8(VOID), labels)
    image = _within(Image.fromarray(labels), LARGEST_SIDE, Image.Resampling.NEAREST)
    image.putpalette(COLOURS.tobytes())
    png = drawing.encode_image(image, compress_level=1, transparency=0)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
