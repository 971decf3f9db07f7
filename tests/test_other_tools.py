"""The layouts that are written for other tools."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
import yaml
from folders import SIZE, block, photo, prompt, read, same
from PIL import Image
from tiny import BLUE, RED, iou, scene

import pgma
from pgma.data import read_labelled
from pgma.data.drawing import palette_image
from pgma.labelling import FORMATS

NAMES = ["a", "images/b", "images_/b", "x/images/c d#", "turned"]


@pytest.fixture
def run(finder, tmp_path):
    def label():
        return pgma.label_folder(
            prompt(finder), tmp_path / "photos", tmp_path / "out", formats=FORMATS
        )

    return label


@pytest.fixture
def out(run, tmp_path):
    for seed, name in enumerate(NAMES, start=1):
        path = photo(tmp_path / "photos" / f"{name}.png", seed)
    (exif := Image.Exif())[274] = 6
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    assert run().failures == []
    return tmp_path / "out"


def test_yolo_has_two_sides_and_a_label_where_ultralytics_looks(out):
    config = yaml.safe_load((out / "yolo/data.yaml").read_text())
    train, val = (
        set((out / "yolo" / config[x]).read_text().splitlines()) for x in ("train", "val")
    )
    assert train
    assert val
    assert len(train | val) == len(train) + len(val) == len(NAMES)
    for image in train | val:
        assert (out / "yolo" / image).is_file()
        label = Path("/labels/".join(image.rsplit("/images/", 1))).with_suffix(".txt")
        assert len((out / "yolo" / label).read_text().splitlines()) == 2


@pytest.mark.parametrize("layout", ["yolo", "coco", "voc"])
def test_a_layout_stands_alone(out, tmp_path, layout):
    masks = [read(out, "png", name) for name in NAMES]
    alone = shutil.copytree(out / layout, tmp_path / "elsewhere" / layout)
    shutil.rmtree(tmp_path / "photos")
    samples = read_labelled(alone).samples
    assert len(samples) == len(NAMES)
    for each in samples:
        assert any(same({x: each.mask(x) == 1 for x in each.classes}, own) for own in masks)
        # Datumaro takes no notice of EXIF.
        assert layout == "yolo" or Image.open(each.image).size == SIZE


def test_corrections_come_back_from_the_new_layouts(run, out):
    palette_image(block(2, 3) * np.uint8(2)).save(out / "voc/SegmentationClass/a.png")
    # As CVAT exports it, having imported the data set.
    content = json.loads((out / "coco/annotations/instances_default.json").read_text())
    (number,) = (x["id"] for x in content["images"] if x["file_name"] == "images/b.png")
    content["annotations"] = [x for x in content["annotations"] if x["image_id"] != number]
    (out / "coco.json").write_text(json.dumps(content))
    assert run().corrected == 2
    assert same(read(out, "labelme", "a"), {"blue": block(2, 3)})
    assert read(out, "png", "images/b") == {}


def test_label_studio_predictions(out):
    tasks = json.loads((out / "label-studio/tasks.json").read_text())
    interface = ElementTree.parse(out / "label-studio/interface.xml")
    assert [each.get("value") for each in interface.iter("Label")] == ["red", "blue"]
    assert all((out / unquote(x["data"]["image"].partition("?d=")[2])).is_file() for x in tasks)
    accepted = [{"data": x["data"], "annotations": x["predictions"]} for x in tasks]
    (out / "label-studio/export.json").write_text(json.dumps(accepted))
    samples = read_labelled(out / "label-studio/export.json").samples
    (sample,) = (each for each in samples if each.image.name == "a.png")
    assert all(iou(sample.mask(x) == 1, own) > 0.85 for x, own in read(out, "png", "a").items())


def test_a_geotiff_s_mask_keeps_its_place(run, out, tmp_path):
    place = {
        33550: ("d", (0.5, 0.5, 0.0)),
        33922: ("d", (0.0, 0.0, 0.0, 5e5, 4e6, 0.0)),
        34735: ("H", (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
        34737: ("s", "WGS 84 / UTM zone 33N|"),
    }
    tags = [(code, kind, len(value), value) for code, (kind, value) in place.items()]
    tifffile.imwrite(tmp_path / "photos/map.tif", scene(7, (RED, BLUE), SIZE)[0], extratags=tags)
    tifffile.imwrite(tmp_path / "photos/plain.tif", scene(8, (RED, BLUE), SIZE)[0])
    run()
    assert [each.name for each in (out / "geotiff").iterdir()] == ["map.tif"]
    with tifffile.TiffFile(out / "geotiff/map.tif") as file:
        assert all(file.pages.first.tags[code].value == x for code, (_, x) in place.items())
        assert np.array_equal(file.asarray(), Image.open(out / "map.png"))
    tifffile.imwrite(out / "geotiff/map.tif", block(2, 3).astype(np.uint8))
    assert run().corrected == 1
    assert same(read(out, "png", "map"), {"red": block(2, 3)})
