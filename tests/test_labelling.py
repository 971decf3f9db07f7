"""`pgma segment`, and the long runs behind it."""

import csv

import numpy as np
import pytest
import supervision as sv
from PIL import Image
from pycocotools.coco import COCO
from tiny import BLUE, RED, example, iou, save, scene

import pgma
from pgma import Target
from pgma.data import read_labelled
from pgma.data.records import Records
from pgma.labelling import FORMATS
from pgma.labelling.instances import Instance


@pytest.fixture
def photos(tmp_path):
    for seed in range(3):
        save(scene(seed + 1, (RED, BLUE, RED))[0], tmp_path / "photos" / f"p{seed}.png")
    return tmp_path / "photos"


def prompt(finder, names=("red", "blue")):
    return finder.prompt(Target(n, [example(0, (RED, BLUE), i)]) for i, n in enumerate(names, 1))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_segment_from_one_example(cli, finder_file, photos, tmp_path):
    pixels, labels = scene(0, (RED, BLUE))
    shown = [
        "--example",
        save(pixels, tmp_path / "a.png"),
        "--mask",
        save(labels, tmp_path / "m.png"),
    ]
    command = ["segment", photos, "--model", finder_file, "--out", tmp_path / "out", *shown]
    code, _, errors = cli(*command)
    assert (code, errors.count("\n")) == (2, 1)
    assert "several classes (1, 2)" in errors

    assert cli(*command, "--value", 1, "--save-prompt", tmp_path / "red.pgma")[0] == 0
    mask = Image.open(tmp_path / "out" / "p0.png")
    assert mask.mode == "P"
    assert iou(np.asarray(mask) == 1, scene(1, (RED, BLUE, RED))[1] % 2 == 1) > 0.8
    assert (tmp_path / "out" / "overlays" / "p0.jpg").exists()
    assert (
        cli("segment", photos, "--prompt", tmp_path / "red.pgma", "--out", tmp_path / "again")[0]
        == 0
    )
    assert (tmp_path / "again" / "p0.png").read_bytes() == (
        tmp_path / "out" / "p0.png"
    ).read_bytes()


def test_segment_from_a_labelled_folder(cli, finder_file, hues, tmp_path):
    options = ["--examples", hues, "--classes", "hue 3, hue 0", "--model", finder_file]
    code, _, errors = cli("segment", hues / "images" / "0.png", *options, "--out", tmp_path)
    assert code == 0
    assert "1 is hue 0" in errors
    truth = np.asarray(Image.open(hues / "masks" / "0.png"))
    assert (np.asarray(Image.open(tmp_path / "0.png"))[truth == 1] == 2).mean() > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Say what to find"),
        (["--name", "dog", "--model", "pgma-rn101"], "pgma train"),
        (["--name", "dog", "--format", "cooc"], "did you mean coco"),
        (["--example", "none.jpg"], "none.jpg does not exist"),
        (["--mask", "m.png"], "give one for each"),
    ],
)
def test_segment_errors(cli, photos, tmp_path, options, message):
    code, _, errors = cli("segment", photos, "--out", tmp_path / "out", *options)
    assert (code, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not (tmp_path / "out").exists()


def test_list(cli):
    assert "protoformer-rn50" in cli("list")[1]
    assert "support_text" in cli("list", "fss")[1]
    assert "did you mean priors" in cli("list", "prior")[2]


def test_what_is_written_reads_back(finder, photos, tmp_path):
    out = tmp_path / "out"
    pgma.label_folder(prompt(finder), photos, out, formats=FORMATS)
    truth = np.asarray(Image.open(out / "p0.png"))
    for place in (out, out / "coco.json", out / "yolo", out / "labelme"):
        data = read_labelled(place)
        assert set(data.classes) == {"red", "blue"}
        (sample,) = (each for each in data.samples if each.image.name == "p0.png")
        assert iou(sample.mask("red") == 1, truth == 1) > 0.99

    coco = COCO(out / "coco.json")
    annotations = coco.imgToAnns[1]
    assert [each["category_id"] for each in annotations] == [1, 1, 2]
    assert all(0.5 < each["score"] <= 1 for each in annotations)
    assert np.array_equal(sum(coco.annToMask(a) * a["category_id"] for a in annotations), truth)

    yolo = [str(out / "yolo" / name) for name in ("images", "labels", "data.yaml")]
    for theirs in (
        sv.DetectionDataset.from_coco(str(photos), str(out / "coco.json"), force_masks=True),
        sv.DetectionDataset.from_yolo(*yolo, force_masks=True),
        sv.DetectionDataset.from_labelme(str(photos), str(out / "labelme"), force_masks=True),
    ):
        found = next(each for path, _, each in theirs if path.endswith("p0.png"))
        assert len(found) == 3
        assert (
            iou(found.mask[found.class_id == theirs.classes.index("red")].any(0), truth == 1) > 0.93
        )


def test_outlines_keep_holes_and_codes_keep_corners():
    from PIL import ImageDraw
    from pycocotools import mask as coco_masks

    mask = np.ones((30, 40), bool)
    mask[5:12, 5:15] = mask[18:25, 20:35] = False
    instance = Instance(0, 0, 0, mask)
    ImageDraw.Draw(canvas := Image.new("1", (40, 30))).polygon(
        instance.outline().ravel().tolist(), 1, 1
    )
    assert iou(np.asarray(canvas), mask) > 0.98
    assert np.array_equal(coco_masks.decode(instance.rle((40, 30))), mask)


def test_a_broken_file_is_reported_and_skipped(cli, finder, photos, tmp_path):
    (photos / "empty.jpg").touch()
    (photos / "cut.png").write_bytes((photos / "p0.png").read_bytes()[:2000])
    prompt(finder).save(tmp_path / "p.pgma")
    code, _, errors = cli(
        "segment", photos, "--prompt", tmp_path / "p.pgma", "--out", tmp_path / "out"
    )
    assert code == 1
    assert all(part in errors for part in ("empty.jpg", "cut.png", "3 labelled, 2 failed"))


@pytest.mark.parametrize("survives", range(0, 14, 2))
def test_a_killed_run_resumes(finder, photos, tmp_path, monkeypatch, survives):
    out, segmenter = tmp_path / "out", prompt(finder)
    pgma.label_folder(prompt(finder, ("blue", "red")), photos, out)
    moves, move = iter(range(survives)), type(out).replace

    def dying(path, target):
        if next(moves, None) is None:
            raise KeyboardInterrupt
        return move(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(out), "replace", dying)
        pgma.label_folder(segmenter, photos, out)
    assert not pgma.label_folder(segmenter, photos, out).failures
    pgma.label_folder(segmenter, photos, tmp_path / "clean")
    assert all(
        (out / p).read_bytes() == x
        for p, x in contents(tmp_path / "clean").items()
        if ".pgma" not in p.parts
    )


def test_only_the_same_photo_prompt_and_model_count_as_done(finder, photos, tmp_path):
    def run(segmenter):
        summary = pgma.label_folder(segmenter, photos, tmp_path / "out")
        return summary.labelled, summary.kept

    assert [run(prompt(finder)), run(prompt(finder))] == [(3, 0), (0, 3)]
    save(scene(8)[0], photos / "p1.png")
    assert run(prompt(finder)) == (1, 2)
    assert run(prompt(finder.extend("prototype"))) == (3, 0)
    with pytest.raises(pgma.PgmaError, match="other targets"):
        pgma.label_folder(prompt(finder, ("a", "b")), photos / "p0.png", tmp_path / "out")


def test_names_never_collide(finder, tmp_path):
    names = ["one/a.jpg", "one/a.png", "one/sub/a.png", "two/A.png", "three/a.png"]
    for seed, name in enumerate(names):
        save(scene(seed)[0], tmp_path / name)
    pgma.label_folder(prompt(finder), [tmp_path / "one", tmp_path / "two"], tmp_path / "out")
    pgma.label_folder(prompt(finder), tmp_path / "three", tmp_path / "out")
    records = Records(tmp_path / "out")
    pairs = [(records.source(each), records.out / f"{each.name}.png") for each in records]
    assert len({str(mask).lower() for _, mask in pairs}) == 5
    for image, mask in pairs:
        seed = names.index(image.relative_to(tmp_path).as_posix())
        assert iou(np.asarray(Image.open(mask)) == 1, scene(seed)[1] == 1) > 0.8


def test_inputs_and_users_labels_are_never_overwritten(finder, photos):
    save(scene(5)[0], photos / "p0.jpg")
    before = contents(photos)
    assert pgma.label_folder(prompt(finder), photos, photos).labelled == 4
    assert pgma.label_folder(prompt(finder), photos, photos).kept == 4
    assert contents(photos).items() >= before.items()

    out = photos.parent / "out"
    theirs = save(scene(0)[1], out / "p1.png").read_bytes()
    assert (
        "p1.png is yours" in pgma.label_folder(prompt(finder), photos / "p1.png", out).failures[0]
    )
    pgma.label_folder(prompt(finder), photos / "p2.png", out)
    corrected = save(scene(3)[1], out / "p2.png").read_bytes()
    assert pgma.label_folder(prompt(finder), photos / "p2.png", out).kept == 1
    assert not pgma.label_folder(prompt(finder, ("x", "y")), photos / "p2.png", out).failures
    assert [(out / name).read_bytes() for name in ("p1.png", "p2.png")] == [theirs, corrected]


def test_results_are_not_taken_for_photos_or_labels(finder, photos):
    pgma.label_folder(prompt(finder), photos, photos / "first", formats=FORMATS)
    assert pgma.label_folder(prompt(finder), photos, photos / "second").labelled == 3
    with pytest.raises(pgma.PgmaError, match="holds no labels"):
        read_labelled(photos)


def test_names_stay_text(finder, tmp_path):
    names = ("<script>alert(1)</script>", "=../../x: y")
    save(scene(1, (RED, BLUE))[0], tmp_path / "in" / '"><b>#1 100%.png')
    out = tmp_path / "deep" / "out"
    pgma.label_folder(prompt(finder, names), tmp_path / "in", out, formats=FORMATS)
    page = (out / "index.html").read_text()
    assert "<script>" not in page
    assert "<b>" not in page
    assert [row[1] for row in csv.reader((out / "scores.csv").open())][1:] == [
        names[0],
        f"'{names[1]}",
    ]
    assert read_labelled(out / "yolo").classes == read_labelled(out).classes == names
    assert {each.name for each in tmp_path.iterdir()} == {"in", "deep"}
    assert [each.name for each in out.parent.iterdir()] == ["out"]
