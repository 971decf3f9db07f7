"""The exports of CVAT, Label Studio, Roboflow and QuPath."""

import numpy as np
import pytest
from test_label_meaning import PHOTO, areas, make, notes, square

from pgma import PgmaError
from pgma.data import read_labelled


def test_cvat_xml(tmp_path):
    xml = """<annotations><version>1.1</version>
    <meta><job><labels><label><name>tile</name></label></labels></job></meta>
    <image id="0" name="x.png" subset="Train" width="64" height="64">
      <polygon label="background" points="10,10;14,10;14,14;10,14" z_order="1"/>
      <polygon label="tile" points="8.00,8.00;27.00,8.00;27.00,27.00;8.00,27.00" z_order="0"/>
      <mask label="chip" rle="1, 3, 2" left="40" top="50" width="3" height="2" z_order="0"/>
      <ellipse label="egg" cx="50" cy="20" rx="12" ry="4" rotation="90.00"/>
      <box label="crate" xtl="10" ytl="40" xbr="30" ybr="50" rotation="90.00"/>
      <cuboid label="tile"/>
    </image><track id="0" label="tile"/></annotations>"""
    files = {"annotations.xml": xml, "images/Train/x.png": PHOTO, "images/Test/x.png": PHOTO}
    (sample,) = read_labelled(make(tmp_path, files)).samples
    assert sample.image.parent.name == "Train"
    assert np.array_equal(sample.mask("tile"), square() - square(10, 5))
    assert np.argwhere(sample.mask("chip")).tolist() == [[50, 41], [50, 42], [51, 40]]
    assert (sample.mask("egg")[30, 50], sample.mask("egg")[20, 60]) == (1, 0)
    assert sample.boxes("crate") == [(15, 35, 25, 55)]
    assert all(word in notes(tmp_path) for word in ("cuboid", "tracks"))


def result(name, size=(64, 64), kind="polygonlabels", **value):
    return {"original_width": size[0], "original_height": size[1], "value": value | {kind: [name]}}


def task(image, *results, **more):
    return {"data": {"image": image}, "annotations": [{"result": list(results)}], **more}


PERCENTS = [[12.5, 12.5], [42.2, 12.5], [42.2, 42.2], [12.5, 42.2]]


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/0a1b2c3d-my_x.png",
        "/data/local-files/?d=shots/day1/my%20x.png",
        "s3://bucket/day1/my x.png?signature=1",
    ],
)
def test_label_studio_finds_its_images(address, tmp_path):
    files = {"day1/my x.png": PHOTO, "p.json": [task(address, result("tile", points=PERCENTS))]}
    assert areas(make(tmp_path, files)) == {"tile": [400]}


def test_label_studio_regions(tmp_path):
    # What Label Studio's own encoder gives for rows 1 and 2, columns 2 to 4, of a 6 x 4 image.
    rle = [0, 0, 0, 96, 57, 27, 254, 31, 0, 183, 255, 108, 2, 223, 254, 27, 0, 0]
    box = {"x": 50, "y": 25, "width": 25, "height": 12.5, "rotation": 90}
    shapes = task(
        "x.png",
        result("crate", kind="rectanglelabels", **box),
        result("egg", kind="ellipselabels", x=25, y=75, radiusX=12.5, radiusY=6.25),
        {"id": "a", "original_width": 64, "original_height": 64, "value": {"points": PERCENTS}},
        {"id": "a", "value": {"labels": ["tile"]}},
    )
    shapes["annotations"].append({"was_cancelled": True, "result": []})
    guess = {"data": {"image": "z.png"}, "annotations": [], "predictions": [{"result": []}]}
    brush = task("y.png", result("spot", (6, 4), "brushlabels", format="rle", rle=rle))
    files = {"x.png": PHOTO, "y.png": PHOTO[:4, :6], "z.png": PHOTO}
    x, y, _ = read_labelled(make(tmp_path, files | {"p.json": [shapes, brush, guess]})).samples
    assert x.boxes("crate") == [(24, 16, 32, 32)]
    assert np.argwhere(x.mask("egg")).mean(axis=0) == pytest.approx([48, 16], abs=0.7)
    assert np.array_equal(x.mask("tile"), square())
    assert np.array_equal(y.mask("spot"), np.pad(np.ones((2, 3)), [(1, 1), (2, 1)]))
    assert "predictions of z.png" in notes(tmp_path)


def test_label_studio_json_min(tmp_path):
    region = result("tile", points=PERCENTS)
    row = {"image": "x.png", "annotation_id": 1, "label": [region | region.pop("value")]}
    assert areas(make(tmp_path, {"x.png": PHOTO, "p.json": [row]})) == {"tile": [400]}


def test_roboflow_masks(tmp_path):
    for split, value in (("train", 1), ("valid", 2)):
        files = {"a_jpg.rf.12.jpg": PHOTO, "a_jpg.rf.12_mask.png": square(value=value)}
        listed = "Pixel Value, Class\n0, background\n1, tile\n2, chip"
        make(tmp_path / split, files | {"_classes.csv": listed})
    assert areas(tmp_path) == {"tile": [400], "chip": [400]}


def feature(classification, *rings, kind="annotation"):
    outlines = [[[a, a], [b, a], [b, b], [a, b], [a, a]] for a, b in rings]
    properties = {"objectType": kind, "classification": classification}
    geometry = {"type": "Polygon", "coordinates": outlines}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.mark.parametrize("name", ["x.geojson", "x.ome.tif.geojson", "annotations/x.json"])
def test_qupath(name, tmp_path):
    features = [
        feature({"name": "Tumor"}, (8, 48), (18, 38)),
        feature({"names": ["Cell", "Positive"]}, (50, 55)),
        feature({"name": "Ignore*"}, (0, 10)),
        feature(None, (0, 64)),
    ]
    make(tmp_path, {"x.ome.tif": PHOTO, name: {"type": "FeatureCollection", "features": features}})
    assert areas(tmp_path) == {"Cell: Positive": [25], "Tumor": [1196]}
    assert "objects with no class" in notes(tmp_path)


def test_qupath_cells_with_no_class_are_not_the_region_round_them(tmp_path):
    features = [feature(None, (0, 64)), feature(None, (8, 28), kind="cell")]
    assert areas(make(tmp_path, {"x.png": PHOTO, "x.geojson": features})) == {"object": [400]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"SegmentationClass/x.png": square()}, "masks without their images"),
        ({"x_mask.png": square()}, "masks without their images"),
        ({"task-1-annotation-1-by-1-tag-a-0.png": square()}, "export the project as JSON"),
        ({"images/x.png": PHOTO, "masks/y.png": square()}, "No mask .* is named after an image"),
        ({"x.png": PHOTO, "x.geojson": feature(None, (8, 9)) | {"properties": {}}}, "no labels"),
    ],
)
def test_labels_that_cannot_be_placed(files, message, tmp_path):
    with pytest.raises(PgmaError, match=message):
        read_labelled(make(tmp_path, files))
