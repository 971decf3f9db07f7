import itertools

import numpy as np
import pytest
import tiny
from PIL import Image
from tiny import BLUE, GREEN, RED, example, iou, scene

import pgma
from pgma import Example, PgmaError, Segmenter, Target
from pgma.data.regions import enlarge
from pgma.predict.encoder import Encoder
from pgma.predict.prompting import predicting, to_prompt
from pgma.predict.pseudo_labels import pseudo_labelled
from pgma.predict.zoom import choose_zoom, tiles


@pytest.mark.parametrize("size", [(120, 90), (37, 301), (1000, 40), (2600, 2000)])
def test_finds_the_target_at_the_images_own_size(finder, size):
    pixels, labels = scene(7, size=size)
    result = finder.prompt(Target("red", [example()]))(pixels)
    assert result.labels.shape == labels.shape
    assert iou(result.labels == 1, labels == 1) > 0.85
    assert np.array_equal(result.probabilities[0] > 0.5, result.labels == 1)


def test_one_pixel_is_an_image(free):
    assert free.prompt(Target("red", [example()]))(np.zeros((1, 1, 3), np.uint8)).labels.shape == (
        1,
        1,
    )


def test_targets_share_one_label_map_and_an_absent_one_is_empty(finder):
    colours = (RED, GREEN, BLUE)
    targets = [Target(f"c{i}", [example(0, colours, i)]) for i in (1, 2, 3)]
    pixels, labels = scene(3, (BLUE, RED))
    result = finder.prompt(targets)(pixels)
    assert iou(result.mask("c3"), labels == 1) > 0.85
    assert iou(result.mask("c1"), labels == 2) > 0.85
    assert not result.mask("c2").any()
    assert result.scores[1] < 0.5 < min(result.scores[[0, 2]])
    assert finder.prompt(targets[1], assume_present=True)(pixels).labels.any()


def test_a_negative_example_removes_look_alikes(finder):
    orange = (220, 120, 30)
    pixels, labels = scene(3, (RED, orange))
    negative = Example(scene(4, (orange,))[0], np.zeros((90, 120), bool))
    without, with_it = (
        finder.prompt(Target(examples=[example(), *more]))(pixels).mask()
        for more in ([], [negative])
    )
    assert without[labels == 2].mean() > 0.5
    assert with_it[labels == 2].mean() < 0.1
    assert with_it[labels == 1].mean() > 0.8


@pytest.mark.parametrize("name", ["free", "base", "pgma-rn50", "protoformer-rn50"])
def test_shot_order_and_batch_make_up_change_nothing(name):
    model = tiny.model(name)
    shots = [example(0), Example(scene(1)[0], box=(20, 10, 100, 80)), Example(scene(2)[0])]
    queries = [scene(seed, size=(80 + 9 * seed, 70))[0] for seed in range(3)]
    forward, backward = (model.prompt(Target("red", each)) for each in (shots, shots[::-1]))
    for query, batched in zip(queries, backward.map(queries), strict=True):
        assert np.allclose(forward(query).probabilities, batched.probabilities, atol=2e-3)


def test_map_is_lazy_and_safe_for_a_reused_buffer(finder):
    buffer, scenes = np.empty((90, 120, 3), np.uint8), [scene(seed) for seed in range(3)]

    def frames():
        for pixels, _ in itertools.cycle(scenes):
            buffer[:] = pixels
            yield buffer

    results = finder.prompt(Target(examples=[example()])).map(frames())
    for (_, labels), result in zip(scenes, results, strict=False):
        assert iou(result.mask(), labels == 1) > 0.85


def test_map_raises_in_turn_or_skips(finder, tmp_path):
    segmenter, images = (
        finder.prompt(Target(examples=[example()])),
        [scene(1)[0], tmp_path / "no.png"],
    )
    results = segmenter.map(images)
    assert next(results).labels.any()
    with pytest.raises(PgmaError, match=r"no\.png does not exist"):
        next(results)
    skipped = []
    assert len(list(segmenter.map(images, on_error=lambda image, _: skipped.append(image)))) == 1
    assert skipped == [images[1]]


def specks(places, size=(2400, 1800)):
    pixels = np.full((*size[::-1], 3), 128, np.uint8)
    for x, y in places:
        pixels[y : y + 7, x : x + 7] = RED
    return pixels, pixels[..., 0] > 200


@pytest.mark.parametrize(("side", "zoom"), [(512, 1), (1024, 2)])
def test_a_narrow_target_zooms_only_where_there_is_more_to_see(side, zoom):
    mask = np.zeros((side, side), bool)
    mask[:, : side // 64] = True
    assert choose_zoom([mask], 8) == zoom


def test_a_small_target_in_a_large_image_is_found_by_zooming():
    target = Target(examples=[Example(*specks([(300, 400), (1500, 900)]))])
    pixels, truth = specks([(50, 60), (1190, 895), (2300, 1700)])
    zoomed = tiny.colour_finder(max_zoom=16).prompt(target)
    assert zoomed.encodings[0].zoom > 1
    found = zoomed(pixels).mask()
    assert all(found[y + 3, x + 3] for x, y in [(50, 60), (1190, 895), (2300, 1700)])
    assert iou(found, truth) > 2 * iou(tiny.colour_finder().prompt(target)(pixels).mask(), truth)
    large, labels = scene(0, size=(1200, 900))
    assert iou(zoomed(large).mask(), labels == 1) > 0.85


@pytest.mark.parametrize("size", [(640, 480), (5000, 60), (3, 2)])
def test_tiles_cover_the_image(size):
    covered = np.zeros(size[::-1], bool)
    for x0, y0, x1, y1 in tiles(size, 4):
        covered[y0:y1, x0:x1] = True
    assert covered.all()


def test_a_saved_prompt_loads_without_encoding_and_outlives_its_model(free, tmp_path, monkeypatch):
    boxed = Example(scene(1)[0], box=(20, 10, 100, 80))
    segmenter = free.prompt(Target("red", [example(), boxed]), "sky", zoom=2, assume_present=True)
    segmenter.save(tmp_path / "red.pgma")
    query = scene(5)[0]
    with monkeypatch.context() as patch:
        patch.delattr(pgma.backbones.Backbone, "forward")
        loaded = Segmenter.load(tmp_path / "red.pgma", precision="fp32", device="cpu")
    assert loaded.names == ("red", "sky")
    assert np.array_equal(loaded(query).probabilities, segmenter(query).probabilities)

    other = tiny.model("base")
    anew = other.prompt(segmenter.targets, zoom=2, assume_present=True)
    moved = Segmenter.load(tmp_path / "red.pgma", other)
    assert np.allclose(moved(query).probabilities, anew(query).probabilities, atol=1e-5)
    with pytest.raises(PgmaError, match="is a saved prompt"):
        pgma.load(tmp_path / "red.pgma")


def test_a_name_that_does_not_describe_the_examples_is_ignored(tmp_path):
    model, query = tiny.model("base", least_name_recall=0.5), scene(1)[0]
    segmenter = model.prompt(Target("defect_3", [example()]), "sky")
    assert segmenter.ignored_names == ["defect_3"]
    segmenter.save(tmp_path / "p.pgma")
    unnamed = model.prompt(Target(examples=[example()]))(query).probability(0)
    for each in (segmenter, Segmenter.load(tmp_path / "p.pgma", model)):
        assert np.array_equal(each(query).probability("defect_3"), unnamed)


@pytest.mark.parametrize(
    ("far", "least", "task", "ignored"),
    [
        (True, 1, "fss", True),
        (False, 1, "fss", False),
        (True, 0, "fss", False),
        (True, 1, "bbox", False),
    ],
)
def test_a_vague_name_is_ignored_only_far_from_everyday(far, least, task, ignored, monkeypatch):
    monkeypatch.setattr("pgma.predict.names.are_far_from_everyday", lambda *_: far)
    model = tiny.model("base", least_name_recall=1e-30, least_name_precision=least)
    assert bool(model.prompt(Target("red", [example()]), task=task).ignored_names) == ignored


def test_a_bare_or_boxed_example_gets_the_mask_that_the_model_finds_on_it():
    model, pixels = tiny.model("base"), scene(0)[0]
    encoder, task, box = Encoder(model), model.tasks["fss"], (30, 20, 90, 70)
    target = Target("red", [Example(pixels), Example(pixels, box=box), example(1)])
    given = to_prompt(target, task)
    with predicting(model):
        bare, boxed, masked = pseudo_labelled(encoder, given, task).shots
    by_name = model.prompt("red", assume_present=True, zoom=1)(pixels).mask()
    assert tiny.iou(enlarge(bare.marks, (120, 90)) > 0.5, by_name) > 0.9
    assert boxed.marks.any()
    assert (boxed.marks <= given.shots[1].marks).all()
    assert masked is given.shots[2]
    assert bare.kind == boxed.kind == masked.kind


def test_a_saved_prompt_holds_no_file_names_or_exif(finder, tmp_path):
    exif = Image.Exif()
    exif[315] = "A Private Person"
    photo = tiny.save(scene(0)[0], tmp_path / "secret-place.jpg", exif=exif)
    finder.prompt(Target(examples=[Example(photo, scene(0)[1])])).save(tmp_path / "p.pgma")
    content = (tmp_path / "p.pgma").read_bytes()
    assert b"Private" not in content
    assert b"secret-place" not in content


IMAGE = scene(0)[0]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: Example("nowhere.jpg"), "nowhere.jpg does not exist"),
        (lambda m: Example(IMAGE, np.ones((9, 12))), "is 12 x 9, but its image .* is 120 x 90"),
        (lambda m: Example(IMAGE, box=(50, 50, 20, 20)), "two corners"),
        (lambda m: Example(IMAGE, box=(0.1, 0.1, 0.5, 0.5)), "in pixels"),
        (lambda m: Example(IMAGE, box=(500, 500, 600, 600)), "outside"),
        (lambda m: Example(IMAGE, box=(1, 2, 3)), "not a box"),
        (lambda m: Target(), "nothing to go on"),
        (lambda m: Target("dog", text=None), "nothing to go on"),
        (lambda m: Target(examples=[Example(IMAGE, np.zeros((90, 120)))]), "only empty masks"),
        (lambda m: Target("dog", [example()] * 101), "at most 100"),
        (lambda m: m.prompt([f"c{i}" for i in range(255)]), "at most 254"),
        (lambda m: m.prompt("dog", "dog"), "Two targets are named"),
        (lambda m: m.prompt(), "one or more targets"),
        (lambda m: m.prompt(Target(examples=[example()]), task="zss"), "give it a name"),
        (lambda m: m.prompt("dog").map("photos"), "list of images"),
    ],
)
def test_errors_are_one_line_that_names_the_cause(free, action, message):
    with pytest.raises(PgmaError, match=message) as caught:
        action(free)
    assert "\n" not in str(caught.value)
