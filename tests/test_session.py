"""The labelling loop without its page, and how it shares a folder with the command line."""

import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny import BLUE, RED, example, iou, save, scene

import pgma
from pgma.data.records import Records, pack_labels
from pgma.labelling.kept_prompt import RECORD_NAME
from pgma.labelling.marks import Box, Marks, Stroke
from pgma.labelling.session import Session
from pgma.labelling.worker import Job, Worker

SIZE = (120, 90)


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate("abc"):
        save(scene(seed, [RED, BLUE])[0], tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


@pytest.fixture
def begin(finder, photos, tmp_path):
    def begin(model=finder, folders=(photos,), out=tmp_path / "out"):
        return idle(Session(model, folders, out))

    return begin


@pytest.fixture
def same_model(finder_file):
    return "--model", finder_file, "--precision", "fp32"


def idle(session):
    session.worker.wait()
    assert not session.worker.errors
    assert not session.report.failures
    return session


def find(session):
    session.find()
    return idle(session)


def id_of(session, name):
    return next(row.id for row in session.photos.rows() if row.photo.name == name)


def accept(session, name, *targets):
    """Accept the true labels of a photo's first few colours."""
    for target in targets:
        session.targets.add(target)
    truth = pack_labels(scene("abc".index(name), [RED, BLUE])[1])
    session.accept(id_of(session, name), Marks(SIZE, truth, list(targets)))
    return idle(session)


def mask(session, name):
    return np.asarray(Image.open(session.records.out / f"{name}.png"))


def statuses(session):
    return {row.photo.name: row.status for row in session.photos.rows()}


def test_the_command_line_carries_on(begin, cli, photos, same_model):
    out = accept(begin(), "a", "dog", "cat").records.out
    status, _, said = cli("segment", photos, "--examples", out, "--out", out, *same_model)
    assert status == 0
    assert "2 already done, 1 corrected by you" in said
    again = begin()
    assert again.targets.names == ["dog", "cat"]
    assert statuses(again) == {"a": "accepted", "b": "guessed", "c": "guessed"}


def test_the_command_line_carries_on_from_uploads(begin, cli, photos, same_model):
    session = begin(folders=())
    for file in sorted(photos.iterdir()):
        session.photos.add_upload(file, session.photos.upload_path(file.name))
    session.scan()
    out = accept(idle(session), "a", "dog").records.out
    said = cli("segment", out / "uploads", "--examples", out, "--out", out, *same_model)
    assert "2 already done, 1 corrected by you" in said[2]


def test_the_examples_of_the_command_line_still_count(begin, finder, photos, tmp_path):
    pixels, labels = scene(5, [RED, BLUE])
    rex = save(pixels, tmp_path / "rex.png")
    targets = [pgma.Target(x, pgma.Example(rex, labels == i)) for i, x in [(1, "dog"), (2, "cat")]]
    pgma.label_folder(finder.prompt(targets), photos, tmp_path / "out")
    session = accept(begin(), "a", "dog")
    assert iou(mask(session, "b") == 2, scene(1, [RED, BLUE])[1] == 2) > 0.8

    save(scene(6)[0], rex)
    session = begin()
    session.find()
    session.worker.wait()
    assert "rex.png has gone or changed" in session.worker.errors[Job.FIND]
    for name in ("dog", "cat"):
        session.targets.forget_outside_examples(name)
    session.targets.remove("cat")
    assert mask(find(session), "b").max() == 1


@pytest.mark.parametrize("remembered", [True, False])
def test_guesses_of_unknown_examples_stay_until_find(begin, finder, photos, tmp_path, remembered):
    pgma.label_folder(finder.prompt(pgma.Target("dog", example())), photos, tmp_path / "out")
    if not remembered:
        records = Records(tmp_path / "out")
        records.remove(records.get(RECORD_NAME), "as in a released folder")
    session = begin()
    before = session.records.entries["b"].made_from
    assert accept(session, "a", "dog").records.entries["b"].made_from == before
    assert begin().targets.prompt.incomplete
    assert find(session).records.entries["b"].made_from != before


def test_an_edit_in_another_tool_is_opened_and_becomes_an_example(begin):
    session = accept(begin(), "a", "dog")
    edited = np.array(mask(session, "b"))
    edited[:5] = 1
    save(edited, session.records.out / "b.png")
    assert np.array_equal(session.marks(id_of(session, "b")).starting_labels(["dog"]), edited)
    assert statuses(session)["b"] == "accepted"


def test_a_draft_keeps_the_result_that_it_began_from(begin):
    session = accept(begin(), "a", "dog")
    id, before = id_of(session, "b"), mask(session, "b")
    session.keep_draft(id, replace(session.marks(id), strokes=[Stroke("dog", 4, [(5, 5)])]))
    session = accept(session, "a", "dog", "cat")
    assert mask(session, "b").max() == 2
    labels = begin().marks(id).label_map(["dog", "cat"]).labels
    assert labels[5, 5] == 1
    assert np.array_equal(labels[10:], before[10:])


def test_a_removed_example_is_guessed_again_and_its_mask_is_kept(begin):
    session = accept(accept(begin(), "a", "dog"), "b", "dog")
    accepted = mask(session, "b")
    session.withdraw(id_of(session, "b"))
    assert statuses(idle(session)) == {"a": "accepted", "b": "guessed", "c": "guessed"}
    assert np.array_equal(mask(session, "superseded/b"), accepted)
    with pytest.raises(pgma.PgmaError, match="marked in examples"):
        session.remove_target("dog")


def test_a_name_with_only_a_negative_example_runs(begin, free):
    session = begin(free)
    session.targets.add("dog")
    session.accept(id_of(session, "a"), Marks(SIZE))
    assert statuses(idle(session)) == {"a": "accepted", "b": "guessed", "c": "guessed"}
    assert "its name decides alone" in session.prompt_notes[0]

    negative = pgma.Example(scene(0)[0], np.zeros(SIZE[::-1]))
    with pytest.warns(UserWarning, match="its name decides alone"):
        assert pgma.Target("dog", negative) == pgma.Target("dog")


def test_a_loaded_prompt_is_kept_in_the_folder(begin, finder, tmp_path):
    segmenter = finder.prompt(pgma.Target("dog", example()), zoom=2)
    segmenter.save(path := tmp_path / "dog.pgma")
    session = begin()
    session.load_prompt(path, "dog.pgma")
    idle(session)
    session = find(begin())
    assert np.array_equal(mask(session, "b"), segmenter(tmp_path / "photos" / "b.png").labels)
    session.remove_target("dog")
    assert not list(session.records.folder.rglob("*.png"))


def test_a_released_folder_opens(finder, tmp_path):
    out = shutil.copytree(Path(__file__).parent / "released/v1/output", tmp_path / "output")
    photos = shutil.copytree(out / "yolo" / "images", tmp_path / "photos")
    session = idle(Session(finder, [photos], out))
    assert session.targets.prompt.incomplete
    assert set(statuses(session).values()) <= {"guessed", "accepted"}
    for row in session.photos.rows():
        labels = session.marks(row.id).starting_labels(session.targets.names)
        assert np.array_equal(labels, mask(session, row.photo.name))
    session.accept(id := id_of(session, "a"), session.marks(id))
    assert list(statuses(find(session)).values()) == ["guessed"] * 4 + ["accepted"]


def test_results_inside_the_photos_are_no_photos(begin, photos):
    session = find(accept(begin(out=photos / "results"), "a", "dog"))
    assert set(statuses(session)) == set("abc")


def test_a_link_out_of_the_folder_is_not_opened(begin, photos, tmp_path):
    (photos / "link.png").symlink_to(save(scene(9)[0], tmp_path / "private" / "secret.png"))
    session = begin()
    assert set(statuses(session)) == set("abc")
    assert "link.png is a link out of the folder" in session.photos.skipped[0]
    assert len(statuses(begin(folders=[photos, tmp_path / "private"]))) == 4


def test_a_photo_that_the_command_line_skipped_stays_listed(begin, finder, photos, tmp_path):
    (photos / "broken.jpg").touch()
    pgma.label_folder(finder.prompt(pgma.Target("dog", example())), photos, tmp_path / "out")
    session = begin()
    session.export(["coco"])
    assert statuses(idle(session))["broken"] == "skipped"
    assert "broken.jpg" in (tmp_path / "out" / "index.html").read_text()
    assert len(json.loads((tmp_path / "out" / "coco.json").read_text())["images"]) == 3


def test_boxes_beside_painted_regions_come_back_as_they_were(begin):
    session = begin()
    for name in ("wall", "window"):
        session.targets.add(name)
    boxes = [Box("window", (20, 20, 30, 30)), Box("wall", (10, 10, 60, 60))]
    session.accept(
        id := id_of(session, "a"),
        Marks(SIZE, strokes=[Stroke("window", 12, [(90, 40), (100, 60)])], boxes=boxes),
    )
    labels = mask(idle(session), "a")
    assert [labels[15, 15], labels[25, 25], labels[50, 95], labels[80, 5]] == [1, 2, 2, 0]
    assert set((marks := session.marks(id)).boxes) == set(boxes)
    assert np.array_equal(marks.label_map(["wall", "window"]).labels, labels)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        (Marks((90, 120)), "another picture"),
        (Marks(SIZE, "not labels"), "damaged"),
        (Marks(SIZE, strokes=[Stroke("cat", 3, [(1, 1)])]), "no longer a target"),
        (Marks(SIZE, strokes=[Stroke("dog", 3, [(np.nan, 1)])]), "no place"),
    ],
)
def test_bad_marks_write_nothing(begin, marks, message):
    session = begin()
    session.targets.add("dog")
    with pytest.raises(pgma.PgmaError, match=message):
        session.accept(id_of(session, "a"), marks)
    assert not session.records.entries


def test_a_job_makes_way_and_then_starts_again():
    worker, done, started, asked = Worker(), [], threading.Event(), threading.Event()

    def finding():
        for number in worker.track(range(2), "Finding"):
            done.append(number)
            started.set()
            asked.wait()

    worker.submit(Job.FIND, finding)
    started.wait()
    worker.submit(Job.EXPORT, lambda: 1 / 0)
    worker.submit(Job.FINISH, lambda: done.append("finish"))
    for _ in range(2):
        worker.submit(Job.SCAN, lambda: done.append("scan"))
    asked.set()
    worker.wait()
    assert done == [0, "scan", 0, 1, "finish"]
    assert list(worker.errors) == [Job.EXPORT]


def test_a_head_goes_on_only_while_examples_are_added(begin, finder, monkeypatch):
    warm, prompt = [], finder.prompt

    def watched(*targets, **options):
        warm.append(options["warm_start"] is not None)
        return prompt(*targets, **options)

    monkeypatch.setattr(finder, "prompt", watched)
    session = accept(accept(begin(), "a", "dog"), "b", "dog")
    session.withdraw(id_of(session, "a"))
    find(idle(session))
    assert warm == [False, True, False]
