"""Objects: where their labels come from, splitting, measuring and scoring them."""

import json

import discs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tiny import BLUE, RED, example, save, scene

import pgma
from pgma.data import Picture, read_labelled
from pgma.data.object_maps import carried_over, in_order
from pgma.engine.object_evaluation import Matches, class_scores
from pgma.objects import WatershedSplitter, sam, watershed
from pgma.objects.measuring import measure


def objects_in(folder, name):
    (sample,) = read_labelled(folder).samples
    ids = sample.objects_on(sample.picture(), name)
    return None if ids is None else in_order(ids)


@pytest.mark.parametrize("layout", [["masks", "objects"], ["objects"], ["masks"]])
def test_ids_come_from_id_masks(layout, tmp_path):
    pixels, ids = discs.discs(0)
    save(pixels, tmp_path / "images/a.png")
    save(ids > 0, tmp_path / layout[0] / "a.png")
    save(ids, tmp_path / layout[-1] / "a.png")
    assert np.array_equal(objects_in(tmp_path, "object"), in_order(ids))


def test_a_plain_mask_tells_no_objects_apart(tmp_path):
    pixels, ids = discs.discs(0)
    save(pixels, tmp_path / "images/a.png")
    save(ids > 0, tmp_path / "masks/a.png")
    assert objects_in(tmp_path, "object") is None


def test_each_shape_is_an_object_unless_it_is_grouped(tmp_path):
    def square(x, group=None):
        points = [(x, 2), (x + 4, 2), (x + 4, 6), (x, 6)]
        return {"label": "cell", "points": points, "group_id": group}

    save(np.zeros((10, 40), np.uint8), tmp_path / "a.png")
    shapes = [square(0), square(5), square(20, 1), square(30, 1)]
    (tmp_path / "a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    assert objects_in(tmp_path, "cell")[4, [2, 7, 15, 22, 32]].tolist() == [1, 2, 0, 3, 3]


def test_touching_objects_are_split(finder):
    pixels, ids = discs.discs(1)
    result = discs.prompt(finder)(pixels)
    assert discs.f1(result.objects, ids) == 1
    assert result.counts == {"disc": 8}
    assert np.array_equal(result.objects > 0, result.labels > 0)
    assert [row["id"] for row in result.table()] == list(range(1, 9))
    assert all(0.5 < row["score"] <= 1 for row in result.table())
    assert discs.prompt(finder, objects="regions")(pixels).counts == {"disc": 2}


def test_each_object_has_one_target(finder):
    targets = [pgma.Target(x, example(0, (RED, BLUE), i)) for i, x in enumerate(["red", "blue"], 1)]
    segmenter = finder.prompt(targets, objects="watershed")
    assert [row["target"] for row in segmenter(scene(1, (RED, BLUE))[0]).table()] == ["red", "blue"]
    empty = segmenter(scene(1, ())[0])
    assert (empty.table(), empty.counts, empty.objects.max()) == ([], {"red": 0, "blue": 0}, 0)


def test_objects_must_be_asked_for(finder):
    with pytest.raises(pgma.PgmaError, match="objects=True"):
        discs.prompt(finder, objects=False)(discs.discs(1)[0]).table()
    with pytest.raises(pgma.PgmaError, match="watershed"):
        discs.prompt(finder, objects="watershad")


def test_objects_that_cross_tiles_stay_whole(monkeypatch):
    monkeypatch.setattr(watershed, "TILE", 128)
    pixels, ids = discs.discs(2, rows=4, columns=9, radius=16)
    splitter = WatershedSplitter(device=torch.device("cpu"), dtype=torch.float32)
    assert discs.f1(splitter.split(Picture(pixels), (ids > 0).astype("f")).ids, ids) == 1


def test_a_saved_prompt_keeps_what_its_splitter_learnt(finder, tmp_path):
    pixels, ids = discs.discs(0)
    target = pgma.Target("disc", pgma.Example(pixels, objects=ids))
    segmenter = finder.prompt(target, objects={"type": "watershed", "steps": 2}, fit=False)
    segmenter.save(tmp_path / "discs.pgma")
    loaded, query = pgma.Segmenter.load(tmp_path / "discs.pgma", finder), discs.discs(1)[0]
    assert loaded(query).table() == segmenter(query).table()
    assert loaded(query).table() != discs.prompt(finder)(query).table()
    assert segmenter.fingerprint() != segmenter.with_objects(False).fingerprint()


def test_a_warm_start_goes_on_from_the_earlier_splitter(finder, monkeypatch):
    steps, teach = [], watershed.teach
    monkeypatch.setattr(watershed, "teach", lambda *x: (steps.append(x[3]), teach(*x)))

    def prompt(count, learning, **options):
        shown = [pgma.Example(x, objects=ids) for x, ids in map(discs.discs, range(count))]
        objects = {"type": "watershed", "steps": learning}
        return finder.prompt(pgma.Target("disc", shown), objects=objects, fit=False, **options)

    def weights(segmenter):
        return torch.cat([x.flatten().float() for x in segmenter.splitters[0].learnt.values()])[1:]

    first = prompt(1, 8)
    before = weights(first)
    second, other = prompt(2, 8, warm_start=first), prompt(2, 2, warm_start=first)
    assert steps == [8, 2, 2]
    assert torch.equal(weights(first), before)
    assert (weights(second) - before).norm() < (weights(other) - before).norm()


BLOCK = np.pad(np.ones((4, 6), np.int32), ((1, 5), (2, 4)))
DEEP = (BLOCK * 39_000 + 1000).astype(np.uint16)


def row_of(picture, ids=BLOCK):
    return measure(ids, ["cell"], [1.0], picture)[0]


def test_shape_measurements(finder):
    row = row_of(None)
    assert [row[x] for x in ("area", "centre_x", "centre_y", "perimeter")] == [24, 4.5, 2.5, 16]
    assert [row[x] for x in ("x0", "y0", "x1", "y1", "touches_edge")] == [2, 1, 8, 5, False]
    result = discs.prompt(finder)(discs.discs(1)[0])
    plain, scaled = result.table()[0], result.table(pixel_size=0.5)[0]
    assert (scaled["area"], scaled["perimeter"]) == (plain["area"] / 4, plain["perimeter"] / 2)
    assert (scaled["pixels"], scaled["x0"]) == (plain["area"], plain["x0"])
    with pytest.raises(pgma.PgmaError, match="pixel size"):
        result.table(pixel_size=0)


def test_intensities_are_the_original_values(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([DEEP // 2, DEEP]), photometric="minisblack")
    pictures = [Picture(x) for x in (DEEP, Image.fromarray(DEEP), save(DEEP, tmp_path / "a.png"))]
    for picture in [*pictures, Picture(tmp_path / "stack.tif", page=1)]:
        assert row_of(picture)["mean_intensity"] == 40_000
    tifffile.imwrite(tmp_path / "turned.tif", DEEP, extratags=[(274, "H", 1, 6)])
    assert row_of(Picture(tmp_path / "turned.tif"), np.rot90(BLOCK, -1))["mean_intensity"] == 40_000
    holed = np.where(np.arange(12) == 3, np.nan, BLOCK * -2.5)
    assert row_of(Picture(holed))["mean_intensity"] == -2.5


def test_every_band_is_measured(tmp_path):
    channels = np.stack([DEEP // divisor for divisor in (1, 2, 4, 8, 10)])
    tifffile.imwrite(tmp_path / "a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    row = row_of(Picture(tmp_path / "a.tif", bands=[2]))
    assert (row["mean_intensity"], row["mean_band_5"]) == (20_000, 4000)


def test_objects_follow_a_painted_mask():
    ids = np.array([[1, 1, 1, 2, 2, 0, 0, 0, 3, 0, 3]], np.int32)
    labels = np.array([[1, 0, 1, 1, 1, 1, 0, 2, 1, 0, 1]], np.uint8)
    assert carried_over(ids, labels).tolist() == [[1, 0, 2, 3, 3, 3, 0, 4, 5, 0, 5]]


@pytest.mark.parametrize("least", [0, 368])
def test_mask_ap_is_cocos(least):
    def annotated(ids, scores, crowd=None):
        coco, entries = COCO(), []
        for number in np.unique(ids[ids > 0]).tolist():
            code = coco_masks.encode(np.asfortranarray(ids == number, np.uint8))
            entries.append({"id": number, "segmentation": code, "area": (ids == number).sum()})
            entries[-1] |= {"image_id": 1, "category_id": 1, "score": scores[number - 1]}
            entries[-1] |= {"iscrowd": number == crowd}
        image = {"id": 1, "height": ids.shape[0], "width": ids.shape[1]}
        coco.dataset = {"images": [image], "categories": [{"id": 1}], "annotations": entries}
        coco.createIndex()
        return coco

    truth, found = discs.discs(0, 4, 5)[1], np.roll(discs.discs(1, 4, 5)[1], 2, axis=1)
    found[found == 3], scores = 2, np.random.default_rng(0).random(20)
    reference = COCOeval(annotated(truth, scores, crowd=7), annotated(found, scores), "segm")
    reference.params.areaRng = [[least + 0.5, 1e9]]
    reference.evaluate()
    reference.accumulate()
    own = Matches.of(found, scores, truth * (truth != 7), (truth > 0).view(np.uint8), least)
    assert (
        0 < class_scores([own])["ap"] == pytest.approx(reference.eval["precision"][..., -1].mean())
    )


def test_eval_objects(cli, finder_file, tmp_path):
    for seed in range(3):
        pixels, ids = discs.discs(seed)
        save(pixels, tmp_path / f"set/images/{seed}.png")
        # Each row is one region, and only the first is labelled as one object.
        save(np.where(ids > 4, ids, ids > 0).astype(np.uint8), tmp_path / f"set/objects/{seed}.png")
    command = ["eval", tmp_path / "set", "--model", finder_file, "--splitter", "regions"]
    assert cli(*command, "--shots", 1, "--json", tmp_path / "report.json")[0] == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["f1"], report["count_error"]) == pytest.approx((2 / 7, 3 / 5))
    assert "no object to score" in cli(*command)[2]


def splitter_for(finder, *examples):
    target = pgma.Target("disc", examples)
    options = {"objects": {"type": "auto", "steps": 0}, "fit": False, "zoom": 1}
    return finder.prompt(target, **options).splitters[0]


def test_the_examples_choose_the_splitter(finder):
    (pixels, packed), (few, apart) = discs.discs(0), discs.discs(0, rows=2, columns=1)
    assert splitter_for(finder, pgma.Example(pixels, objects=packed)).learnt.keys() == {
        "packed",
        "diameter",
    }
    assert splitter_for(finder, pgma.Example(few, objects=apart)).learnt.keys() == {"apart"}
    assert not splitter_for(finder, pgma.Example(pixels, packed > 0)).learnt
    pair, touching = discs.discs(0, rows=1, columns=2)
    assert "diameter" in splitter_for(finder, pgma.Example(pair, objects=touching)).learnt


@pytest.mark.parametrize("merges", [False, True])
def test_odd_shapes_that_touch_are_learnt_only_if_sam_miscounts_them(finder, merges, monkeypatch):
    ids = np.zeros((60, 80), np.int32)
    ids[5:55, 10:40], ids[5:55, 40:70], ids[15:, 18:32], ids[15:, 48:62] = 1, 2, 0, 0
    found = sam.Objects(ids.clip(max=1) if merges else ids, np.ones(3))
    monkeypatch.setattr(sam.SamSplitter, "split", lambda *_: found)
    pixels = np.where(ids[..., None] > 0, RED, 128).astype(np.uint8)
    assert bool(splitter_for(finder, pgma.Example(pixels, objects=ids)).learnt) == merges


def test_packed_objects_need_no_sam_and_may_be_smaller_than_the_examples(finder, monkeypatch):
    monkeypatch.setattr(sam, "load_sam", None)
    large, own = discs.discs(0, radius=60)
    pixels, ids = discs.discs(1)
    for shown in (pgma.Example(large, objects=own), pgma.Example(large, own > 0)):
        found = splitter_for(finder, shown).split(Picture(pixels), (ids > 0).astype("f"))
        assert discs.f1(found.ids, ids) == 1


def test_sam_keeps_whole_objects_and_drops_their_parts(monkeypatch):
    ids = np.zeros((sam.CELLS, sam.CELLS), np.int32)
    ids[20:100, 10:50], ids[30:110, 50:90], ids[115:125, 100:120] = 1, 2, 3
    heads = np.arange(sam.CELLS)[:, None] < 45
    outlines = [(ids == 1) & heads, ids == 1, ids == 2, ids == 2, (ids == 2) & heads, ids == 0]
    found = sam.Candidates(np.float32(outlines) * 8 - 4, np.full(len(outlines), 0.9, "f"))
    loaded = []
    monkeypatch.setattr(sam, "load_sam", lambda *given: loaded.append(given))
    monkeypatch.setattr(sam, "candidates", lambda *_: found)
    ids = ids.repeat(2, axis=0).repeat(3, axis=1)
    splitter = sam.SamSplitter(device=torch.device("cpu"), dtype=torch.float32)
    split = splitter.split(None, (ids > 0).astype("f"))
    assert discs.f1(split.ids, ids) == 1
    assert loaded == [(sam.SIDE, splitter.device, torch.float32)]
    assert split.scores[split.ids[240, 330]] < split.scores[split.ids[100, 90]]
