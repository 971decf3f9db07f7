"""Reading TIFF by its tags: which pictures a file holds, and what their samples mean."""

import hashlib
import io
import logging
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from pgma.data.bands import Selection, render, select_bands
from pgma.data.intensity import full_scale
from pgma.errors import PgmaError
from pgma.limits import MAX_PIXELS

# What matters among its complaints becomes an error or a note here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

# The kinds of TIFF whose metadata says which directories are channels, and which are z or time.
_DESCRIBED = ("imagej", "ome", "shaped", "stk", "lsm", "fluoview", "svs", "qpi")
_PREVIEW_NAMES = ("thumbnail", "label", "macro", "overview")
_BANDED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
# These decoders give RGB.
_YCBCR_CODECS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG2000, COMPRESSION.WEBP)
_PILLOW_MODES: dict[int, str] = {
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}
# As much as the largest picture takes in four bands of doubles.
_MAX_BYTES = MAX_PIXELS * 4 * 8


@dataclass(frozen=True)
class Page:
    """One 2-D picture: the `planes` of a series that hold its channels.

    A plane is one TIFF directory's pixels. With `by_rows` each holds a row of every band, which
    is how tifffile stores an (H, W, bands) array that it does not take for colour.
    """

    series: TiffPageSeries
    planes: Sequence[int]
    depth: int = 0
    by_rows: bool = False

    @property
    def header(self) -> TiffPage:
        return self.series.keyframe

    @property
    def size(self) -> tuple[int, int]:
        """(width, height), as stored."""
        if self.by_rows:
            return self.series.shape[-2], len(self.planes)
        return self.header.imagewidth, self.header.imagelength

    @property
    def band_count(self) -> int:
        if self.by_rows:
            return self.series.shape[-1]
        return len(self.planes) * self.header.samplesperpixel

    @property
    def orientation(self) -> int:
        """As in EXIF."""
        return self.header.tags.valueof("Orientation", 1)

    @property
    def alpha(self) -> tuple[int | None, bool]:
        """The band that is tagged as alpha, and whether the colours are multiplied by it."""
        extras = self.header.extrasamples if len(self.planes) == 1 else ()
        for band, kind in enumerate(extras, start=self.band_count - len(extras)):
            if band > 0 and kind in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
                return band, kind == EXTRASAMPLE.ASSOCALPHA
        return None, False

    @property
    def nodata(self) -> float | None:
        declared = self.header.tags.valueof("GDAL_NODATA", "").strip()
        return float(declared.replace(",", ".")) if declared else None

    @property
    def photometric(self) -> int:
        """What the samples mean once they are decoded."""
        header = self.header
        if header.photometric == PHOTOMETRIC.YCBCR and header.compression in _YCBCR_CODECS:
            return PHOTOMETRIC.RGB
        has_no_palette = len(self.planes) > 1 or header.colormap is None
        if header.photometric == PHOTOMETRIC.PALETTE and has_no_palette:
            return PHOTOMETRIC.MINISBLACK
        return header.photometric


class Tiff:
    """A TIFF's headers. Threads can share it, and it holds no file open between reads."""

    def __init__(self, source: Path | bytes, name: str) -> None:
        self.name = name
        self._source = source
        self._lock = threading.Lock()
        # Each file of a set stands alone: it would otherwise hold every other's pictures too.
        with tifffile.TiffFile(
            io.BytesIO(source) if isinstance(source, bytes) else source,
            name=Path(name).name,
            _multifile=False,
            is_mmstack=False,
            is_ndtiff=False,
        ) as self._file:
            self.pages = _find_pages(self._file)
            self._cut_short = _is_cut_short(self._file)
            for page in self.pages:
                page.header.colormap  # noqa: B018  (it is read on first use)
        if not self.pages:
            raise PgmaError(f"{name} holds no picture that can be read: export it as a plain TIFF.")

    def digest(self) -> str:
        """SHA-256 of the whole file."""
        if isinstance(self._source, bytes):
            return hashlib.sha256(self._source).hexdigest()
        return _digest(self._source, _version(self._source))

    @contextmanager
    def _opened(self) -> Iterator[tifffile.FileHandle]:
        with self._lock:
            self._file.filehandle.open()
            try:
                yield self._file.filehandle
            finally:
                self._file.filehandle.close()

    def check(self, page: Page) -> None:
        """Refuse, from its header, a page that cannot be decoded."""
        header, advice = page.header, "export it as a grey or RGB TIFF"
        if header.dtype is None or header.dtype.kind not in "buif":
            kind: object = header.dtype or f"{header.bitspersample}-bit"
            raise PgmaError(f"{self.name} holds {kind} numbers: {advice} of integers or floats.")
        if page.photometric not in (*_BANDED, *_PILLOW_MODES, PHOTOMETRIC.PALETTE):
            kind = getattr(page.photometric, "name", page.photometric)
            raise PgmaError(f"{self.name} has the colour model {kind}: {advice}.")
        if header.compression not in tifffile.TIFF.DECOMPRESSORS:
            kind = getattr(header.compression, "name", header.compression)
            raise PgmaError(f"{self.name} has the compression {kind}: {advice} with another.")
        page_bytes = header.nbytes * (len(page.planes) if page.by_rows else 1)
        if max(page_bytes, math.prod(header.chunks) * header.dtype.itemsize) > _MAX_BYTES:
            raise PgmaError(
                f"{self.name} takes over {_MAX_BYTES / 1e9} GB a page: cut it into pieces."
            )

    def select(self, page: Page, bands: Sequence[int] | None) -> Selection:
        """The bands to show. Those of a palette or another colour model are its R, G and B."""
        if page.photometric in _BANDED:
            return select_bands(page.band_count, page.alpha[0], bands, self.name)
        return select_bands(3, None, bands, self.name)

    @property
    def notes(self) -> tuple[str, ...]:
        lost = f"the file is cut short, and any page after its first {len(self.pages)} is lost"
        return (lost,) if self._cut_short else ()

    def image(self, page: Page, bands: Sequence[int] | None) -> Image.Image:
        """A page in 8 bits, as it is stored: not yet turned upright."""
        selection = self.select(page, bands)
        if page.photometric not in _BANDED:
            image = self._in_colour_model(page)
            if bands is None:
                return image
            return render(np.asarray(image.convert("RGB"))[..., selection.shown], False, self.name)
        values, bits = self._read(page, selection.indices), page.header.bitspersample
        if isinstance(bits, int) and 1 < bits < 8:
            values = (values * (255 / (2**bits - 1))).round().astype(np.uint8)
        return render(
            values,
            selection.alpha is not None,
            self.name,
            nodata=page.nodata,
            inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            premultiplied=page.alpha[1],
        )

    def values(self, page: Page) -> tuple[NDArray[Any], int | None]:
        """Every band as it is stored, masked where there is no data; and which band is alpha."""
        if page.photometric not in _BANDED:
            return np.asarray(self._in_colour_model(page).convert("RGB")), None
        values = self._read(page, range(page.band_count))
        empty = False if page.nodata is None else values == page.nodata
        return np.ma.masked_array(values, empty), page.alpha[0]

    def labels(self, page: Page) -> Image.Image:
        """A page with a single band's values unscaled, as a mask needs them."""
        if page.band_count > 1 or (
            page.photometric not in _BANDED and page.header.dtype == np.uint8
        ):
            return self.image(page, None)
        values = self._read(page, [0])[..., 0]
        # tifffile and ImageJ tag masks as min-is-white for display, with the object at 1 or 255.
        is_array = self._file.is_shaped or self._file.is_imagej
        if page.photometric == PHOTOMETRIC.MINISWHITE and values.itemsize == 1 and not is_array:
            values = ~values
        if (
            values.dtype.kind == "f"
            and not (np.isfinite(values) & (values == values.round())).all()
        ):
            return Image.fromarray(values.astype(np.float32))
        if values.dtype in (np.bool_, np.uint8, np.uint16):
            return Image.fromarray(values)
        if not -(2**31) <= values.min().item() <= values.max().item() < 2**31:
            raise PgmaError(f"{self.name} has ids beyond 32 bits: number its objects from 1.")
        return Image.fromarray(values.astype(np.int32))

    def _in_colour_model(self, page: Page) -> Image.Image:
        header, alpha = page.header, page.alpha[0]
        if page.photometric == PHOTOMETRIC.YCBCR and header.is_subsampled:
            return self._through_libtiff(page)
        values = self._read(page, range(page.band_count))
        if page.photometric == PHOTOMETRIC.PALETTE:
            assert header.colormap is not None
            # Some programs write 8-bit colours in the map's 16-bit fields.
            colours = (header.colormap.T >> 8 * (header.colormap.max() > 255)).astype(np.uint8)
            if values.itemsize > 1:
                image = Image.fromarray(colours.take(values[..., 0], axis=0, mode="clip"))
            else:
                image = Image.fromarray(values[..., 0].astype(np.uint8))
                image.putpalette(colours.tobytes())
        else:
            mode = _PILLOW_MODES[page.photometric]
            count = Image.getmodebands(mode)
            if values.dtype.kind == "f" or values.shape[2] < count:
                raise PgmaError(f"{self.name} is an unusual kind of {mode}: export it as RGB.")
            high_bytes = (values[..., :count] >> 8 * (values.itemsize - 1)).astype(np.uint8)
            image = Image.frombytes(mode, page.size, high_bytes.tobytes()).convert("RGB")
        if alpha is not None:
            image = image.convert("RGB")
            image.putalpha(Image.fromarray(full_scale(values[..., alpha])))
        return image

    def _through_libtiff(self, page: Page) -> Image.Image:
        """tifffile does not decode subsampled YCbCr that is not JPEG."""
        import imagecodecs

        with self._opened() as file:
            directory = page.series[page.planes[0]]
            assert directory is not None
            file.seek(0)
            pixels = imagecodecs.tiff_decode(file.read(), index=directory.index, asrgb=True)
        return Image.fromarray(pixels[..., :3])

    def _read(self, page: Page, bands: Sequence[int]) -> NDArray[Any]:
        """(H, W, len(bands)) values as stored. Channels that are not asked for are not read."""
        with self._opened() as file:
            if page.by_rows:
                rows = [_read_plane(file, page.series, index) for index in page.planes]
                return np.stack(rows).reshape(*page.size[::-1], -1)[..., list(bands)]
            samples = page.header.samplesperpixel
            planes = {}
            for channel in {band // samples for band in bands}:
                plane = _read_plane(file, page.series, page.planes[channel])[:, page.depth]
                planes[channel] = np.moveaxis(plane, 0, -1).reshape(*page.size[::-1], samples)
        return np.dstack([planes[band // samples][..., band % samples] for band in bands])


def read_headers(path: Path, name: str) -> Tiff:
    """A file's `Tiff`. Each page of a stack is asked for by path, so the last few are kept."""
    path = path.expanduser().absolute()
    # A fork must not inherit a lock that is held.
    return _headers(path, name, (os.getpid(), *_version(path)))


def _version(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(maxsize=32)
def _headers(path: Path, name: str, version: tuple[int, ...]) -> Tiff:
    return Tiff(path, name)


@lru_cache(maxsize=4096)
def _digest(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_plane(file: tifffile.FileHandle, series: TiffPageSeries, index: int) -> NDArray[Any]:
    """(planar samples, depth, H, W, interleaved samples)."""
    header = series.keyframe
    if series.is_truncated:
        # ImageJ writes only the first directory of a large stack.
        file.seek(header.dataoffsets[0] + index * header.nbytes)
        stored = header.parent.byteorder + series.dtype.char
        return file.read_array(stored, header.size).reshape(header.shaped)
    directory = series[index]
    # tifffile would fill what is missing with zeros.
    if directory is None or any(
        offset + count > file.size
        for offset, count in zip(directory.dataoffsets, directory.databytecounts, strict=False)
    ):
        raise EOFError("it is cut short")
    return directory.asarray(squeeze=False)


def _is_cut_short(file: tifffile.TiffFile) -> bool:
    """Whether the last directory points to a next one that is not there."""
    if (position := file.pages.next_page_offset) is None:
        return bool(file.pages)
    file.filehandle.seek(position)
    return any(file.filehandle.read(file.tiff.offsetsize))


def _find_pages(file: tifffile.TiffFile) -> list[Page]:
    if any(getattr(file, f"is_{kind}") for kind in _DESCRIBED):
        # tifffile takes any smaller picture for an overview. Real ones are tagged or tiled.
        found = [
            level
            for series in file.series
            if series.name.lower() not in _PREVIEW_NAMES or len(file.series) == 1
            for level in series.levels
            if level is series.levels[0]
            or not (level.keyframe.is_tiled or level.keyframe.is_subifd)
        ]
    else:
        found = [TiffPageSeries([each.aspage()]) for each in file.pages]
    found = [series for series in found if not series.keyframe.is_mask and series.size]
    # A lone overview is the picture, unless it fronts a camera's raw data.
    if len(found) > 1 or any(series.keyframe.subifds for series in found):
        found = [series for series in found if not series.keyframe.is_reduced]
    return [page for series in found for page in _pages_of(series)]


def _pages_of(series: TiffPageSeries) -> list[Page]:
    header, shape, axes = series.keyframe, series.shape, series.axes
    if max(count := series.size // header.size, header.imagedepth) > header.parent.filehandle.size:
        raise ValueError("it claims more pages than it has bytes")
    planes = np.arange(count)
    if series.kind == "shaped" and len(shape) > 2 and header.shape == shape[-2:]:
        # Nothing says which axes are the picture's, but no picture is so narrow.
        few_last = axes[-3] == "Q" and shape[-1] <= 32 and 2 * shape[-1] <= min(shape[-3:-1])
        if axes[-1] in "CS" or few_last:
            return [
                Page(series, rows, by_rows=True) for rows in planes.reshape(-1, shape[-3]).tolist()
            ]
    outer = next((n for n in range(len(shape)) if math.prod(shape[:n]) == len(planes)), None)
    channels = [n for n in range(outer or 0) if axes[n] in "CS"]
    if channels:
        planes = np.moveaxis(planes.reshape(shape[:outer]), channels, range(-len(channels), 0))
    groups = planes.reshape(-1, math.prod(shape[n] for n in channels)).tolist()
    return [Page(series, group, depth) for group in groups for depth in range(header.imagedepth)]
