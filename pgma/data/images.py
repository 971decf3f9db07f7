"""Reading an image, however it was saved, as upright 8-bit RGB."""

import io
import os
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from pgma.data.records import RECORDS_FOLDER, Records
from pgma.errors import PgmaError
from pgma.limits import MAX_PIXELS

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[Any] | torch.Tensor

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".jp2"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif", ".avif"}
    | {".tif", ".tiff", ".btf", ".tf8"}
)
UNREADABLE_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"}
    | {".raw", ".dcm", ".dicom", ".nii", ".nrrd", ".mha", ".mrc", ".dm3", ".dm4", ".fits"}
    | {".czi", ".nd2", ".lif", ".lsm", ".oib", ".oir", ".vsi", ".ims", ".svs", ".ndpi", ".mrxs"}
    | {".svg", ".eps", ".psd", ".xcf", ".exr", ".jxl", ".tga", ".ecw", ".sid"}
)
"""Image files that pgma does not read, so that whoever passes them over can name them."""
# Pillow would hand some other formats, such as EPS, to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_file(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, or an error that says what is wrong with the path."""
    try:
        return Path(path).expanduser().read_bytes()
    except FileNotFoundError:
        raise PgmaError(f"{path} does not exist: check the path.") from None
    except OSError as error:
        raise PgmaError(
            f"{path} cannot be read ({error.strerror}): give a readable file."
        ) from None


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn Pillow's errors into ones that name the file."""
    try:
        yield
    except PgmaError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except UnidentifiedImageError:
        raise PgmaError(f"{name} is not an image: use JPEG, PNG, WebP, TIFF or BMP.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise PgmaError(f"{name} is damaged ({error}): save it again.") from None


def _too_large(name: str) -> PgmaError:
    return PgmaError(f"{name} has over {MAX_PIXELS // 10**6} megapixels: cut it into pieces.")


def check_size(size: tuple[int, ...], name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_large(name)
    if not size[0] * size[1]:
        raise PgmaError(f"{name} has no pixels: check how it was cropped.")


def open_image(data: bytes, name: str) -> Image.Image:
    """An image file with its header read, and its pixels not yet decoded."""
    with decoding(name), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    check_size(image.size, name)
    return image


def count_pages(path: str | os.PathLike[str]) -> int:
    """The number of pictures in a stack, and 1 for any other image."""
    image = open_image(read_file(path), str(path))
    return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def exif_turn(image: Image.Image) -> Image.Transpose | None:
    """The turn that stands an image upright, if it needs one."""
    if image.format == "TIFF":
        return None  # Pillow turns these as it loads them.
    # Asking a PNG for EXIF that it does not have would decode all of it.
    if image.format == "PNG" and "exif" not in image.info:
        return None
    return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def to_array(source: Any, name: str) -> NDArray[Any]:
    """An array or tensor as (H, W) or (H, W, 2 to 4)."""
    if isinstance(source, torch.Tensor):
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    if not isinstance(source, np.ndarray) or source.dtype.kind not in "buif":
        raise PgmaError(
            f"{name} is a {type(source).__name__}: give a path, a Pillow image, or an array or "
            f"tensor of numbers."
        )
    array = source[0] if source.ndim == 4 and len(source) == 1 else source
    if array.ndim == 3 and array.shape[0] <= 4 and array.shape[2] > 4:
        array = np.moveaxis(array, 0, -1)
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise PgmaError(f"{name} has shape {source.shape}: give (H, W), (H, W, 3) or (3, H, W).")
    check_size(array.shape, name)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise PgmaError(f"{name} holds NaN or infinity: replace those values.")
    return array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array


def _to_8_bits(array: NDArray[Any], name: str) -> NDArray[np.uint8]:
    if array.dtype == np.uint8:
        return array
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind in "fb" and low > -0.25 and high < 1.25:
        low, high = 0, 1  # Resampling overshoots a little.
    elif low < 0 and array.ndim == 3:
        raise PgmaError(f"{name} has negative values: give it in [0, 1], before normalising.")
    elif low >= 0 and high < 2**16:
        # Sensors fill 8, 10, 12, 14 or 16 bits of a 16-bit file.
        low, high = 0, next(2**bits - 1 for bits in range(8, 17, 2) if high < 2**bits)
    scaled = (array.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return scaled.round().clip(0, 255).astype(np.uint8)


def array_to_image(array: NDArray[Any], name: str) -> Image.Image:
    """An array from `to_array`, of any number type, as an 8-bit image."""
    if array.ndim == 3 and array.shape[2] in (2, 4):
        # Alpha has a range of its own.
        array = np.dstack([_to_8_bits(array[..., :-1], name), _to_8_bits(array[..., -1], name)])
    return Image.fromarray(_to_8_bits(array, name))


def deep_colour(image: Image.Image, data: bytes) -> NDArray[Any] | None:
    """The pixels of a 16-bit colour file, of which Pillow would keep only the high byte."""
    tiles = getattr(image, "tile", None)
    if image.mode not in ("RGB", "RGBA") or not tiles or ";16" not in str(tiles[0].args):
        return None
    import cv2

    array = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return None if array is None else array[..., [2, 1, 0, 3][: array.shape[2]]]


def to_rgb(image: Image.Image, name: str) -> Image.Image:
    """Any Pillow image as 8-bit RGB. What is transparent becomes white."""
    if image.mode.startswith(("I", "F")):
        image = array_to_image(to_array(np.asarray(image), name), name)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def find_images(folder: Path) -> list[Path]:
    return find_files(folder, IMAGE_SUFFIXES)


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files with these suffixes in a folder and below it, in order.

    Hidden ones are left out, and so are the results in any output folder of pgma's.
    """
    found, written = [], set[Path]()
    for parent, folders, names in os.walk(folder):
        if RECORDS_FOLDER in folders:
            written |= Records(Path(parent)).written()
        folders[:] = [name for name in folders if name[0] != "." and name != "__MACOSX"]
        names = [n for n in names if n[0] != "." and os.path.splitext(n)[1].lower() in suffixes]
        found += [Path(parent, name) for name in names]
    return sorted(path for path in found if path not in written)
