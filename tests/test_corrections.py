"""What a user corrects in an output folder is the truth from then on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from folders import (
    PLACES,
    SIZE,
    assert_agrees,
    block,
    classes_of,
    contents,
    correct,
    photo,
    prompt,
    read,
    same,
)
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pycocotools import mask as coco_masks

import pgma
from pgma.data import read_labelled
from pgma.data.drawing import palette_image
from pgma.data.images import find_images
from pgma.data.results import read_results

ALL = ("png", "overlay", "coco", "yolo", "labelme")
SQUARE = block(2, 3)


@pytest.fixture
def run(finder, tmp_path):
    def label(*arguments, photos="photos", formats=("png", "overlay")):
        segmenter = prompt(finder, *arguments)
        return pgma.label_folder(segmenter, tmp_path / photos, tmp_path / "out", formats=formats)

    return label


@pytest.fixture
def out(run, tmp_path):
    for seed, name in enumerate("ab", start=1):
        photo(tmp_path / "photos" / f"{name}.png", seed)
    run(formats=ALL)
    return tmp_path / "out"


def examples(out):
    return {
        each.image.stem: {name: each.mask(name) == 1 for name in each.classes}
        for each in read_results(out).samples
    }


@pytest.mark.parametrize("format", PLACES)
def test_a_correction_reaches_every_format_and_outlasts_other_examples(run, out, format):
    assert examples(out).keys() == {"a", "b"}
    assert "own guesses" in read_results(out).notes[0]
    overlay = (out / "overlays/a.jpg").read_bytes()
    edited = (file := correct(out, format, "a", "blue", 2, 3)).read_bytes()
    assert examples(out).keys() == {"a"}
    assert same(examples(out)["a"], {"blue": SQUARE})

    summary = run()
    assert (summary.labelled, summary.kept, summary.corrected) == (0, 2, 1)
    assert summary.failures == summary.notes == []
    assert file.read_bytes() == edited
    assert (out / "overlays/a.jpg").read_bytes() != overlay
    assert "a,blue,1.0,0.037,1.0,1" in (out / "scores.csv").read_text()
    assert_agrees(out)

    summary = run(("blue", "red"), (1, 2))
    assert (summary.labelled, summary.failures) == (1, [])
    assert_agrees(out)
    assert same(read(out, "png", "a"), {"blue": SQUARE})
    assert edited in contents(out).values()
    assert examples(out).keys() == {"a"}


def test_the_newest_correction_wins_and_the_others_are_kept(run, out):
    first = correct(out, "labelme", "a", "red", 20, 20).read_bytes()
    correct(out, "png", "a", "blue", 2, 3)
    (note,) = run().notes
    assert "superseded/labelme/a.json" in note
    assert (out / "superseded/labelme/a.json").read_bytes() == first
    assert same(read(out, "labelme", "a"), {"blue": SQUARE})
    assert run().notes == []

    correct(out, "yolo", "a", "red", 9, 9)
    run()
    assert same(read(out, "png", "a"), {"red": block(9, 9)})
    assert (out / "superseded/a.png").exists()
    assert find_images(out) == []


def test_saving_a_file_again_corrects_nothing(run, out):
    Image.open(out / "a.png").convert("RGB").save(out / "a.png")
    labelme = json.loads((out / "labelme/a.json").read_text())
    (out / "labelme/a.json").write_text(json.dumps(labelme | {"version": "5.8"}, indent=2))
    yolo = out / "yolo/labels/b.txt"
    yolo.write_bytes(yolo.read_bytes().replace(b"\n", b"\r\n"))
    # CVAT gives masks back as plain counts, without `info` and the scores.
    coco = json.loads((out / "coco.json").read_text())
    for each in coco["annotations"]:
        pixels = coco_masks.decode(each["segmentation"]).ravel("F")
        edges = np.flatnonzero(np.diff(pixels, prepend=0))
        each["segmentation"]["counts"] = np.diff(edges, prepend=0, append=pixels.size).tolist()
        del each["score"]
    (out / "coco.json").write_text(json.dumps(coco | {"info": {}}))
    before = contents(out)
    assert "own guesses" in read_results(out).notes[0]
    assert (run().corrected, contents(out)) == (0, before)


@pytest.mark.parametrize(
    "painted",
    [
        palette_image(SQUARE * np.uint8(2)).convert("RGB"),
        palette_image(SQUARE * np.uint8(2)).convert("RGBA"),
        palette_image(SQUARE * np.uint8(2)).convert("RGB").quantize(2),
        Image.fromarray(SQUARE * np.uint8(2)),
    ],
    ids=["rgb", "rgba", "new palette", "indices"],
)
def test_a_mask_may_be_saved_as_any_editor_does(out, painted):
    painted.save(out / "a.png")
    assert same(examples(out)["a"], {"blue": SQUARE})


def test_white_is_the_only_class(run, out):
    run(("red",))
    Image.fromarray(SQUARE * np.uint8(255)).save(out / "a.png")
    assert same(examples(out)["a"], {"red": SQUARE})


def test_removing_every_shape_makes_a_negative_example(run, out):
    (out / "yolo/labels/a.txt").write_text("")
    assert run().corrected == 1
    assert read(out, "png", "a") == {}
    assert [each.negative for each in read_results(out).samples] == [True]


def test_corrections_bring_new_classes(run, out):
    correct(out, "labelme", "a", "green", 2, 3)
    correct(out, "labelme", "b", "pink", 9, 9)
    assert run().notes == []
    assert set(classes_of(out)[2:]) == {"green", "pink"}
    assert_agrees(out)
    assert same(examples(out)["b"], {"pink": block(9, 9)})
    correct(out, "labelme", "a", "red", 2, 3)
    correct(out, "labelme", "b", "red", 9, 9)
    run()
    assert classes_of(out) == ["red", "blue"]


def test_a_box_stays_a_box_and_void_stays_void(run, out):
    file = out / "labelme/a.json"
    shapes = [
        {"label": "red", "points": [[2, 3], [10, 11]], "shape_type": "rectangle"},
        {"label": "__ignore__", "points": [[20, 20], [28, 28]], "shape_type": "rectangle"},
    ]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"shapes": shapes}))
    run()
    assert np.array_equal(Image.open(out / "a.png"), SQUARE + 255 * block(20, 20))
    (sample,) = read_results(out).samples
    assert np.array_equal(sample.boxes("red"), [[2, 3, 10, 11]])
    assert np.array_equal(sample.mask("red") == 255, block(20, 20))


def test_a_box_among_outlines_is_no_mask_and_a_useless_shape_is_named(run, out):
    file = correct(out, "labelme", "a", "red", 2, 3)
    content = json.loads(file.read_text())
    content["shapes"] += [
        {"label": "red", "points": [[20, 20], [28, 28]], "shape_type": "rectangle"},
        {"label": "red", "points": [[90, 90], [99, 90], [99, 99]], "shape_type": "polygon"},
    ]
    file.write_text(json.dumps(content))
    assert "outside its image" in run().notes[0]
    (sample,) = (data := read_labelled(out)).samples
    assert np.array_equal(sample.mask("red"), SQUARE + 255 * block(20, 20))
    assert len(pgma.targets_of(data)[0].examples[0].boxes) == 2


def test_results_never_hide_the_labels_beside_them(finder, tmp_path):
    root = tiny.labelled_folder(tmp_path / "labelled", classes=3, images=3)
    own = read_labelled(root)
    photo(tmp_path / "photos/a.png", 1)
    pgma.label_folder(prompt(finder), tmp_path / "photos", root, formats=ALL)
    data = read_labelled(root)
    assert data.classes == own.classes
    assert [x.image for x in data.samples] == [x.image for x in own.samples]
    correct(root, "labelme", "a", "red", 2, 3)
    assert read_labelled(root).classes == (*own.classes, "red")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("labelme/a.json", b'{"shapes": ['),
        ("labelme/a.json", b'{"shapes": [{"label": "red"}]}'),
        ("yolo/labels/a.txt", b"red 1 2"),
        ("coco.json", b'{"images": []}'),
        ("a.png", np.ones((9, 9), np.uint8)),
        ("a.png", SQUARE * np.uint8(60)),
    ],
)
def test_an_edit_that_cannot_be_read_is_named_and_left(run, out, file, content):
    if isinstance(content, bytes):
        (out / file).write_bytes(content)
    else:
        Image.fromarray(content).save(out / file)
    edited = (out / file).read_bytes()
    with pytest.raises(pgma.PgmaError, match=file):
        read_results(out)
    (failure,) = run(("red", "blue"), (2, 1)).failures
    assert file in failure
    assert (out / file).read_bytes() == edited
    (out / file).unlink()
    assert run(("red", "blue"), (2, 1)).failures == []
    assert_agrees(out)


def test_a_correction_made_during_a_run_is_kept(finder, out, tmp_path, monkeypatch):
    segmenter = prompt(finder, shown=(2, 1))
    find = segmenter.map

    def meanwhile(*arguments, **options):
        correct(out, "png", "a", "red", 2, 3)
        correct(out, "coco", "b", "red", 9, 9)
        return find(*arguments, **options)

    monkeypatch.setattr(segmenter, "map", meanwhile)
    assert pgma.label_folder(segmenter, tmp_path / "photos", out).failures == []
    assert_agrees(out)
    assert same(read(out, "yolo", "a"), {"red": SQUARE})
    assert same(read(out, "yolo", "b"), {"red": block(9, 9)})


def test_a_correction_belongs_to_its_picture(run, out, tmp_path):
    edited = correct(out, "labelme", "a", "red", 2, 3).read_bytes()
    (rating := PngInfo()).add_text("Rating", "5")
    Image.open(path := tmp_path / "photos/a.png").save(path, pnginfo=rating)
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert run(photos="moved").corrected == 1
    assert assert_agrees(out) == {"a", "b"}
    assert "moved/b.png" in (out / "labelme/b.json").read_text()

    photo(tmp_path / "moved/a.png", 7)
    assert examples(out) == {}
    summary = run(photos="moved")
    assert (summary.labelled, summary.corrected, summary.failures) == (1, 0, [])
    assert "another picture" in summary.notes[0]
    assert (out / "superseded/labelme/a.json").read_bytes() == edited


def test_deleting_a_correction_withdraws_it(run, out):
    guess = read(out, "png", "a")
    correct(out, "labelme", "a", "red", 2, 3)
    run()
    (out / "a.png").unlink()
    run()
    assert same(read(out, "png", "a"), {"red": SQUARE})
    (out / "a.png").unlink()
    (out / "labelme/a.json").unlink()
    assert run().labelled == 1
    assert same(read(out, "labelme", "a"), guess)


def test_guesses_are_read_with_the_options_for_masks(out):
    assert read_results(out, names={0: "wall", "#008000": "sea"}).classes == ("wall", "red", "sea")
    assert (read_results(out, void=2).samples[0].mask("red") == 255).any()
    assert not read_results(out, min_area=0.9).samples[0].classes
    legend = out / "labelmap.txt"
    legend.write_text(legend.read_text().replace("red:", "ripe:"))
    assert read_results(out).classes == ("ripe", "blue")


class TestFormat1:
    NAMES = frozenset({"a", "b", "sub/c", "d", "e"})

    @pytest.fixture
    def out(self, tmp_path):
        out = shutil.copytree(Path(__file__).parent / "released/v1/output", tmp_path / "out")
        shutil.copytree(out / "yolo/images", tmp_path / "photos")
        return out

    def test_its_files_are_known_as_pgma_s(self, run, out):
        assert find_images(out) == []
        assert same(examples(out)["c"], read(out, "png", "sub/c"))
        before = read(out, "png", "a")
        summary = run(("red", "blue"), (2, 1))
        assert (summary.labelled, summary.failures, summary.notes) == (5, [], [])
        assert assert_agrees(out) == self.NAMES
        assert (read(out, "png", "a")["blue"] == before["red"]).mean() > 0.98

    def test_its_results_stay_beside_a_new_batch(self, run, out, tmp_path):
        before = contents(out)
        photo(tmp_path / "more/f.png", 9)
        assert run(photos="more").failures == []
        assert assert_agrees(out) == self.NAMES | {"f"}
        assert all(contents(out)[x] == before[x] for x in before if Path(x).stem in "abcde")

    def test_its_corrections_are_honoured(self, run, out):
        places = dict(zip(["a", "sub/c", "d", "e"], PLACES, strict=True))
        edited = {correct(out, x, name, "red", 2, 3).read_bytes() for name, x in places.items()}
        assert examples(out).keys() == set("acde")
        summary = run(("red", "blue"), (2, 1))
        assert (summary.labelled, summary.corrected, summary.failures) == (1, 4, [])
        assert_agrees(out)
        assert all(same(read(out, "png", name), {"red": SQUARE}) for name in places)
        assert edited <= set(contents(out).values())

    def test_what_it_had_lost_track_of_is_mended(self, run, out):
        # After a run without these formats, it kept coco.json and edited files but no note of them.
        correct(out, "labelme", "a", "red", 2, 3)
        correct(out, "coco", "b", "red", 9, 9)
        palette_image(np.zeros(SIZE[::-1], np.uint8)).save(out / "d.png")
        for path in (out / ".pgma").iterdir():
            record = json.loads(path.read_text())
            record["facts"].pop("annotations", None)
            if record["name"] == "a":
                del record["files"]["labelme/a.json"]
            path.write_text(json.dumps(record))
        assert run().corrected == 3
        assert_agrees(out)
        assert same(examples(out)["a"], {"red": SQUARE})
        assert same(examples(out)["b"], {"red": block(9, 9)})
        assert examples(out)["d"] == {}
