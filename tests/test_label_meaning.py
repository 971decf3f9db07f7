"""Labels mean what their tool means, they add up, and whatever is not used is named."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter
from tiny import save

from pgma import Example, PgmaError, Target, label_folder, targets_of
from pgma.cli.inputs import gather_targets
from pgma.data import LabelledSet, read_labelled
from pgma.data.labelled import class_identity

PHOTO = np.full((64, 64, 3), 90, np.uint8)
ROW = "0 .125 .125 .421875 .125 .421875 .421875 .125 .421875\n"


def square(x=8, side=20, value=1):
    mask = np.zeros((64, 64), np.uint8)
    mask[x : x + side, x : x + side] = value
    return mask


def polygon(label, x=8, side=20):
    end = x + side - 1
    return {"label": label, "points": [[x, x], [end, x], [end, end], [x, end]]}


def labelme(*shapes, image="x.png"):
    return {"imagePath": image, "shapes": shapes or [polygon("tile")]}


def coco(*images, name="tile", x=8):
    """A square on the last image."""
    outline = [x, x, x + 20, x, x + 20, x + 20, x, x + 20]
    return {
        "images": [{"id": i, "file_name": each} for i, each in enumerate(images)],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"image_id": len(images) - 1, "category_id": 1, "segmentation": [outline]}],
    }


def voc(folder):
    box = "<xmin>9</xmin><ymin>9</ymin><xmax>28</xmax><ymax>28</ymax>"
    return (
        f"<annotation><folder>{folder}</folder><filename>x.png</filename>"
        f"<object><name>tile</name><bndbox>{box}</bndbox></object></annotation>"
    )


def make(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            write = tifffile.imwrite if path.suffix == ".tif" else lambda p, a: save(a, p)
            write(path, content)
        else:
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
    return root


def areas(path, **options):
    """The pixels of each example of each target."""
    targets = targets_of(read_labelled(path, **options))
    return {x.name: [int(each.mask.sum()) for each in x.examples] for x in targets}


def notes(path, **options):
    return " ".join(read_labelled(path, **options).notes)


@pytest.mark.parametrize(
    ("files", "other"),
    [
        ({"a.json": coco("day1/x.png", "day2/x.png")}, "images/day1"),
        ({"a.json": coco("day2/x.png")}, "day1"),
        ({"a.json": coco("x.png", "day2/x.png")}, "images"),
        ({"a.json": coco("/data/patient2/left/x.png")}, "patient1/left"),
        ({"annotations/instances_val.json": coco("x.png")}, "images/train"),
        ({"day2.json": coco("x.png"), "day2/y.png": PHOTO}, "day1"),
        ({"day2/x.json": labelme()}, "day1"),
        ({"day2/x.json": labelme(), "day2/y.png": PHOTO}, "."),
        ({"labels/day2/x.json": labelme()}, "images/day1"),
        ({"labels/x.json": labelme(image="C:\\me\\day2\\x.png")}, "day1"),
        ({"Annotations/x.xml": voc("day2")}, "day1"),
        ({"labels/day2/x.txt": ROW}, "images/day1"),
        ({"masks/day2/x.png": square()}, "images/day1"),
    ],
)
def test_a_label_never_lands_on_a_namesake(files, other, tmp_path):
    with pytest.raises(PgmaError, match=r"x\.(png|txt)"):
        read_labelled(make(tmp_path, files | {f"{other}/x.png": PHOTO}))


@pytest.mark.parametrize(
    ("files", "own"),
    [
        ({"a.json": coco("C:\\me\\day2\\X.PNG"), "images/day1/x.png": PHOTO}, "images/day2"),
        ({"a.json": coco("x.png"), "preview.png": PHOTO}, "batch 7"),
        ({"val.json": coco("x.png"), "train_images/x.png": PHOTO}, "val_images"),
        ({"labels/day2/x.json": labelme(), "photos/day1/x.png": PHOTO}, "photos/day2"),
        ({"day2/x.json": labelme(image="../raw/x.png"), "day1/x.png": PHOTO}, "day2"),
        ({"Annotations/x.xml": voc("VOC2007")}, "JPEGImages"),
    ],
)
def test_images_that_have_moved_are_found(files, own, tmp_path):
    (sample,) = read_labelled(make(tmp_path, files | {f"{own}/x.png": PHOTO})).by_class["tile"]
    assert sample.image == tmp_path / own / "x.png"


def test_boxes_do_not_land_on_an_image_of_another_size(tmp_path):
    box = {"label": "tile", "points": [[1, 1], [9, 9]], "shape_type": "rectangle"}
    make(tmp_path, {"x.png": PHOTO, "x.json": labelme(box) | {"imageWidth": 32, "imageHeight": 32}})
    with pytest.raises(PgmaError, match=r"32 x 32, but its image .*x\.png"):
        areas(tmp_path)


def test_background_erases_what_was_drawn_before_it(tmp_path):
    washer, hole = polygon("washer", 8, 40), polygon("_background_", 18)
    make(tmp_path, {"x.png": PHOTO, "x.json": labelme(washer, hole)})
    assert areas(tmp_path) == {"washer": [1200]}
    make(tmp_path, {"x.json": labelme(washer, hole, polygon("washer", 20, 5), polygon("b", 30, 4))})
    assert areas(tmp_path) == {"b": [16], "washer": [1225]}


def test_a_box_among_polygons_is_no_mask(tmp_path):
    files = {"images/x.png": PHOTO, "classes.txt": "tile"}
    make(tmp_path, files | {"labels/x.txt": ROW + "0 .75 .75 .25 .25"})
    data = read_labelled(tmp_path)
    assert np.array_equal(data.samples[0].mask("tile"), square() + square(40, 16, 255))
    assert targets_of(data)[0].examples[0].boxes == [[40, 40, 56, 56], [8, 8, 28, 28]]
    assert "a box is no mask: images/x.png" in notes(tmp_path)

    make(tmp_path, {"labels/x.txt": ROW + "0 .28125 .28125 .34 .34"})
    assert areas(tmp_path) == {"tile": [400]}


@pytest.mark.parametrize(
    ("row", "flaw"), [("0 .5 .5 0 .1", "a box of no size"), ("0 1.3 1.3 .1 .1", "outside")]
)
def test_a_shape_that_marks_nothing_is_named(row, flaw, tmp_path):
    make(tmp_path, {"x.png": PHOTO, "y.png": PHOTO, "x.txt": ROW, "y.txt": row})
    assert areas(tmp_path) == {"class_0": [400]}
    assert any(flaw in x and "y.txt" in x for x in read_labelled(tmp_path).notes)


@pytest.mark.parametrize(
    "files",
    [
        {"x.json": json.dumps(labelme(polygon("裂缝")), ensure_ascii=False)},
        {"x.xml": voc("裂缝")},
        {"x.xml": '<?xml version="1.0" encoding="gb2312"?>' + voc("裂缝")},
        {"x.txt": ROW, "classes.txt": "裂缝"},
    ],
)
def test_another_encoding_is_refused_with_the_cure(files, tmp_path):
    make(tmp_path, {"x.png": PHOTO} | {k: text.encode("gb2312") for k, text in files.items()})
    with pytest.raises(PgmaError, match="save it as UTF-8"):
        read_labelled(tmp_path)


def masks(root, *arrays, suffix="png", **more):
    files = {f"masks/{i}.{suffix}": each for i, each in enumerate(arrays)}
    return make(root, files | {f"images/{i}.png": PHOTO for i in range(len(arrays))} | more)


@pytest.mark.parametrize(
    ("arrays", "listed", "expected"),
    [
        ([square(value=255)], "tile", {"tile": [400]}),
        ([square(value=255)], "background\ntile", {"tile": [400]}),
        ([square(), square(value=255)], "tile", {"tile": [400, 400]}),
        ([square()[..., None] * np.uint8([200, 0, 0])], "tile", {"tile": [400]}),
        ([square(value=128) + square(40, 5, 255)], "a\nb", {"a": [400], "b": [25]}),
        ([square() + square(40, 5, 255)], "tile", {"tile": [400]}),
        ([square()], "__ignore__\n_background_\ntile", {"tile": [400]}),
    ],
)
def test_a_list_of_names_fits_masks_that_hold_no_indices(arrays, listed, expected, tmp_path):
    assert areas(masks(tmp_path, *arrays, **{"classes.txt": listed})) == expected


def test_names_and_values_that_fit_nothing_are_named(tmp_path):
    masks(tmp_path, square(value=255), **{"classes.txt": "a\nb"})
    assert "--label '255=a'" in notes(tmp_path)
    assert "value 7, which --label" in notes(tmp_path, names={7: "c"})
    assert "value 9, which --void" in notes(tmp_path, void=9)


def cells(count, dtype=np.uint16, side=2):
    """Touching squares, numbered from 1."""
    across = 64 // side
    ids = np.arange(1, across**2 + 1).reshape(across, across)
    return np.kron(ids * (ids <= count), np.ones((side, side), int)).astype(dtype)


@pytest.mark.parametrize(
    ("ids", "suffix"),
    [
        (cells(12, np.uint8), "png"),
        (cells(200, np.uint8), "png"),
        (cells(255, np.uint8), "png"),
        (cells(300), "png"),
        (cells(51) * 1285, "png"),
        (cells(300, np.int64) * 1000, "tif"),
    ],
)
def test_ids_of_objects_are_one_class(ids, suffix, tmp_path):
    masks(tmp_path, ids, suffix=suffix)
    assert areas(tmp_path) == {"object": [np.count_nonzero(ids)]}
    assert "ids of objects" in notes(tmp_path)
    example = Example(PHOTO, tmp_path / f"masks/0.{suffix}")
    assert np.array_equal(example.mask, ids > 0)
    assert "ids of objects" in example.notes[0]


def test_what_tells_ids_from_classes(tmp_path):
    assert len(areas(masks(tmp_path / "a", cells(8)), instances=False)) == 8
    assert len(areas(masks(tmp_path / "b", cells(8) + cells(8)[::-1]))) == 8
    assert len(areas(masks(tmp_path / "c", cells(8), **{"classes.txt": "a\nb"}))) == 8
    assert areas(masks(tmp_path / "d", cells(8), **{"classes.txt": "cell"})) == {"cell": [32]}
    assert areas(masks(tmp_path / "e", cells(1), cells(3), cells(2))) == {"object": [4, 12, 8]}
    assert areas(masks(tmp_path / "g", cells(5))) == {"object": [20]}
    with pytest.raises(PgmaError, match=r"several classes .* --instances"):
        Example(PHOTO, cells(5))
    assert Example(PHOTO, cells(5), instances=True).mask.sum() == 20
    assert len(areas(few := masks(tmp_path / "f", cells(2)))) == 2
    assert areas(few, instances=True) == {"object": [8]}
    with pytest.raises(PgmaError, match="names a, b"):
        read_labelled(tmp_path / "c", instances=True)


def test_a_blurred_edge_is_not_ids(tmp_path):
    rings = np.asarray(Image.fromarray(square(16, 32, 255)).filter(ImageFilter.GaussianBlur(3)))
    assert areas(masks(tmp_path, rings))["object"] == [pytest.approx(1024, rel=0.1)]


@pytest.mark.parametrize(
    ("config", "text"),
    [
        ("cfg/d.yaml", "path: ../set\ntrain: images/train\nval: images/val\ntest:"),
        ("cfg/d.yaml", "path: {root}/set\ntrain: [images/train, images/val]"),
        ("set/d.yaml", "path: /content/gone\ntrain: ../images/train\nval: ..\\images\\val"),
        ("d.yaml", "path: ../datasets/set\ntrain: train.txt\nval: images/val"),
    ],
)
def test_yolo_follows_its_paths(config, text, tmp_path):
    files = {config: text.format(root=tmp_path) + "\nnames: [tile]"}
    for split in ("train", "val", "old"):
        files |= {f"set/images/{split}/x.png": PHOTO, f"set/labels/{split}/x.txt": ROW}
    make(tmp_path, files | {"set/train.txt": "./images/train/x.png"})
    for path in (tmp_path / config, tmp_path):
        data = read_labelled(path)
        assert [x.image.parent.name for x in data.by_class["tile"]] == ["train", "val"]
    assert "set/labels/old/x.txt" in " ".join(data.notes)


def test_a_yolo_pose_is_a_box(tmp_path):
    files = {"d.yaml": "kpt_shape: [2, 2]\nnames: [a]", "x.txt": "0 .5 .5 .5 .5 .4 .4 .6 .6"}
    data = read_labelled(make(tmp_path, files | {"x.png": PHOTO}))
    assert data.samples[0].boxes("a") == [(16, 16, 48, 48)]


def test_formats_in_one_folder_add_up(tmp_path):
    files = {f"images/{name}.png": PHOTO for name in "abcd"}
    files |= {"masks/a.png": square(), "classes.txt": "tile", "labels/b.txt": ROW}
    files |= {"c.json": labelme(image="c.png"), "d.json": coco("d.png")}
    assert areas(make(tmp_path, files)) == {"tile": [400] * 4}


def test_labels_of_one_image_add_up(tmp_path):
    files = {"x.png": PHOTO, "a.json": coco("x.png"), "copy.json": coco("x.png")}
    files |= {"b.json": coco("x.png", x=30), "x.json": labelme(polygon("chip", 55, 5))}
    assert areas(make(tmp_path, files)) == {"tile": [800], "chip": [25]}
    assert "copy.json" in read_labelled(tmp_path).notes[-1]


def test_masks_win_over_the_shapes_that_they_were_made_from(tmp_path):
    masks(tmp_path, square(side=21), **{"0.json": labelme(image="0.png")})
    assert areas(tmp_path) == {"object": [441]}
    assert "tile of 0.png in" in notes(tmp_path)


def test_whatever_is_not_used_is_named(tmp_path):
    cuboid = polygon("tile") | {"shape_type": "cuboid"}
    unused = {"images/bare.png": PHOTO, "images/raw.CR2": "", "masks/lost.png": square()}
    unused |= {"labels/orphan.txt": ROW, "other.json": {"a": 1}, "broken.json": "{"}
    masks(tmp_path, square(), **unused)
    make(tmp_path, {"y.png": PHOTO, "y.json": labelme(cuboid, image="y.png")})
    make(tmp_path, {"z.json": labelme(image="gone.png")})
    (tmp_path / "dead").symlink_to("nowhere")
    (tmp_path / "images" / "loop").symlink_to(tmp_path)
    said = notes(tmp_path)
    assert [x for x in [*unused, "cuboid", "gone.png", "dead", "loop"] if x not in said] == []


def test_linked_folders_are_read(tmp_path):
    masks(tmp_path / "store", square())
    make(tmp_path / "more", {"x.png": PHOTO, "x.json": labelme()})
    (root := tmp_path / "set").mkdir()
    for name in ("store/images", "store/masks", "more"):
        (root / name.rpartition("/")[2]).symlink_to(tmp_path / name)
    assert areas(root) == {"object": [400], "tile": [400]}


def test_guesses_never_stand_for_the_users_labels(finder, tmp_path):
    own = masks(tmp_path / "own", square(), **{"classes.txt": "tile"})
    segmenter = finder.prompt(Target("guess", Example(PHOTO, square(side=50))), assume_present=True)
    for out in (own / "results", tmp_path / "out", own):
        label_folder(segmenter, own / "images", out, formats=["png", "coco", "labelme"])
        assert areas(own) == areas([out, own]) == {"tile": [400]}
    assert "read only if given themselves: results" in notes(own)


def test_pages_and_bands(tmp_path, capsys):
    def stack(path, pages):
        path.parent.mkdir(exist_ok=True)
        first, *rest = map(Image.fromarray, pages)
        first.save(path, save_all=True, append_images=rest)

    stack(tmp_path / "images/s.tif", [PHOTO * np.uint8([0, 1, 0]) + i for i in range(3)])
    stack(mask := tmp_path / "masks/s.tif", [square(side=side) for side in (2, 3, 4)])
    assert areas(tmp_path) == {"object": [4, 9, 16]}
    samples = read_labelled(tmp_path, bands=[2]).samples
    assert [x.picture().image.getpixel((0, 0)) for x in samples] == [
        (90 + i,) * 3 for i in range(3)
    ]

    gather_targets(example=[tmp_path / "images/s.tif"], mask=[mask])
    assert capsys.readouterr().err.count("only its first page is used") == 2

    stack(mask, [square(), square()])
    with pytest.raises(PgmaError, match="2 pages, but"):
        read_labelled(tmp_path)
    stack(mask, [square()])
    assert "only the first page is labelled: images/s.tif" in notes(tmp_path)
    make(tmp_path, {"masks/s-page003.png": square(side=3)})
    assert {x.page: x.mask("object").sum() for x in read_labelled(tmp_path).samples} == {
        0: 400,
        2: 9,
    }


@pytest.mark.parametrize(
    "pair",
    [("defect/scratch", "defect/dent"), ("A+", "A-"), ("Rh", "RH"), ("a b", "a_b"), ("x", "x/2")],
)
def test_two_names_stay_two(pair):
    assert class_identity(pair[0]) != class_identity(pair[1])
    assert LabelledSet("set", (), pair).without(pair[:1]).classes == pair[1:]


def test_synonyms_and_parts_leave_with_a_fold():
    assert LabelledSet("own", (), ("sofa", "couch")).without(["sofa"]).classes == ("couch",)
    assert LabelledSet("own", (), ("Couch", "cat")).without(["sofa"]).classes == ("cat",)
    voc, coco = (LabelledSet(x, (), (x,), folds={x: 0}) for x in ("sofa", "couch"))
    wholes = {"couch/2": "couch", "dog/2": "dog"}
    parts = LabelledSet("parts", (), tuple(wholes), wholes=wholes)
    assert (voc + coco + parts).without(["sofa"]).classes == ("dog/2",)


def test_sources_of_targets_add_up(tmp_path):
    first = make(tmp_path / "a", {"x.png": PHOTO, "x.json": labelme()})
    second = masks(tmp_path / "b", square() + square(40, 5, 2))
    one = {"example": [first / "x.png"], "box": ["1,1,9,9"]}

    def counts(**options):
        return {each.name: len(each.examples) for each in gather_targets(**options)}

    labels = ["1=tile", "2=chip"]
    assert counts(examples=[first, second], label=labels) == {"tile": 2, "chip": 1}
    assert counts(examples=[first, first / "x.json"]) == {"tile": 1}
    assert counts(examples=[first], **one) == {"tile": 2}
    assert counts(examples=[first], name=["dog"], **one) == {"tile": 1, "dog": 1}
    assert counts(examples=[first], name=["dog"]) == {"tile": 1, "dog": 0}
    with pytest.raises(PgmaError, match="--name"):
        counts(examples=[second], **one)
    with pytest.raises(PgmaError, match="no mask images"):
        counts(examples=[first], instances=False)


@pytest.mark.parametrize(
    "option",
    [{"value": "1"}, {"classes": "a"}, {"label": ["1=a"]}, {"void": "0"}, {"instances": False}],
)
def test_an_option_with_no_effect_is_refused(option):
    with pytest.raises(PgmaError, match=f"--{next(iter(option))} would have no effect"):
        gather_targets(name=["dog"], **option)
