"""Label files, as tools and people save them."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from tiny import BLUE, RED, iou, save, scene

from pgma import PgmaError, evaluate, targets_of
from pgma.data import coco20i, coco_to_pascal, fss1000, pascal5i, read_labelled

PIXELS, LABELS = scene(0, (RED, BLUE))
CORNERS = [(20, 10), (80, 10), (80, 60), (20, 60)]
SQUARE = np.zeros((90, 120), bool)
SQUARE[10:60, 20:80] = True
PHOTO = "Bild ü 1.JPG"
XS, YS = (list(each) for each in zip(*CORNERS, strict=True))


def coco(segmentation, file_name=PHOTO):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": 120, "height": 90}],
        "categories": [{"id": 0, "name": "Tür"}, {"id": 3, "name": "Tür"}, {"id": 4, "name": "x"}],
        "annotations": [
            {
                "image_id": 7,
                "category_id": 3,
                "bbox": [20, 10, 60, 50],
                "segmentation": segmentation,
            }
        ],
    }


def labelme(kind, points, **more):
    shape = {"label": "Tür", "points": points, "shape_type": kind, **more}
    return {"shapes": [shape], "imagePath": f"..\\images\\{PHOTO}"}


def via(shape, attributes=None):
    region = {"shape_attributes": shape, "region_attributes": attributes or {"what": "Tür"}}
    gone = {"filename": "gone.jpg", "regions": [region]}
    return {"_via_img_metadata": {"a": {"filename": PHOTO, "regions": [region]}, "b": gone}}


def bitmap():
    Image.new("L", (60, 50), 1).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


RLE = coco_masks.encode(np.asfortranarray(SQUARE.astype(np.uint8)))
YOLO = "labels/Bild ü 1.txt"
XML = (
    f"<annotation><filename>{PHOTO}</filename><object><name>Tür</name><bndbox><xmin>21</xmin>"
    "<ymin>11</ymin><xmax>80</xmax><ymax>60</ymax></bndbox></object></annotation>"
)
EXPORTS = {
    "coco polygon": {"annotations/a.json": coco([np.ravel(CORNERS).tolist()])},
    "coco rle": {"a.json": coco({"size": [90, 120], "counts": RLE["counts"].decode()})},
    "coco box": {"a.json": coco([], f"C:\\Users\\me\\images\\{PHOTO.lower()}")},
    "labelme polygon": {"labels/a.json": labelme("polygon", CORNERS)},
    "labelme box": {"labels/a.json": labelme("rectangle", [(80, 60), (20, 10)])},
    "labelme mask": {"labels/a.json": labelme("mask", [(20, 10), (79, 59)], mask=bitmap())},
    "via polygon": {"a.json": via({"name": "polygon", "all_points_x": XS, "all_points_y": YS})},
    "via box": {
        "a.json": via(
            {"name": "rect", "x": "20", "y": 10, "width": 60, "height": 50},
            {"type": {"Tür": True}, "quality": "good"},
        )
    },
    "yolo polygon": {
        YOLO: "1 " + " ".join(f"{x / 120} {y / 90}" for x, y in CORNERS) + "\n\n",
        "data.yaml": "names:\n  0: no\n  1: Tür\n",
    },
    "yolo box": {YOLO: f"0\t{50 / 120} {35 / 90} 0.5 {50 / 90}\n", "classes.txt": "Tür\n"},
    "voc box": {"Annotations/a.xml": XML},
}


def write(root, files, windows=False):
    save(PIXELS, root / "images" / PHOTO)
    for name, content in files.items():
        text = (
            content
            if isinstance(content, str)
            else json.dumps(content, indent=1, ensure_ascii=False)
        )
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(
            text, "utf-8-sig" if windows else "utf-8", newline="\r\n" * windows
        )
    return root


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", EXPORTS)
def test_shapes(name, windows, tmp_path):
    data = read_labelled(write(tmp_path, EXPORTS[name], windows))
    assert data.classes == ("Tür",)
    assert iou(data.samples[0].mask("Tür") == 1, SQUARE) > 0.95
    (example,) = targets_of(data)[0].examples
    assert example.boxes == ([[20, 10, 80, 60]] if "box" in name else None)


def test_a_class_drawn_inside_another_is_cut_out_of_it(tmp_path):
    content = labelme("polygon", CORNERS)
    content["shapes"].append({"label": "wall", "points": [(0, 0), (119, 0), (119, 89), (0, 89)]})
    door, wall = targets_of(read_labelled(write(tmp_path, {"labels/a.json": content})))
    assert iou(door.examples[0].mask, SQUARE) > 0.95
    assert np.array_equal(wall.examples[0].mask, ~door.examples[0].mask)


def test_boxes_are_not_scored_as_masks(finder, tmp_path):
    with pytest.raises(PgmaError, match="only boxes"):
        evaluate(finder, write(tmp_path, EXPORTS["yolo box"]))


def test_labelme_ignore_is_void_and_circles_are_discs(tmp_path):
    content = labelme("circle", [(60, 45), (60, 65)])
    content["shapes"].append({"label": "__ignore__", "points": [(0, 0), (9, 0), (9, 9), (0, 9)]})
    mask = read_labelled(write(tmp_path, {"labels/a.json": content})).samples[0].mask("Tür")
    assert (mask == 1).sum() == pytest.approx(np.pi * 20.5**2, rel=0.03)
    assert (mask == 255).sum() == 100


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no labels"),
        ({"a.json": '{"images": ['}, "not valid JSON"),
        ({"a.json": coco([], "other.jpg")}, "no labelled image.*other.jpg"),
        ({"a.json": coco([]) | {"annotations": [{"image_id": 7}]}}, "lacks 'category_id'"),
        (
            {"a.json": coco([np.ravel(CORNERS).tolist()]), "b.json": coco([[0, 0, 50, 0, 50, 50]])},
            "twice",
        ),
        ({"labels/a.json": labelme("point", [(float("nan"), 1)])}, "holds the number NaN"),
        ({"labels/a.json": labelme("point", [(1, 1)], label=None)}, "a class has no name"),
        ({YOLO: "1 .5 .5 .2 .2", "classes.txt": "a\n\nb"}, "an empty line among its names"),
        ({YOLO: "0 20 10 80 60"}, "Line 1 of .* fractions"),
        ({YOLO: "0 0,5 0,5 0,2 0,2"}, "Line 1 of"),
        ({YOLO: "5 .5 .5 .2 .2", "classes.txt": "a"}, "class 5, which has no name"),
        ({"a.json": via({"name": "point", "cx": 1, "cy": 1}, {"a": "x", "b": "y"})}, "'label'"),
    ],
)
def test_bad_labels(files, message, tmp_path):
    with pytest.raises(PgmaError, match=message):
        read_labelled(write(tmp_path, files))


def masks_folder(root, *masks, suffix="png"):
    for index, mask in enumerate(masks):
        save(PIXELS, root / "Images" / f"{index}_image.jpg")
        save(np.asarray(mask, np.uint8), root / "Masks" / f"{index}_mask.{suffix}")
    return root


def test_index_masks_follow_voc_unless_told(tmp_path):
    mask = LABELS.copy()
    mask[:3] = 255
    data = read_labelled(masks_folder(tmp_path, mask, mask * 0))
    assert data.classes == ("class_1", "class_2")
    assert "1 is class_1, 2 is class_2; 255 is void" in data.notes[0]
    assert (data.samples[0].mask("class_1")[:3] == 255).all()
    first, _ = targets_of(data)
    assert first.text is None
    assert [each.negative for each in first.examples] == [False, True]

    told = read_labelled(tmp_path, names={0: "floor", 1: "red"}, void=2)
    assert told.classes[:2] == ("floor", "red")
    assert np.array_equal(told.samples[0].mask("floor")[3:], np.array([1, 0, 255])[LABELS[3:]])


def test_one_class_saved_in_several_ways_is_one_class(tmp_path):
    data = read_labelled(masks_folder(tmp_path, SQUARE, SQUARE * 255))
    assert data.classes == ("object",)
    assert all(np.array_equal(each.mask("object"), SQUARE) for each in data.samples)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_label_map_settles_colours(suffix, tmp_path):
    colours = np.array([(0, 0, 0), (250, 50, 83), (50, 183, 250)])
    masks_folder(tmp_path, colours[LABELS], colours[LABELS % 2], suffix=suffix)
    assert len(read_labelled(tmp_path).classes) == 2
    lines = ["# label:color_rgb", "sky:50,183,250::", "background:0,0,0::", "tool:250,50,83::"]
    (tmp_path / "labelmap.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    data = read_labelled(tmp_path)
    assert data.classes == ("sky", "tool")
    assert iou(data.samples[0].mask("sky") == 1, LABELS == 2) > 0.93
    assert data.samples[1].classes == {"tool"}


@pytest.fixture
def voc(tmp_path):
    root = tmp_path / "VOCdevkit" / "VOC2012"
    names = [f"2008_{index:06}" for index in range(6)]
    for index, name in enumerate(names):
        save(PIXELS, root / "JPEGImages" / f"{name}.jpg")
        for folder in ["SegmentationClassAug", *["SegmentationClass"] * (index < 4)]:
            save(np.array([0, 1, 18], np.uint8)[LABELS], root / folder / f"{name}.png")
    (lists := root / "ImageSets" / "Segmentation").mkdir(parents=True)
    (lists / "train.txt").write_text("\n".join(names[:2]))
    (lists / "val.txt").write_text("\n".join(names[2:4]))
    return tmp_path


def test_pascal5i_takes_in_sbd_but_never_a_val_image(voc):
    train, val = pascal5i(voc, "train", fold=0), pascal5i(voc, "val", fold=0)
    assert [each.image.stem[-1] for each in train.samples] == list("0145")
    assert [each.image.stem[-1] for each in val.samples] == list("23")
    assert val.classes == ("aeroplane", "bicycle", "bird", "boat", "bottle")
    assert not set(train.classes) & set(val.classes)
    assert np.array_equal(train.samples[0].mask("sofa"), LABELS == 2)


def test_coco_folds_interleave_and_leave_pascal_classes_out(voc, tmp_path):
    names = ["person", "couch", "car", "tv", "airplane", "kite"]
    content = coco([]) | {"categories": [{"id": i + 1, "name": n} for i, n in enumerate(names)]}
    files = {f"annotations/instances_{split}2014.json": content for split in ("train", "val")}
    root = write(tmp_path / "coco", files)
    assert coco20i(root, "val", fold=0).classes == ("person", "airplane")
    assert coco_to_pascal(root, voc, "val", fold=1).classes == ("sofa",)
    assert "couch" not in coco_to_pascal(root, voc, "train", fold=1).classes
    assert coco20i(root, "train").without(["tv monitor", "aeroplane"]).classes == (
        *names[:3],
        "kite",
    )


def test_fss1000(shared):
    data = fss1000(shared / "fss1000")
    assert (len(data.classes), len(data.samples)) == (3, 25)
    assert all(0.005 < s.mask(n).mean() < 0.8 for n in data.classes for s in data.by_class[n])
    with pytest.raises(PgmaError, match="list of test classes"):
        fss1000(shared / "fss1000", "train")


@pytest.mark.parametrize(
    ("folder", "images", "name"),
    [
        ("exports/labelme", 3, "sofa"),
        ("exports/labelme-shapes", 1, "octagon"),
        ("exports/cvat-coco", 6, None),
        ("exports/cvat-masks", 6, "tool"),
        ("exports/roboflow-coco", 10, "facade"),
        ("exports/yolo-seg", 10, "giraffe"),
        ("exports/via", 12, "bottle"),
        ("domains/lungs", 59, "object"),
        ("domains/cracks", 59, "object"),
        ("domains/crops", 30, "class_00ff00"),
        ("domains/streets", 53, "class_11"),
    ],
)
def test_real_exports(shared, folder, images, name):
    data = read_labelled(shared / folder)
    assert len(data.samples) == images
    assert name is None or name in data.classes
    assert not any(target.examples[0].negative for target in targets_of(data, shots=1))
