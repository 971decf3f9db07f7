"""Pictures of label maps."""

import io
from collections.abc import Sequence
from colorsys import hsv_to_rgb
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

OVERLAY_SIDE = 1600


def _voc_palette() -> NDArray[np.uint8]:
    """PASCAL VOC's colours: an index's bits are dealt in turn to red, green and blue."""
    index = np.arange(256)[:, None]
    planes = [(index >> (3 * turn + np.arange(3)) & 1) << (7 - turn) for turn in range(3)]
    return np.sum(planes, axis=0).astype(np.uint8)


PALETTE = _voc_palette()
# VOC's colours are dark and soon repeat their hues. These step round by the golden ratio.
TINTS = np.array([hsv_to_rgb((i - 1) * 0.382 % 1, 0.85, 255) for i in range(256)], np.uint8)


def encode_image(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    """An image as the bytes of a file."""
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def palette_image(labels: NDArray[np.uint8]) -> Image.Image:
    """A label map as an image whose pixel values are the labels."""
    image = Image.fromarray(labels)
    image.putpalette(PALETTE.tobytes())
    return image


def near_edge(values: NDArray[Any], reach: int) -> NDArray[np.bool_]:
    padded, inner = np.pad(values, reach, mode="edge"), slice(reach, -reach)
    ends = (slice(-2 * reach), slice(2 * reach, None))
    shifts = [*(padded[end, inner] for end in ends), *(padded[inner, end] for end in ends)]
    return np.logical_or.reduce([values != shifted for shifted in shifts])


def overlay(
    photo: Image.Image,
    labels: NDArray[np.uint8],
    captions: Sequence[str],
    objects: NDArray[np.int32] | None = None,
) -> Image.Image:
    """A photo with each label, or each object, tinted and outlined. `captions[i]` is for i + 1."""
    picture = photo.copy()
    picture.thumbnail((OVERLAY_SIDE, OVERLAY_SIDE))
    tints = Image.fromarray(labels).resize(picture.size, Image.Resampling.NEAREST)
    small = np.asarray(tints)
    if objects is None:
        on_edge = near_edge(small, 2)
    else:
        ids = Image.fromarray(objects).resize(picture.size, Image.Resampling.NEAREST)
        on_edge = near_edge(np.asarray(ids), 1)
    opacity = np.where(on_edge, np.uint8(255), np.uint8(100)) * (small > 0)
    shown = [label for label, count in enumerate(tints.histogram()) if label and count]
    tints.putpalette(TINTS.tobytes())
    picture.paste(tints.convert("RGB"), mask=Image.fromarray(opacity))

    pen = ImageDraw.Draw(picture)
    size = max(min(picture.size) // 24, 11)
    font = ImageFont.load_default(size)
    for row, label in enumerate(shown):
        colour, place = tuple(TINTS[label].tolist()), (size // 2, size // 2 + row * size * 1.3)
        caption = " ".join(captions[label - 1].split())
        pen.text(place, caption, colour, font, stroke_width=2, stroke_fill="black")
    return picture
