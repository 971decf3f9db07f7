"""Objects in an output folder."""

import csv
import json

import discs
import numpy as np
import pytest
import roifile
from folders import contents
from PIL import Image
from pycocotools import mask as coco_masks
from skimage.measure import points_in_poly
from tiny import save

import pgma
from pgma.data import read_labelled
from pgma.labelling.instances import Instance
from pgma.labelling.object_files import encode_geojson, encode_rois

FORMATS = ["png", "overlay", "coco", "yolo", "labelme", "imagej", "qupath"]


@pytest.fixture
def photos(tmp_path):
    save(discs.discs(1)[0], tmp_path / "photos/a.png")
    return tmp_path / "photos"


@pytest.fixture
def out(finder, photos, tmp_path):
    summary = pgma.label_folder(discs.prompt(finder), photos, tmp_path / "out", formats=FORMATS)
    assert not summary.failures
    return tmp_path / "out"


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def ids_in(out):
    return np.array(Image.open(out / "objects/a.png"))


def assert_counts(out, count):
    """Every file has this many objects, and they cover the mask."""
    ids = ids_in(out)
    numbers, areas = np.unique(ids[ids > 0], return_counts=True)
    assert ids.dtype == np.uint16
    assert np.array_equal(ids > 0, np.asarray(Image.open(out / "a.png")) > 0)
    table = [(int(x["id"]), int(x.get("pixels", x["area"]))) for x in rows(out / "objects.csv")]
    assert table == list(zip(numbers, areas, strict=True))
    assert {
        len(numbers),
        int(rows(out / "scores.csv")[0]["count"]),
        len(json.loads((out / "coco.json").read_text())["annotations"]),
        len(json.loads((out / "labelme/a.json").read_text())["shapes"]),
        len((out / "yolo/labels/a.txt").read_text().splitlines()),
        len(json.loads((out / "qupath/a.geojson").read_text())["features"]),
        len(roifile.roiread(out / "imagej/a.zip")),
    } == {count}


def test_every_format_has_one_shape_an_object(finder, photos, out):
    assert_counts(out, 8)
    annotations = json.loads((out / "coco.json").read_text())["annotations"]
    for number, each in enumerate(annotations, start=1):
        assert np.array_equal(coco_masks.decode(each["segmentation"]), ids_in(out) == number)
    before = contents(out)
    assert pgma.label_folder(discs.prompt(finder), photos, out).kept == 1
    assert contents(out) == before


def test_outlines_follow_the_edges_of_pixels(tmp_path):
    mask = np.random.default_rng(0).random((12, 14)) > 0.4
    scored = [(Instance(0, 3, 5, mask, 7), 0.5)]
    (tmp_path / "a.zip").write_bytes(encode_rois(scored, ["cell"], 0))
    (roi,) = roifile.roiread(tmp_path / "a.zip")
    (feature,) = json.loads(encode_geojson(scored, ["cell"], 0))["features"]
    in_qupath = [ring for rings in feature["geometry"]["coordinates"] for ring in rings]
    centres = np.argwhere(np.ones_like(mask))[:, ::-1] + (3.5, 5.5)
    assert roi.name == "cell 7"
    for rings in (roi.coordinates(multi=True), in_qupath):
        assert np.array_equal(sum(points_in_poly(centres, x) for x in rings) % 2, mask.ravel())
    for ring in in_qupath:
        assert len(set(map(tuple, ring))) == len(ring) - 1


def merge_in_ids(out):
    save(
        np.where((ids := ids_in(out)) == 2, 900, np.where(ids == 3, 900, ids)),
        out / "objects/a.png",
    )


def delete_a_shape(out):
    content = json.loads((path := out / "labelme/a.json").read_text())
    path.write_text(json.dumps(content | {"shapes": content["shapes"][1:]}))


def rub_out_of_the_mask(out):
    save((ids_in(out) > 1).astype(np.uint8), out / "a.png")


@pytest.mark.parametrize("edit", [merge_in_ids, delete_a_shape, rub_out_of_the_mask])
def test_a_correction_changes_the_count(edit, finder, photos, out):
    edit(out)
    assert pgma.label_folder(discs.prompt(finder), photos, out).corrected == 1
    assert_counts(out, 7)
    (sample,) = read_labelled(out).samples
    told = None if edit is rub_out_of_the_mask else ids_in(out)
    assert np.array_equal(sample.objects("disc"), told)


def test_objects_join_a_folder_that_has_corrections(finder, photos, tmp_path):
    out = tmp_path / "out"
    pgma.label_folder(discs.prompt(finder, objects=False), photos, out, formats=FORMATS)
    assert "count" not in rows(out / "scores.csv")[0]
    save((discs.discs(1)[1] > 4).astype(np.uint8), out / "a.png")
    assert pgma.label_folder(discs.prompt(finder), photos, out).corrected == 1
    assert_counts(out, 4)


def test_the_command_keeps_objects_and_their_unit(cli, finder_file, photos, tmp_path):
    pixels, ids = discs.discs(0)
    out, shown = tmp_path / "out", save(pixels, tmp_path / "shown.png")
    command = ["segment", photos, "--out", out, "--model", finder_file, "--name", "=disc"]
    command += ["--example", shown, "--mask", save(ids > 0, tmp_path / "mask.png")]
    assert "pixel size" in cli(*command, "--pixel-size", -1)[2]
    assert cli(*command, "--objects", "--pixel-size", 0.5)[0] == 0
    save(discs.discs(2)[0], photos / "a.png")
    assert cli(*command)[0] == 0
    table = rows(out / "objects.csv")
    assert [row["target"] for row in table] == ["'=disc"] * 8
    assert all(float(row["area"]) == int(row["pixels"]) / 4 for row in table)
