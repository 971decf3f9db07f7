"""Which photos a run takes, what it says of the others, and what later runs do to its folder."""

import gc
import json
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tifffile
from folders import SIZE, assert_agrees, contents, correct, photo, prompt, read, same
from PIL import Image
from tiny import BLUE, RED, in_two_processes, iou, scene

import pgma
from pgma.data import read_labelled
from pgma.data.results import read_results


@pytest.fixture
def photos(tmp_path):
    photo(tmp_path / "photos/a.png", 1)
    return photo(tmp_path / "photos/b.png", 2).parent


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(finder, photos, out):
    def label(*formats, given=photos, shown=(1, 2), **options):
        formats = ["png", "overlay", *formats]
        return pgma.label_folder(
            prompt(finder, shown=shown), given, out, formats=formats, **options
        )

    return label


@pytest.fixture
def command(cli, finder, photos, out, tmp_path):
    prompt(finder).save(tmp_path / "p.pgma")
    return lambda *more: cli(
        "segment", photos, "--prompt", tmp_path / "p.pgma", "--out", out, *more
    )


def test_a_format_stays_until_its_files_are_deleted(run, photos, out):
    run("labelme", given=photos / "a.png")
    run("coco", "yolo", given=photos / "b.png")
    assert assert_agrees(out) == {"a", "b"}
    red = read(out, "coco", "a")["red"]
    run(shown=(2, 1))
    assert_agrees(out)
    assert all(iou(read(out, x, "a")["blue"], red) > 0.9 for x in ("coco", "yolo", "labelme"))
    shutil.rmtree(out / "yolo")
    (out / "coco.json").unlink()
    assert run(shown=(2, 1)).kept == 2
    assert {each.name for each in out.iterdir()} & {"yolo", "coco.json", "labelme"} == {"labelme"}


def test_results_outlast_their_photos_until_their_masks_are_deleted(run, photos, out):
    run()
    (photos / "a.png").unlink()
    (note,) = run("coco", "labelme").notes
    assert "a.png" in note
    assert assert_agrees(out) == {"a", "b"}
    (out / "a.png").unlink()
    run()
    assert assert_agrees(out) == {"b"}
    assert not (out / "overlays/a.jpg").exists()


def test_another_photo_never_takes_the_name_of_one_that_has_gone(run, photos, out, tmp_path):
    run()
    before = read(out, "png", "a")
    shutil.rmtree(photos)
    run(given=photo(tmp_path / "next card/a.png", 5).parent)
    assert assert_agrees(out) == {"a", "b", "a.png"}
    assert same(read(out, "png", "a"), before)


def test_litter_among_the_records_is_passed_over(command, out):
    command()
    record = next(x for x in (out / ".pgma").iterdir() if '"name": "a"' in x.read_text())
    (out / ".pgma/._0.json").write_bytes(b"\0\5\x16\7\xff" * 20)
    (out / f".pgma/{'0' * 32}.json").touch()
    (out / ".pgma/list.json").write_text("[1]")
    shutil.copy(record, record.with_stem(f"{record.stem} (conflicted copy)"))
    code, _, said = command()
    assert (code, said) == (0, f"2 already done. See {out / 'index.html'}\n")
    # What stays frozen makes extension modules print leaks at exit.
    assert gc.get_freeze_count() == 0

    record.write_bytes(b"")
    (out / "b.png").write_bytes(b"")
    assert command()[0] == 0
    assert assert_agrees(out) == {"a", "b"}

    record.write_text('{"version": 99}')
    assert "newer pgma" in command()[2]


def test_records_reach_nothing_outside_their_folder(run, photos, out):
    run()
    for path in (out / ".pgma").iterdir():
        record = json.loads(path.read_text())
        record["files"]["../photos/a.png"] = "0"
        path.write_text(json.dumps(record))
    before = contents(photos)
    assert run(shown=(2, 1)).failures == []
    assert contents(photos) == before


def test_a_spreadsheet_loses_no_run_and_no_run_loses_a_spreadsheet(run, out, monkeypatch):
    run()
    (out / "scores.csv").write_text(theirs := "image;checked by\na;me\n")
    assert run().notes == []
    assert "superseded/scores.csv" in run(shown=(2, 1)).notes[0]
    assert (out / "superseded/scores.csv").read_text() == theirs

    move = Path.replace

    def locked(path, target):
        if "scores.csv" in (path.name, Path(target).name):
            raise PermissionError(13, "Access is denied", str(path), None, str(target))
        return move(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        summary = run("coco")
    assert summary.labelled == 2
    assert ["scores.new.csv" in each for each in summary.failures] == [True]
    fresh = (out / "scores.new.csv").read_bytes()
    assert (run().kept, (out / "scores.csv").read_bytes()) == (2, fresh)
    assert not (out / "scores.new.csv").exists()
    assert_agrees(out)


def test_a_name_that_is_too_long_for_its_files_stops_no_other_photo(run, photos, out):
    (photos / "a.png").rename(photos / f"{'a' * 251}.png")
    summary = run("labelme")
    assert (summary.labelled, len(summary.failures)) == (1, 1)
    assert (out / "labelme/b.json").exists()


def test_every_image_is_labelled_or_named(command, photos, out, tmp_path):
    Image.open(photos / "a.png").save(photos / "c.avif")
    for name in ("cut.HEIC", "scan.dcm", "a.CR2", "notes.txt", "._a.png"):
        (photos / name).write_bytes(b"\0" * 40)
    for name in (".hidden.png", ".drafts/d.png", "unnamed"):
        shutil.copy(photo(photos / ".drafts/e.png", 3), photos / name)
    (photos / "linked").symlink_to(photo(tmp_path / "elsewhere/f.png", 4).parent)
    (tmp_path / "elsewhere/back").symlink_to(photos)
    (photos / "up").symlink_to(tmp_path)
    (photos / "0-twin.png").symlink_to(photos / "b.png")
    (photos / "unplugged").symlink_to(tmp_path / "nowhere")
    code, _, said = command()
    assert (code, assert_agrees(out)) == (1, {"a", "b", "c", "linked/f"})
    assert "4 labelled, 3 failed" in said
    failed = [line for line in said.splitlines() if "skipped" in line]
    assert all(any(x in line for line in failed) for x in ("cut.HEIC", "scan.dcm", "unplugged"))
    for name in ("a.CR2", ".hidden.png", ".drafts", "unnamed", "linked/back", "/up", "0-twin.png"):
        assert name in said
    assert "notes.txt" not in said
    assert "._a.png" not in said


def test_a_shell_pattern_that_takes_in_the_masks_does_not_label_them(finder, photos):
    pgma.label_folder(prompt(finder), photos, photos)
    summary = pgma.label_folder(prompt(finder), photos.glob("*.png"), photos)
    assert (summary.labelled, summary.kept) == (0, 2)
    assert "a.png.png" in summary.notes[0]


def test_every_page_of_a_stack_is_labelled(run, photos, out):
    pages, truths = zip(*(scene(seed, (RED, BLUE), SIZE) for seed in (3, 4, 5)), strict=True)
    tifffile.imwrite(photos / "s.tif", np.stack(pages), photometric="rgb")
    photo(photos / "s-page003.png", 6)
    assert (run("labelme", "yolo").labelled, run().kept) == (6, 6)
    names = ["s", "s-page002", "s-page003-2"]
    assert assert_agrees(out) == {"a", "b", "s-page003", *names}
    for name, page, truth in zip(names, pages, truths, strict=True):
        assert iou(read(out, "png", name)["red"], truth == 1) > 0.8
        assert np.array_equal(Image.open(out / f"yolo/images/{name}.png"), page)

    run("coco")
    correct(out, "coco", "s-page002", "red", 2, 3)
    (sample,) = read_results(out).samples
    assert np.array_equal(sample.picture().image, pages[1])
    for place in ("coco.json", "labelme"):
        seen = [np.asarray(each.picture().image) for each in read_labelled(out / place).samples]
        assert all(sum(np.array_equal(page, each) for each in seen) == 1 for page in pages)


def test_bands_are_picked_and_the_rest_named_once(command, photos, out):
    shutil.rmtree(photos)
    photos.mkdir()
    pixels, truth = scene(3, (RED, BLUE), SIZE)
    for name in "ab":
        bands = np.dstack([pixels[..., :2] * 0, pixels])
        tifffile.imwrite(photos / f"{name}.tif", bands, photometric="minisblack", planarconfig=1)
    (note,) = (line for line in command()[2].splitlines() if "--bands" in line)
    assert "a.tif" in note
    assert "b.tif" in note
    assert "2 labelled" in command("--bands", "3,4,5")[2]
    assert iou(read(out, "png", "a")["red"], truth == 1) > 0.8
    assert np.array_equal(read_results(out).samples[0].picture().image, pixels)
    assert "2 already done" in command("--bands", "3,4,5")[2]


UNEVEN = """
    import pathlib, sys, time
    import torch.distributed as dist
    import pgma, pgma.cli, pgma.processes

    segmenter = pgma.Segmenter.load(sys.argv[1], device="cpu", precision="fp32")
    dist.init_process_group("gloo")
    rank, labelled = dist.get_rank(), []
    find, gather = segmenter.map, pgma.processes.gather
    flag = pathlib.Path(sys.argv[3]).with_name("gathering")

    def watched_gather(items):
        if rank == 0 and labelled:
            flag.touch()
        return gather(items)

    def slow_map(pictures, **options):
        for result in find(pictures, **options):
            labelled.append(result.picture.name)
            yield result
        if rank == 1:
            time.sleep(1.5)
            assert not flag.exists(), "the other process waits in a collective"

    segmenter.map, pgma.processes.gather = slow_map, watched_gather
    summary = pgma.label_folder(segmenter, sys.argv[2], sys.argv[3])
    assert (len(labelled), summary.labelled, summary.kept) == (2, 4, 4)

    pgma.processes.gather = gather
    options = ["--prompt", sys.argv[1], "--out", sys.argv[4], "--format", "coco"]
    try:
        pgma.cli.main(["segment", sys.argv[2], *options, "--device", "cpu", "--precision", "fp32"])
    finally:
        dist.destroy_process_group()
"""


def test_processes_share_what_is_left_and_wait_outside_collectives(finder, photos, out, tmp_path):
    for seed, name in enumerate("cd", start=3):
        photo(photos / f"{name}.png", seed)
    prompt(finder).save(saved := tmp_path / "p.pgma")
    segmenter = pgma.Segmenter.load(saved, device="cpu", precision="fp32")
    formats = ["png", "overlay", "coco"]
    pgma.label_folder(segmenter, photos, out, formats=formats)
    for seed, name in enumerate("efgh", start=5):
        photo(photos / f"{name}.png", seed)
    (script := tmp_path / "uneven.py").write_text(textwrap.dedent(UNEVEN))
    in_two_processes(script, saved, photos, out, tmp_path / "two")
    assert len(assert_agrees(out)) == 8
    assert {each.suffix for each in (out / ".pgma").iterdir()} == {".json"}
    pgma.label_folder(segmenter, photos, tmp_path / "one", formats=formats)
    for name in assert_agrees(tmp_path / "two"):
        assert same(read(tmp_path / "one", "coco", name), read(tmp_path / "two", "coco", name))
