"""A benchmark's stock download gives the published test set, drawn in the published way."""

import json
from collections import Counter

import numpy as np
import pytest
from tiny import save

from pgma import PgmaError
from pgma.data import coco20i, fss1000, pascal5i
from pgma.data.benchmarks import _shipped
from pgma.data.episodes import scoring_episodes

PHOTO = np.zeros((8, 8, 3), np.uint8)


def described(data, shots=1, count=None):
    return [
        (each.name, each.query.image.stem, [support.image.stem for support in each.supports])
        for each in scoring_episodes(data, shots, 0, count)
    ]


def test_pascal_leaves_out_what_hsnet_does(tmp_path):
    # 2008_005399 has a bottle that the lists leave out, and 2007_001763 is not in the void subset.
    ids = ["2007_000033", "2007_000042", "2007_001763", "2008_005399"]
    for name in ids:
        save(PHOTO, tmp_path / "JPEGImages" / f"{name}.jpg")
        mask = np.repeat(np.array([[0, 5, 19, 255]], np.uint8), 8, axis=0).repeat(2, axis=1)
        save(mask, tmp_path / "SegmentationClass" / f"{name}.png")
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (lists / "val.txt").write_text("\n".join(ids))

    assert [each.classes for each in pascal5i(tmp_path).samples[2:]] == [
        {"bottle", "train"},
        {"train"},
    ]
    assert [each.image.stem for each in pascal5i(tmp_path, "val_void").samples] == ids[:2]
    with pytest.raises(PgmaError, match="leave out --masks to use SegmentationClass"):
        pascal5i(tmp_path, "val_void", masks="SegmentationClassVoid")


def test_a_stock_voc_gives_the_listed_episodes(shared, tmp_path):
    voc = shared / "VOC2012"
    (tmp_path / "JPEGImages").symlink_to(voc / "JPEGImages")
    (masks := tmp_path / "SegmentationClass").mkdir()
    for file in (voc / "SegmentationClass").iterdir():
        official = voc / "SegmentationClassVoid" / file.name
        (masks / file.name).symlink_to(official if official.exists() else file)
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (lists / "val.txt").symlink_to(voc / "ImageSets/Segmentation/val.txt")

    whole = described(pascal5i(tmp_path))
    assert len(whole) == 1868
    assert whole == described(pascal5i(voc))
    subset = pascal5i(tmp_path, "val_void")
    assert (len(subset.samples), len(described(subset))) == (236, 337)
    assert described(subset) == described(pascal5i(voc, "val_void", masks="SegmentationClassVoid"))
    assert pascal5i(voc, "val_void").facts["masks"] == "SegmentationClassVoid"


def test_coco_draws_a_class_and_then_its_images(tmp_path):
    # Fold 0 has classes 1 and 5: one in 38 images, and one in 2.
    square = {"segmentation": [[1, 1, 6, 1, 6, 6, 1, 6]], "iscrowd": 0}
    content = {
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, 6)],
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 8, "height": 8} for n in range(40)],
        "annotations": [
            square | {"id": n, "image_id": n, "category_id": 5 if n < 2 else 1} for n in range(40)
        ],
    }
    for n in range(40):
        save(PHOTO, tmp_path / "val2014" / f"{n}.jpg")
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/instances_val2014.json").write_text(json.dumps(content))
    data = coco20i(tmp_path, fold=0)

    assert Counter(name for name, *_ in described(data)) == {"class 1": 38, "class 5": 2}
    drawn = described(data, count=1000)
    assert len(drawn) == 1000
    assert 450 < sum(name == "class 5" for name, *_ in drawn) < 550
    assert len({query for _, query, _ in drawn}) == 40
    assert all(query not in supports for _, query, supports in drawn)
    assert [each[:2] for each in described(data, 5, 1000)] == [each[:2] for each in drawn]


def test_fss1000_scores_the_published_classes_or_says_that_it_does_not(tmp_path):
    def add(names):
        for name in names:
            save(PHOTO, tmp_path / "fewshot_data" / name / "1.jpg")
            save(PHOTO + 255, tmp_path / "fewshot_data" / name / "1.png")

    add(["apple", "bus"])
    whole = fss1000(tmp_path)
    assert whole.classes == ("apple", "bus")
    assert "all its classes are scored" in whole.notes[0]
    assert "not the published" in whole.facts["split"]

    published = _shipped()["fss1000"]["test_classes"]
    add(published - {"bus", "coin"})
    data = fss1000(tmp_path)
    assert (len(published), set(data.classes)) == (240, published - {"coin"})
    assert data.notes[0].endswith("lacks these test classes: coin.")
    assert fss1000(tmp_path, "train").classes == ("apple",)

    (tmp_path / "fss_test_set.txt").write_text("apple\r\n\r\n")
    assert (fss1000(tmp_path).classes, fss1000(tmp_path).notes) == (("apple",), ())
