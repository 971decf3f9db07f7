"""The same picture gives the same pixels, and the same mask, however it was saved."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from tiny import BLUE, RED, iou, save, scene

from pgma import Example, PgmaError
from pgma.data import Picture, read_mask
from pgma.data.regions import shrink
from pgma.maps import mask_on_grid

PIXELS, LABELS = scene(0, (RED, BLUE))
PHOTO, MASK = Image.fromarray(PIXELS), LABELS == 1
WHITE = MASK.astype(np.uint8) * 255


def difference(source, expected=PIXELS):
    return np.abs(np.asarray(Picture(source).image).astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[(f"a.{suffix}", "RGB") for suffix in ("png", "bmp", "tiff", "webp", "JPG")],
        ("фото 写真.png", "RGBA"),
        ("a.png", "P"),
        ("a.jpg", "CMYK"),
        ("a.tif", "CMYK"),
    ],
)
def test_image_files(name, mode, tmp_path):
    image = PHOTO.quantize(dither=Image.Dither.NONE) if mode == "P" else PHOTO.convert(mode)
    assert (
        difference(
            save(image, tmp_path / name, quality=98)
            if "tif" not in name
            else save(image, tmp_path / name)
        )
        < 6
    )


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("grey", [True, False])
def test_deep_files(bits, suffix, grey, tmp_path):
    expected = PIXELS[..., :1] if grey else PIXELS
    deep = (expected * ((2**bits - 1) / 255)).round().astype(np.uint16)
    cv2.imwrite(str(path := tmp_path / f"deep.{suffix}"), deep[..., ::-1])
    assert difference(path, expected) < 0.6


@pytest.mark.parametrize(
    "source",
    [
        PIXELS.astype(np.int64),
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.uint16) * 257,
        PIXELS.transpose(2, 0, 1),
        np.dstack([PIXELS / 255, np.ones((90, 120))]),
        torch.from_numpy(PIXELS),
        torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255,
        PHOTO,
    ],
)
def test_arrays_and_tensors(source):
    assert difference(source) == 0


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_rotation_gives_upright_images_and_masks(suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(PHOTO.transpose(Image.Transpose.ROTATE_90), tmp_path / f"a.{suffix}", exif=exif)
    assert Picture(path).size == PHOTO.size
    assert difference(path) < 7
    assert difference(Image.open(path)) < 7
    assert np.array_equal(Example(path, MASK).mask, MASK)
    if suffix != "tiff":
        assert np.array_equal(Example(path, np.rot90(MASK)).mask, MASK)


def test_bad_images(tmp_path):
    (tmp_path / "text.jpg").write_text("not a picture")
    whole = save(PIXELS, tmp_path / "cut.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    save(Image.new("1", (13_000, 12_000)), tmp_path / "huge.png")
    for source, message in [
        (tmp_path / "text.jpg", "text.jpg is not an image"),
        (tmp_path / "cut.jpg", "cut.jpg is damaged"),
        (tmp_path / "huge.png", "over 150 megapixels"),
        (tmp_path, "cannot be read"),
        ((PIXELS - 128.0) / 60, "before normalising"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.zeros((9, 9, 9)), "has shape"),
        (np.zeros((0, 9, 3)), "no pixels"),
        ([[1, 2]], "is a list"),
    ]:
        with pytest.raises(PgmaError, match=message):
            Picture(source).pixels(32)


def soft(array, radius=1.5):
    return np.array(Image.fromarray(array).filter(ImageFilter.GaussianBlur(radius)))


def painted(colour, alpha=WHITE):
    return np.dstack([np.full((*alpha.shape, 3), colour, np.uint8), alpha])


def palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


ON_BLACK = MASK[..., None] * np.array([250, 50, 83], np.uint8)
BORDER = (soft(WHITE) > 20) & ~MASK
MASK_FILES = {
    "ones.png": MASK.astype(np.uint8),
    "white.png": WHITE,
    "bit.png": MASK,
    "deep.png": MASK.astype(np.uint16) * 65535,
    "index.png": MASK.astype(np.uint16) * 300,
    "colour.png": ON_BLACK,
    "rgb_ones.png": np.dstack([MASK.astype(np.uint8)] * 3),
    "opaque.png": np.dstack([ON_BLACK, np.full_like(WHITE, 255)]),
    "painted.png": painted(RED),
    "black_paint.png": painted((0, 0, 0)),
    "faint_paint.png": painted(RED, soft(WHITE) // 2),
    "cut_out.png": np.dstack(
        [np.random.default_rng(0).integers(0, 255, PIXELS.shape, np.uint8), WHITE]
    ),
    "soft.png": soft(WHITE),
    "very_soft.png": soft(WHITE, 3),
    "soft_colour.png": soft(ON_BLACK),
    "white.jpg": WHITE,
    "colour.jpg": ON_BLACK,
    "white.webp": WHITE,
    "void.png": np.where(BORDER, 255, MASK * 15).astype(np.uint8),
    "palette.png": palette(np.where(BORDER, 255, MASK * 15), list(range(256)) * 3),
    "white_first.png": palette(~MASK, [255, 255, 255, 0, 0, 0]),
}


@pytest.mark.parametrize("name", MASK_FILES)
def test_mask_files(name, tmp_path):
    assert iou(read_mask(save(MASK_FILES[name], tmp_path / name)), MASK) > 0.96


@pytest.mark.parametrize(
    "source", [MASK, MASK * 1.0, soft(WHITE) / 255, WHITE[..., None], torch.from_numpy(MASK)[None]]
)
def test_mask_arrays(source):
    assert iou(read_mask(source), MASK) > 0.97


@pytest.mark.parametrize(
    ("name", "paints", "value", "listed"),
    [
        ("a.png", [0, 3, 7], 3, "3, 7"),
        ("a.png", [0, 128, 255], 128, "128, 255"),
        ("a.png", [(0, 0, 0), (255, 0, 0), (0, 255, 0)], "red", "#00ff00, #ff0000"),
        ("a.jpg", [(0, 0, 0), (255, 0, 0), (0, 255, 0)], (255, 0, 0), "#"),
    ],
)
def test_several_classes_are_never_guessed(name, paints, value, listed, tmp_path):
    path = save(np.array(paints, np.uint8)[LABELS], tmp_path / name)
    with pytest.raises(PgmaError, match=f"several classes \\({listed}.*value="):
        read_mask(path)
    assert iou(read_mask(path, value), MASK) > 0.94
    with pytest.raises(PgmaError, match="has no value 66"):
        read_mask(path, 66)


def test_indices_saved_as_jpeg_are_refused(tmp_path):
    with pytest.raises(PgmaError, match="save it as PNG"):
        read_mask(save(LABELS, tmp_path / "a.jpg"))


def test_thin_things_survive(tmp_path):
    line = np.zeros((1500, 2000), np.uint8)
    line[700, 100:1900] = 255
    speck = np.zeros_like(line)
    speck[1234, 567] = 255
    for mask in (line, speck):
        assert mask_on_grid(shrink(read_mask(mask)), torch.empty(12, 12)).max() == 1
    smooth = cv2.line(np.zeros((90, 120), np.uint8), (5, 9), (110, 70), 255, 1, cv2.LINE_AA)
    assert 90 < read_mask(smooth).sum() < 220
