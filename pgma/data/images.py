"""Finding and opening image files, and taking in arrays."""

import io
import os
import struct
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from pgma.data.bands import render, select_bands, usual_alpha
from pgma.data.intensity import full_scale
from pgma.data.records import RECORDS_FOLDER, Records
from pgma.errors import PgmaError
from pgma.limits import MAX_PIXELS

if TYPE_CHECKING:
    from pgma.data.tiff import Page, Tiff

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[Any] | torch.Tensor
type File = str | os.PathLike[str] | bytes
"""A file's path, or its bytes."""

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
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_file(path: File, limit: int | None = None) -> bytes:
    """A file's bytes, up to `limit` of them, or an error that says what is wrong with the path."""
    if isinstance(path, bytes):
        return path[:limit]
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        raise PgmaError(f"{path} does not exist: check the path.") from None
    except OSError as error:
        raise PgmaError(
            f"{path} cannot be read ({error.strerror}): give a readable file."
        ) from None


# The native codecs raise RuntimeError, and tifffile trips in many ways over a broken tag.
_DAMAGE = (OSError, EOFError, SyntaxError, ValueError, RuntimeError, struct.error)
_BROKEN_TAGS = (LookupError, TypeError, ArithmeticError, AttributeError, AssertionError)


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn a decoder's errors into ones that name the file."""
    try:
        yield
    except PgmaError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except MemoryError:
        raise PgmaError(f"{name} does not fit in memory: cut it into pieces.") from None
    except UnidentifiedImageError:
        suffix = os.path.splitext(name)[1].lower()
        what = f"a {suffix} file" if suffix in UNREADABLE_SUFFIXES else "not an image"
        raise PgmaError(f"{name} is {what}: use JPEG, PNG, TIFF, HEIC, AVIF or WebP.") from None
    except (*_DAMAGE, *_BROKEN_TAGS) as error:
        raise PgmaError(f"{name} is damaged ({str(error).strip()}): save it again.") from None


def _too_large(name: str) -> PgmaError:
    return PgmaError(f"{name} has over {MAX_PIXELS // 10**6} megapixels: cut it into pieces.")


def check_size(size: tuple[int, ...], name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_large(name)
    if not size[0] * size[1]:
        raise PgmaError(f"{name} has no pixels: check how it was cropped.")


def open_image(source: File, name: str, page: int = 0) -> Image.Image:
    """An image file with its header read. Its values are not scaled, so it may be a mask.

    A TIFF comes decoded and upright. Other files are decoded when their pixels are asked for.
    """
    if tiff := open_tiff(source, name):
        chosen = tiff_page(tiff, page)
        with decoding(name):
            image = tiff.labels(chosen)
        return image if (turn := TURNS.get(chosen.orientation)) is None else image.transpose(turn)
    check_page(page, 1, name)
    data = read_file(source)
    with decoding(name), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        except UnidentifiedImageError:
            if data[4:8] != b"ftyp":
                raise
            from pillow_heif import HeifImageFile

            image = HeifImageFile(io.BytesIO(data))
    check_size(image.size, name)
    return image


def open_tiff(source: File, name: str) -> Tiff | None:
    """The headers of a file, if it is a TIFF."""
    if read_file(source, 4) not in _TIFF_SIGNATURES:
        return None
    from pgma.data.tiff import Tiff, read_headers

    with decoding(name):
        return Tiff(source, name) if isinstance(source, bytes) else read_headers(Path(source), name)


def tiff_page(tiff: Tiff, page: int) -> Page:
    """One of a TIFF's pages, once its header shows that it can be decoded."""
    check_page(page, len(tiff.pages), tiff.name)
    with decoding(tiff.name):
        check_size(tiff.pages[page].size, tiff.name)
        tiff.check(tiff.pages[page])
    return tiff.pages[page]


def check_page(page: int, count: int, name: str) -> None:
    if page not in range(count):
        raise PgmaError(f"{name} has no page {page}: it has {count}, and they count from 0.")


def count_pages(path: str | os.PathLike[str]) -> int:
    """The number of 2-D pictures in a TIFF stack, and 1 for any other file. It reads headers only.

    Channels are bands, not pages. Thumbnails, overviews and transparency masks are neither.
    """
    return len(tiff.pages) if (tiff := open_tiff(path, str(path))) else 1


def exif_turn(image: Image.Image) -> Image.Transpose | None:
    """The turn that stands an image upright, if it needs one."""
    if image.format == "TIFF":
        return None  # Pillow turns these as it loads them.
    # Asking a PNG for EXIF that it does not have would decode all of it.
    if image.format == "PNG" and "exif" not in image.info:
        return None
    return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def to_bands(source: Any, name: str, many: bool = False) -> NDArray[Any]:
    """An array or tensor as (H, W, 1 to 4). With `many`, any number of bands will do."""
    if isinstance(source, torch.Tensor):
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    if not isinstance(source, np.ndarray) or source.dtype.kind not in "buif":
        raise PgmaError(
            f"{name} is a {type(source).__name__}: give a path, a Pillow image, or an array or "
            f"tensor of numbers."
        )
    array = source[0] if source.ndim == 4 and len(source) == 1 else source
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim == 3 and array.shape[2] > 4 and len(array) < (array.shape[2] if many else 5):
        array = np.moveaxis(array, 0, -1)
    if array.ndim != 3 or not array.shape[2] or (array.shape[2] > 4 and not many):
        raise PgmaError(f"{name} has shape {source.shape}: give (H, W), (H, W, 3) or (3, H, W).")
    check_size(array.shape, name)
    return array


def to_array(source: Any, name: str) -> NDArray[Any]:
    """A mask's array or tensor as (H, W) or (H, W, 2 to 4)."""
    array = to_bands(source, name)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise PgmaError(f"{name} holds NaN or infinity: replace those values.")
    return array[..., 0] if array.shape[2] == 1 else array


def array_to_image(array: NDArray[Any], name: str) -> Image.Image:
    """A mask from `to_array` as an 8-bit image, scaled by its bit depth alone."""
    if array.ndim == 3 and array.shape[2] in (2, 4):
        # Alpha has a range of its own.
        array = np.dstack([full_scale(array[..., :-1]), full_scale(array[..., -1])])
    return Image.fromarray(full_scale(array))


def render_array(source: Any, bands: Sequence[int] | None, name: str) -> Image.Image:
    """An array or tensor of any number type as an 8-bit image."""
    array = to_bands(source, name, many=bands is not None)
    if np.ma.is_masked(array) and array.itemsize > 1:
        array = np.where(np.ma.getmaskarray(array), np.nan, array)
    array = np.asarray(array)
    if array.dtype.kind == "f" and np.isnan(array).all():
        raise PgmaError(f"{name} holds only NaN: check how it was computed.")
    selection = select_bands(array.shape[2], usual_alpha(array.shape[2]), bands, name)
    if selection.indices != tuple(range(array.shape[2])):
        array = array[..., selection.indices]
    return render(array, selection.alpha is not None, name, refuse_normalised=bands is None)


def deep_colour(image: Image.Image, data: bytes) -> NDArray[Any] | None:
    """The pixels of a 16-bit colour PNG, of which Pillow would keep only the high byte."""
    tiles = getattr(image, "tile", None)
    if image.mode not in ("RGB", "RGBA") or not tiles or ";16" not in str(tiles[0].args):
        return None
    import cv2

    array = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return None if array is None else array[..., [2, 1, 0, 3][: array.shape[2]]]


def in_bands(image: Image.Image) -> Image.Image:
    """A Pillow image with the bands that can be picked: grey or RGB, and any alpha."""
    if image.mode in ("1", "L", "LA", "RGB", "RGBA") or image.mode.startswith(("I", "F")):
        return image
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def to_rgb(image: Image.Image, bands: Sequence[int] | None, name: str) -> Image.Image:
    """Any Pillow image, or some bands of it, as 8-bit RGB. What is transparent becomes white."""
    if bands is not None or image.mode.startswith(("I", "F")):
        image = render_array(np.asarray(in_bands(image)), bands, name)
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
