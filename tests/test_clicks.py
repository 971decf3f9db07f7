"""Examples that are marked by clicks or by strokes."""

import numpy as np
import pytest
from fake_sam import FakeSam
from PIL import Image
from tiny import BLUE, GREEN, RED, iou, save, scene

import pgma
from pgma.labelling.marks import Outline, rings_of
from pgma.models.sam import load_sam
from pgma.predict import clicks

# Two red squares, the first of which has a green cap, and a blue one.
PARTS = {"first": np.s_[30:60, 5:35], "cap": np.s_[10:30, 5:35], "second": np.s_[30:60, 45:75]}
PIXELS = scene(0, [])[0]
PIXELS[PARTS["first"]] = PIXELS[PARTS["second"]] = RED
PIXELS[PARTS["cap"]], PIXELS[30:60, 85:115] = GREEN, BLUE


def mask_of(*parts):
    mask = np.zeros(PIXELS.shape[:2], bool)
    for part in parts:
        mask[PARTS[part]] = True
    return mask


@pytest.fixture
def sam(monkeypatch):
    return FakeSam(monkeypatch)


def test_clicks_add_and_remove_on_one_encoding(sam):
    def marked(*points, off=()):
        return pgma.Example(PIXELS.copy(), points=points, background_points=off).mask

    assert iou(marked((20, 45)), mask_of("first", "cap")) > 0.95
    assert iou(marked((20, 45), (60, 45)), mask_of("first", "cap", "second")) > 0.95
    assert iou(marked((20, 45), (60, 45), off=[(20, 20)]), mask_of("first", "second")) > 0.95
    assert (sam.encoded, sam.decoded) == (1, 3)


def test_a_click_leaves_the_rest_unknown_and_saves_without_sam(sam, finder, tmp_path, monkeypatch):
    example = pgma.Example(PIXELS, points=(60, 45))
    assert not example.known[PARTS["first"]].any()
    finder.prompt(pgma.Target("red", example)).save(tmp_path / "red.pgma")
    monkeypatch.delattr(clicks, "load_sam")
    saved = pgma.Segmenter.load(tmp_path / "red.pgma")
    for segmenter in (saved, finder.prompt(saved.targets)):
        assert iou(segmenter(PIXELS).mask(), mask_of("first", "second")) > 0.85


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"points": [(10, 100)]}, "outside its 120 x 90 image"),
        ({"points": [(0.4, 0.5)]}, "fractions"),
        ({"points": [(1, 2, 3)]}, "not a point"),
        ({"points": []}, "not a point"),
        ({"points": [(9, 9)] * 501}, "at most 500"),
        ({"background_points": [(9, 9)]}, "give a point"),
        ({"points": (9, 9), "box": (1, 1, 9, 9)}, "both a box and points"),
    ],
)
def test_bad_clicks_are_named(marks, message):
    with pytest.raises(pgma.PgmaError, match=message):
        pgma.Example(PIXELS, **marks)


def test_missing_weights_say_where_to_get_them(no_weights):
    with pytest.raises(pgma.PgmaError, match=r"sam2\.1-hiera-tiny/resolve/main/model"):
        load_sam(64)


def test_the_real_sam_outlines_a_clicked_shape(monkeypatch):
    monkeypatch.setattr(clicks, "SIDE", 256)
    pixels, labels = scene(3, (RED, BLUE), (200, 120))
    y, x = np.argwhere(labels == 2).mean(axis=0)
    assert iou(pgma.Example(pixels, points=[(x, y)]).mask, labels == 2) > 0.9


def strokes(labels):
    """A short line on the target, and one along the top."""
    on, off = np.zeros((2, *labels.shape), bool)
    y, x = np.argwhere(labels == 1).mean(axis=0).astype(int)
    on[y - 1 : y + 2, x - 8 : x + 8], off[1:4] = True, True
    return on, off


@pytest.mark.parametrize("fit", [False, True])
def test_strokes_find_the_whole_target_and_not_what_they_never_touched(finder, fit):
    pixels, labels = scene(0, (RED, BLUE))
    on, off = strokes(labels)
    segmenter = finder.prompt(pgma.Target("red", pgma.Example(pixels, on, background=off)), fit=fit)
    query, truth = scene(1, (RED, BLUE))
    assert iou(segmenter(query).mask(), truth == 1) > 0.85


def test_the_command_line_takes_clicks_and_strokes(sam, cli, finder_file, tmp_path):
    pixels, labels = scene(0, (RED, BLUE))
    photo, (on, off) = save(pixels, tmp_path / "a.png"), strokes(labels)
    y, x = np.argwhere(on)[0]
    common = ["segment", photo, "--example", photo, "--model", finder_file]
    ways = {
        "click": ["--point", f"{x},{y}", "--point", f"({x + 2}, {y})", "--background-point", "1,1"],
        "strokes": [
            "--mask",
            save(on, tmp_path / "on.png"),
            "--background",
            save(off, tmp_path / "off.png"),
        ],
    }
    for name, options in ways.items():
        assert cli(*common, *options, "--out", tmp_path / name)[0] == 0
        assert iou(np.asarray(Image.open(tmp_path / name / "a.png")) == 1, labels == 1) > 0.85
    status, _, error = cli(*common, "--point", "10", "--out", tmp_path / "bad")
    assert status
    assert "--point 10 is not two numbers" in error


def test_an_outline_draws_back_as_its_mask():
    mask = np.random.default_rng(0).random((40, 50)) > 0.35
    Outline("a", rings_of(mask), [], []).draw(drawn := np.zeros(mask.shape, np.uint8), 1)
    assert np.array_equal(drawn, mask)
