"""Reading and editing an output folder as other tools do, with none of pgma's readers."""

import csv
import json
import os
import time

import numpy as np
import yaml
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks
from tiny import BLUE, RED, example, save, scene

from pgma import Target
from pgma.data.drawing import palette_image

SIZE = (48, 36)
PLACES = {
    "png": "{}.png",
    "labelme": "labelme/{}.json",
    "yolo": "yolo/labels/{}.txt",
    "coco": "coco.json",
}


def prompt(finder, names=("red", "blue"), shown=(1, 2)):
    """Targets that are shown the red ellipse (1) or the blue one (2)."""
    pairs = zip(names, shown, strict=False)
    return finder.prompt(Target(name, [example(0, (RED, BLUE), which)]) for name, which in pairs)


def photo(path, seed):
    return save(scene(seed, (RED, BLUE), SIZE)[0], path)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".pgma" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def classes_of(out):
    return [line.split(":")[0] for line in (out / "labelmap.txt").read_text().splitlines()[2:]]


def block(x, y, side=8):
    mask = np.zeros(SIZE[::-1], bool)
    mask[y : y + side, x : x + side] = True
    return mask


def _coco_id(content, name):
    (number,) = (x["id"] for x in content["images"] if _names(x["file_name"], name))
    return number


def _names(file_name, name):
    return os.path.splitext(os.path.basename(file_name))[0] == os.path.basename(name)


def correct(out, format, name, label, x, y, side=8):
    """Make one square all of an image's labels, in one format. Gives the file."""
    path, mask = out / PLACES[format].format(name), block(x, y, side)
    corners = [(x, y), (x + side - 1, y), (x + side - 1, y + side - 1), (x, y + side - 1)]
    if format == "png":
        palette_image(mask * np.uint8(classes_of(out).index(label) + 1)).save(path)
    elif format == "yolo":
        fractions = ((np.array(corners) + 0.25) / SIZE).ravel()
        path.write_text(" ".join(map(str, [classes_of(out).index(label), *fractions])))
    elif format == "labelme":
        shapes = [{"label": label, "points": corners, "shape_type": "polygon"}]
        path.write_text(json.dumps(json.loads(path.read_text()) | {"shapes": shapes}, indent=2))
    else:
        content = json.loads(path.read_text())
        number, code = _coco_id(content, name), coco_masks.encode(np.asfortranarray(mask, np.uint8))
        (category,) = (each["id"] for each in content["categories"] if each["name"] == label)
        content["annotations"] = [
            *(each for each in content["annotations"] if each["image_id"] != number),
            {
                "id": 1000 + number,
                "image_id": number,
                "category_id": category,
                "segmentation": code | {"counts": code["counts"].decode()},
            },
        ]
        path.write_text(json.dumps(content, indent=1))
    # A file system's own clock is too coarse to order edits that come this quickly.
    os.utime(path, ns=(time.time_ns(),) * 2)
    return path


def _filled(polygons):
    canvases = {}
    for label, points in polygons:
        canvas = canvases.setdefault(label, Image.new("1", SIZE))
        ImageDraw.Draw(canvas).polygon(np.ravel(points).tolist(), 1, 1)
    return {label: np.asarray(canvas) for label, canvas in canvases.items()}


def read(out, format, name):
    """An image's mask of each class that it holds, in one format."""
    path = out / PLACES[format].format(name)
    if format == "png":
        labels = np.asarray(Image.open(path))
        return {classes_of(out)[i - 1]: labels == i for i in np.unique(labels[labels > 0])}
    if format == "labelme":
        return _filled((x["label"], x["points"]) for x in json.loads(path.read_text())["shapes"])
    if format == "yolo":
        names = yaml.safe_load((out / "yolo/data.yaml").read_text())["names"]
        rows = [np.array(line.split(), float) for line in path.read_text().splitlines()]
        return _filled((names[int(row[0])], row[1:].reshape(-1, 2) * SIZE) for row in rows)
    content, masks = json.loads(path.read_text()), {}
    names = {each["id"]: each["name"] for each in content["categories"]}
    for each in content["annotations"]:
        if each["image_id"] == _coco_id(content, name):
            label = names[each["category_id"]]
            masks[label] = masks.get(label, False) | (coco_masks.decode(each["segmentation"]) > 0)
    return masks


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[x], other[x]) for x in one)


def formats_of(out):
    tops = {file.partition("/")[0] for file in contents(out)}
    return [x for x, place in PLACES.items() if x == "png" or place.partition("/")[0] in tops]


def assert_agrees(out):
    """Every format and summary says what the masks say. Gives the masks' names."""
    others = ("yolo/", "superseded/", "pages/", "voc/", "label-studio/")
    names = {x[:-4] for x in contents(out) if x.endswith(".png") and not x.startswith(others)}
    rows = list(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert {row["image"] for row in rows} == names
    page = (out / "index.html").read_text()
    assert page.count("<figure") == len(names)
    for name in names:
        masks = read(out, "png", name)
        assert f"overlays/{name}.jpg" in page
        assert (out / f"overlays/{name}.jpg").exists()
        areas = {x["target"]: float(x["area"]) for x in rows if x["image"] == name}
        assert {x: area for x, area in areas.items() if area} == {
            label: round(mask.mean(), 4) for label, mask in masks.items()
        }
        for format in formats_of(out):
            assert same(read(out, format, name), masks), (format, name)
    if (out / "coco.json").exists():
        assert len(json.loads((out / "coco.json").read_text())["images"]) == len(names)
    for format in {"labelme", "yolo"} & set(formats_of(out)):
        prefix = PLACES[format].partition("{")[0]
        assert sum(file.startswith(prefix) for file in contents(out)) == len(names)
    return names
