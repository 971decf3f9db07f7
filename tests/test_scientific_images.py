"""TIFF is read by its tags, and a few odd pixels never change how the rest look."""

import hashlib
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from pgma import Example, PgmaError
from pgma.data import Picture, read_mask
from pgma.data.images import count_pages, open_image

THING = np.zeros((48, 64), bool)
THING[8:24, 12:44] = True
RED, BLUE = (220, 30, 30), (40, 90, 160)
COLOUR = np.where(THING[..., None], RED, BLUE).astype(np.uint8)
DEEP = COLOUR.astype(np.uint16) * 257
NOISE = np.random.default_rng(0).normal(size=THING.shape)


def grey(thing, ground, dtype, noise=0):
    return (np.where(THING, thing, ground) + noise * NOISE).astype(dtype)


def pixels(source, **options):
    return np.asarray(Picture(source, **options).image).astype(int)


def levels(source, **options):
    """The grey of the thing and of the ground."""
    shown = pixels(source, **options)[..., 0]
    return int(np.median(shown[THING])), int(np.median(shown[~THING]))


def nodata(value):
    return [(42113, "s", 0, str(value), True)]


@pytest.fixture
def tiff(tmp_path):
    def write(array, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tif"
        tifffile.imwrite(path, array, **options)
        return path

    return write


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (DEEP, {"tile": (16, 16), "compression": "lzw", "predictor": True}),
        (DEEP, {"byteorder": ">", "bigtiff": True, "compression": "zstd"}),
        (DEEP >> 4, {"bitspersample": 12}),
        (DEEP.transpose(2, 0, 1), {"planarconfig": "separate"}),
        (COLOUR.transpose(2, 0, 1), {"planarconfig": "separate", "tile": (32, 32)}),
        (COLOUR / 255, {}),
        ((COLOUR / 255).astype(np.float16), {}),
        ((COLOUR / 255).astype(np.float32), {"compression": "zlib", "predictor": True}),
        (COLOUR.astype(np.int16), {}),
        (DEEP.astype(np.uint64), {}),
        (np.dstack([DEEP, DEEP[..., 1]]), {"extrasamples": ["unspecified"]}),
        (np.dstack([COLOUR, COLOUR]), {"extrasamples": ["unspecified"] * 3}),
        (np.dstack([DEEP, DEEP]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.dstack([DEEP, DEEP]), {"photometric": "minisblack"}),
        (DEEP.transpose(2, 0, 1), {"photometric": None, "imagej": True}),
        (np.dstack([65535 - DEEP, 0 * DEEP[..., 0]]), {"photometric": "separated"}),
    ],
)
def test_any_layout_and_number_type(array, options, tiff):
    path = tiff(array, **{"photometric": "rgb"} | options)
    assert count_pages(path) == 1
    assert np.array_equal(pixels(path), COLOUR)
    assert np.array_equal(pixels(path.read_bytes()), COLOUR)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(mode, "raw") for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "LAB")],
        *[(mode, "jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")],
        ("1", "group4"),
        ("RGB", "packbits"),
        ("YCbCr", "tiff_lzw"),
    ],
)
def test_8_bit_files_look_as_they_do_in_pillow(mode, compression, tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (48, 64, 4), np.uint8)
    image = Image.fromarray(photo if mode in ("LA", "RGBA") else photo[..., :3]).convert(mode)
    image.save(path := tmp_path / "a.tif", compression=compression)
    with Image.open(path) as expected:
        tolerance = (mode, compression) == ("YCbCr", "tiff_lzw")
        assert np.abs(pixels(path) - pixels(expected)).max() <= tolerance


def test_photometric(tiff):
    assert levels(tiff(grey(55, 255, np.uint8), photometric="miniswhite")) == (200, 0)
    assert levels(tiff(grey(0, 4095, np.uint16), photometric="miniswhite")) == (255, 0)
    assert levels(tiff(grey(15, 3, np.uint8), bitspersample=4)) == (255, 51)
    for dtype in (np.uint8, np.uint16):
        colours = np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
        colours[:, :2] = np.transpose([BLUE, RED]) * 257
        path = tiff(THING.astype(dtype), colormap=colours)
        assert np.array_equal(pixels(path), COLOUR)
        assert levels(path, bands=[3]) == (30, 160)
        assert np.array_equal(read_mask(path), THING)
    assert np.abs(pixels(tiff(COLOUR, compression="jpeg")) - COLOUR).mean() < 4


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), 1 / 255])
def test_alpha_is_what_the_tags_say(scale, tiff):
    def corner(samples, kind):
        array = np.full((8, 8, 4), samples, np.uint8) * scale
        return pixels(tiff(array, photometric="rgb", extrasamples=[kind]))[0, 0].tolist()

    assert corner((200, 0, 0, 102), "unspecified") == [200, 0, 0]
    assert corner((200, 0, 0, 102), "unassalpha") == [233, 153, 153]
    assert corner((80, 0, 0, 102), "assocalpha") == [233, 153, 153]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation, tiff):
    tag = [(274, "H", 1, orientation, True)]
    stored = Image.fromarray(COLOUR)
    stored.getexif()[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(stored))
    path = tiff(DEEP, extratags=tag)
    assert Picture(path).size == upright.shape[1::-1]
    assert np.array_equal(pixels(path), upright)
    mask = tiff(THING.astype(np.uint8), extratags=tag)
    assert np.array_equal(Example(path, mask).mask, upright[..., 0] == RED[0])


SPOILERS = {
    "one": np.s_[30, 5],
    "scattered": np.s_[::15, ::13],
    "clump": np.s_[30:32, 5:7],
    "corner": np.s_[:2, :2],
}


@pytest.mark.parametrize("where", SPOILERS)
@pytest.mark.parametrize(
    ("clean", "hot"),
    [
        (grey(3500, 500, np.uint16), 65535),
        (grey(3500, 500, np.uint16, noise=50), 4200),
        (grey(30200, 30000, np.uint16, noise=5), 0),
        (grey(0.7, 0.1, np.float32), 1.3),
        (grey(0.7, 0.1, np.float32), -40),
        (grey(0.7, 0.1, np.float32), np.inf),
        (grey(7e-9, 1e-9, np.float64), 1),
        (grey(400, -600, np.int16), 30000),
        (DEEP >> 4, 50000),
        (COLOUR / 255, -3),
    ],
)
def test_hot_pixels_change_no_other(clean, hot, where, tiff, tmp_path):
    spoilt, others = clean.copy(), np.ones(THING.shape, bool)
    spoilt[SPOILERS[where]], others[SPOILERS[where]] = hot, False
    sources = [spoilt, tiff(spoilt, photometric="rgb" if clean.ndim == 3 else None)]
    if clean.dtype == np.uint16:
        cv2.imwrite(png := tmp_path / "a.png", spoilt[..., ::-1] if clean.ndim == 3 else spoilt)
        sources.append(png)
    else:
        sources.append(torch.from_numpy(spoilt))
    for source in sources:
        assert np.abs(pixels(source) - pixels(clean))[others].max() <= 3


@pytest.mark.parametrize(
    ("clean", "fill", "declared"),
    [
        (grey(0.7, 0.1, np.float32), -9999, True),
        (grey(0.7, 0.1, np.float32), -9999, False),
        (grey(0.7, 0.1, np.float32), np.nan, True),
        (grey(0.7, 0.1, np.float32), -np.inf, False),
        (grey(0.7, 0.1, np.float32), -3.4028234663852886e38, True),
        (grey(0.7, 0.1, np.float32), -3.4028234663852886e38, False),
        (grey(0.7, 0.1, np.float32), -0.3, True),
        (grey(3500, 500, np.int16), -32768, False),
        (grey(3500, 500, np.uint16), 65535, True),
        (grey(30200, 30000, np.uint16), 0, True),
    ],
)
def test_no_data_is_black_and_changes_no_other(clean, fill, declared, tiff):
    spoilt = clean.copy()
    spoilt[28:] = fill
    shown = pixels(tiff(spoilt, extratags=nodata(fill) if declared else []))
    assert np.array_equal(shown[:28], pixels(clean)[:28])
    assert not shown[28:].any()


def test_a_dead_column_and_masked_arrays():
    image = grey(3500, 500, np.uint16)
    image[:, 50] = 65535
    assert levels(image) == (218, 31)
    image[:, 50] = 20000
    assert levels(np.ma.masked_equal(image, 20000)) == (218, 31)


@pytest.mark.parametrize(
    ("thing", "ground", "dtype"),
    [
        (30200, 30000, np.uint16),
        (130, 110, np.uint16),
        (3e-6, 1e-6, np.float32),
        (3e-60, 1e-60, np.float64),
        (1e9 + 2, 1e9, np.float64),
        (2.5, 0.5, np.float32),
        (-0.02, -0.2, np.float32),
        (0.1, -0.1, np.float32),
        (1.2, 1.0, np.float32),
        (-5, -25, np.float32),
        (40, -1000, np.int16),
        (100, -100, np.int8),
        (4e9, 1e9, np.uint32),
    ],
)
def test_other_ranges_are_stretched(thing, ground, dtype, tiff):
    assert levels(tiff(grey(thing, ground, dtype))) == (255, 0)


@pytest.mark.parametrize("ground", [100, 250, 1000])
@pytest.mark.parametrize("shape", [np.s_[99:101, 99:101], np.s_[90:96, 90:96], np.s_[99, 20:220]])
def test_sparse_bright_things_stay_bright_on_a_dark_ground(ground, shape):
    image = np.random.default_rng(0).poisson(ground, (400, 400)).astype(np.uint16)
    image[shape] = 3900
    image[7, 7] = 65535
    shown = pixels(image)
    assert shown[shape].min() == 243
    assert abs(np.median(shown) - ground * 255 / 4095) < 1


def test_a_saturated_object_stands_out_from_a_plain_ground():
    image = grey(1000, 1000, np.uint16, noise=5)
    image[10:16, 10:16] = 65535
    assert pixels(image)[[12, 40], 12, 0].tolist() == [255, 4]


def test_an_empty_frame_is_not_stretched():
    assert np.ptp(pixels(grey(2000, 2000, np.uint16, noise=10))) < 8


def test_bands(tiff, tmp_path):
    five = np.dstack([DEEP, grey(3500, 500, np.uint16), DEEP[..., 0]])
    path = tiff(five, photometric="minisblack", planarconfig="contig")
    assert Picture(path).notes == ("bands 4 and 5 are not used (--bands picks others)",)
    assert not Picture(path, bands=[4]).notes
    for source in (path, five, five.transpose(2, 0, 1)):
        assert levels(source, bands=[4]) == (218, 31)
        assert np.array_equal(pixels(source, bands=[3, 2, 5]), COLOUR[..., ::-1])
        assert np.array_equal(pixels(source, bands=[1, 2]), COLOUR * [1, 1, 0])
    Image.fromarray(COLOUR).save(png := tmp_path / "a.png")
    assert levels(png, bands=[2]) == levels(Image.fromarray(COLOUR), bands=[2]) == (30, 90)
    for source, bands, message in [
        (path, [6], "no band 6: it has bands 1 to 5"),
        (path, [0], "no band 0"),
        (path, [1, 2, 3, 4], "up to three"),
        (png, [4], "a.png has no band 4"),
        (THING, [2], "only band 1"),
    ]:
        with pytest.raises(PgmaError, match=message):
            Picture(source, bands=bands)


STACK = np.arange(10, 130, 10, dtype=np.uint8)[:, None, None] * np.ones((48, 64), np.uint8)
CUBE = STACK.reshape(2, 3, 2, 48, 64)
SINGLY = [[10 * n] * 3 for n in range(1, 13)]
PAIRED = [[10 * n, 10 * n + 10, 0] for n in range(1, 13, 2)]


@pytest.mark.parametrize(
    ("array", "options", "expected"),
    [
        (STACK, {}, SINGLY),
        (STACK, {"metadata": None, "compression": "lzw"}, SINGLY),
        (STACK, {"tile": (4, 16, 16), "volumetric": True}, SINGLY),
        (np.stack([STACK] * 3, -1), {"photometric": "rgb"}, SINGLY),
        (STACK, {"imagej": True, "metadata": {"axes": "TYX"}}, SINGLY),
        (CUBE, {"imagej": True, "metadata": {"axes": "TZCYX"}}, PAIRED),
        (CUBE, {"imagej": True, "truncate": True, "byteorder": ">"}, PAIRED),
        (CUBE.transpose(2, 0, 1, 3, 4), {"ome": True, "metadata": {"axes": "CTZYX"}}, PAIRED),
    ],
)
def test_stacks(array, options, expected, tiff):
    path = tiff(array, **{"photometric": "minisblack"} | options)
    with ThreadPoolExecutor(4) as pool:
        pages = list(pool.map(lambda n: Picture(path, page=n), range(count_pages(path))))
    assert [list(page.image.getpixel((5, 5))) for page in pages] == expected
    assert not any(page.notes for page in pages)
    with pytest.raises(PgmaError, match=f"no page {len(pages)}"):
        Picture(path, page=len(pages))


@pytest.mark.parametrize("metadata", [None, {}])
def test_only_pictures_are_pages(metadata, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(COLOUR[::8, ::8], subfiletype=1, metadata=metadata)
        file.write(COLOUR, metadata=metadata)
        file.write(THING, subfiletype=4, photometric="mask", metadata=metadata)
        file.write(COLOUR[::2, ::2], subfiletype=1, metadata=metadata)
        file.write(COLOUR[::4, ::4], metadata=metadata)
        file.write(COLOUR[:, :40], metadata=metadata)
    sizes = [Picture(path, page=page).size for page in range(count_pages(path))]
    assert sizes == [(64, 48), (16, 12), (40, 48)]


def test_keys(tiff):
    one, stack = tiff(COLOUR), tiff(STACK)
    for path in (one, stack):
        assert Picture(path).key == hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    options = [{}, {"page": 1}, {"page": 2}, {"bands": [1]}, {"page": 1, "bands": [1]}]
    keys = {Picture(stack, **each).key for each in options}
    assert len(keys) == len(options)

    before = [Picture(one), Picture(stack, page=1)]
    for path in (one, stack):
        tifffile.imwrite(path, STACK[:5] + 1)
    assert Picture(stack, page=1).key not in keys
    assert levels(stack, page=1) == (21, 21)
    copies = pickle.loads(pickle.dumps(before))
    assert [each.image.getpixel((0, 0)) for each in copies] == [BLUE, (20, 20, 20)]


def test_a_stack_is_walked_and_hashed_once(tiff, monkeypatch):
    monkeypatch.setattr(tifffile, "TiffFile", walk := Mock(wraps=tifffile.TiffFile))
    monkeypatch.setattr(hashlib, "file_digest", digest := Mock(wraps=hashlib.file_digest))
    path = tiff(STACK)
    assert (count_pages(path), digest.call_count) == (12, 0)
    assert len({Picture(path, page=page).key for page in range(12)}) == 12
    assert (walk.call_count, digest.call_count) == (1, 1)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (bool, 1),
        (np.int8, 3),
        (np.uint16, 300),
        (np.int16, 300),
        (np.uint32, 2**24 + 1),
        (np.int64, 70000),
        (np.float64, 70000),
    ],
)
def test_mask_values_are_not_scaled(dtype, value, tiff):
    path = tiff(grey(value, 0, dtype), compression="zstd")
    assert np.array_equal(open_image(path, "mask"), THING * value)
    assert np.array_equal(read_mask(path), THING)


def test_bad_tiffs(tiff):
    def cut(path):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        return path

    huge = tiff(COLOUR)
    with tifffile.TiffFile(huge, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(20_000)
    for source, message in [
        (huge, "over 150 megapixels"),
        (cut(tiff(DEEP)), "is damaged .it is cut short"),
        (tiff(THING.astype(np.complex64)), "holds complex64 numbers"),
        (tiff(DEEP[..., 0], photometric="cfa"), "colour model CFA"),
        (b"II*\0" + bytes(range(40)), "damaged|no picture"),
    ]:
        with pytest.raises(PgmaError, match=message):
            Picture(source).pixels(32)
    assert "cut short" in Picture(cut(tiff(STACK, metadata=None, compression="lzw"))).notes[0]
    assert "cut short" in Picture(cut(tiff(STACK, imagej=True))).notes[0]


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_phone_photos_are_upright(suffix, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    stored, path = Image.fromarray(np.rot90(COLOUR)), tmp_path / f"a.{suffix}"
    photo = pillow_heif.from_pillow(stored) if suffix == "heic" else stored
    photo.save(path, exif=exif.tobytes(), quality=95)
    assert (Picture(path).size, count_pages(path), Picture(path).notes) == ((64, 48), 1, ())
    assert np.abs(pixels(path) - COLOUR).mean() < 5
    for length in (24, path.stat().st_size - 40):
        with pytest.raises(PgmaError, match="is damaged"):
            pixels(path.read_bytes()[:length])


def test_what_is_not_read_is_named(tmp_path):
    frames = [Image.fromarray(COLOUR), Image.fromarray(255 - COLOUR)]
    for name, notes in (("a.gif", ("only one of its frames is used",)), ("a.mpo", ())):
        frames[0].save(path := tmp_path / name, save_all=True, append_images=frames[1:])
        assert (Picture(path).notes, count_pages(path)) == (notes, 1)
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE")
    with pytest.raises(PgmaError, match=r"is a \.czi file: use"):
        Picture(tmp_path / "a.czi")
