"""The contact sheet and the app, in a real browser."""

import io
import json
import shutil
import signal
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
from app_driver import App, Server
from fake_sam import FakeSam
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from tiny import BLUE, GREEN, RED, example, iou, save, scene

import pgma
from pgma.labelling import FORMATS
from pgma.labelling.output_folder import OutputFolder

FLAGS = [
    *(f"--disable-{x}" for x in ("background-networking", "component-update", "quic", "gpu")),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
OWN = ("http://127.0.0.1:", "file:", "data:")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.on("request", lambda x: x.url.startswith(OWN) or problems.append(x.url))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and problems.append(said.text))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def start(page, finder, tmp_path):
    """Opens the app on these folders, with its results in `out`."""
    servers = []

    def start(*folders, port=0):
        servers.append(Server(finder, folders, tmp_path / "out", port))
        return App(page, servers[-1])

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def photos(tmp_path):
    """a holds red, b holds red and blue, and c holds blue. Each has a square at a known place."""
    for name, colours in {"a": [RED], "b": [RED, BLUE], "c": [BLUE]}.items():
        save(squares(colours), tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


PLACES = {RED: (10, 20, 50, 60), BLUE: (70, 30, 110, 70), GREEN: (10, 70, 25, 85)}


def squares(colours):
    pixels = scene(len(colours), [])[0]
    for colour in colours:
        pixels[inside(colour)] = colour
    return pixels


def inside(colour):
    x0, y0, x1, y1 = PLACES[colour]
    mask = np.zeros((90, 120), bool)
    mask[y0:y1, x0:x1] = True
    return mask


def paint(app, colour):
    x0, y0, x1, y1 = PLACES[colour]
    app.page.locator("#size").fill("80")
    path = [(x0 + 8, y0 + 8), (x1 - 8, y0 + 8), (x1 - 8, y1 - 8), (x0 + 8, y1 - 8)]
    app.drag(*path, path[0], path[2])


def test_contact_sheet(page, finder, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    save(scene(1)[0], tmp_path / "in" / "a sure #1.png")
    save(scene(2, [(160, 100, 100)])[0], tmp_path / "in" / "b unsure 50%.png")
    (tmp_path / "in" / "<b>broken.jpg").touch()
    pgma.label_folder(
        finder.prompt(pgma.Target(name, [example()])), tmp_path / "in", tmp_path / "out"
    )
    page.goto((tmp_path / "out" / "index.html").as_uri(), wait_until="networkidle")
    unsure, sure = page.locator("figcaption").all_inner_texts()
    assert unsure.startswith("b unsure 50%")
    assert name in sure
    assert page.evaluate("[...document.images].map(each => each.naturalWidth)") == [120, 120]
    page.get_by_text("1 skipped").click()
    expect(page.get_by_text("<b>broken.jpg")).to_be_visible()

    large = page.locator("figure:target")
    page.locator("img").first.click()
    expect(large).to_contain_text("b unsure 50%")
    assert large.locator("img").bounding_box()["height"] > 600
    page.keyboard.press("ArrowRight")
    expect(large).to_contain_text("2 of 2")
    large.get_by_text("Previous").click()
    expect(large).to_contain_text("1 of 2")
    page.keyboard.press("Escape")
    expect(large).to_have_count(0)


def test_the_loop_with_two_targets_outlasts_a_reload(start, photos, page):
    app = start(photos).visit()
    app.add_target("dog")
    paint(app, RED)
    app.button("Find").dblclick()
    app.settle("1 accepted, 2 to review")
    assert iou(app.mask("b") == 1, inside(RED)) > 0.8

    app.open("c")
    page.get_by_label("A new target's name").fill(MARKUP)
    paint(app, BLUE)
    app.button("Accept").dblclick()
    app.settle("2 accepted, 1 to review")
    app.showing("b")

    page.reload()
    app.showing("b")
    expect(page.locator("#targets .choose")).to_have_text(["dog", MARKUP])
    expect(page.locator("#targets li")).to_contain_text(["1 example", "1 example"])
    assert iou(app.mask("b") == 1, inside(RED)) > 0.8
    assert iou(app.mask("b") == 2, inside(BLUE)) > 0.8
    assert [app.is_marked(*point) for point in [(30, 40), (90, 50), (60, 10)]] == [1, 1, 0]

    app.open("c")
    app.button("Remove example").click()
    expect(page.locator("#targets li")).to_contain_text(["1 example", "0 examples"])
    app.button("Undo that").click()
    expect(page.locator("#targets li")).to_contain_text(["1 example", "1 example"])
    app.settle("2 accepted, 1 to review")


def test_touching_up_a_result_of_the_command_line(start, photos, page, cli, finder_file, tmp_path):
    shown = save(squares([RED]), tmp_path / "rex.png"), save(inside(RED), tmp_path / "mask.png")
    save(squares([GREEN]), photos / "d.png")
    save(scene(2, [(160, 100, 100)])[0], photos / "unsure.png")
    options = ["--example", shown[0], "--mask", shown[1], "--name", "dog", "--model", finder_file]
    assert cli("segment", photos, "--out", tmp_path / "out", *options)[0] == 0
    app = start(photos).visit().showing("unsure")
    expect(page.locator("#targets")).to_contain_text("1 outside example")
    found = app.mask("b") == 1

    app.open("b")
    app.drag((80, 10), (100, 10))
    app.drag((80, 80), (100, 80))
    page.keyboard.press("e")
    app.drag((20, 30))
    app.drag((40, 50))
    page.keyboard.press("Control+z")
    app.open("a")
    app.open("b")
    app.settle()
    page.reload()
    app.showing("b")
    points = [(90, 10), (90, 80), (20, 30), (40, 50)]
    assert [app.is_marked(*point) for point in points] == [1, 1, 0, 1]
    page.keyboard.press("Control+z")
    page.keyboard.press("Control+z")
    page.keyboard.press("Control+Shift+z")
    page.keyboard.press("Enter")
    app.settle("1 accepted, 4 to review")
    touched = app.mask("b") == 1
    assert touched[10, 90]
    assert touched[80, 90]
    assert np.array_equal(touched[:, :70], found[:, :70])


def test_clicks_mark_trim_and_erase(start, photos, page, monkeypatch):
    sam, pixels = FakeSam(monkeypatch), squares([RED, BLUE])
    pixels[5:20, 10:50] = GREEN  # A cap on the red square.
    save(pixels, photos / "a.png")
    app, places = start(photos).visit(), [(30, 40), (30, 10), (90, 50)]
    app.add_target("dog")
    page.keyboard.press("c")
    app.click(90, 50)
    app.click(30, 40)
    assert [app.is_marked(*each) for each in places] == [1, 1, 1]
    app.click(30, 10, "Shift")
    app.click(90, 50, "Shift")
    app.settle()
    page.reload()
    app.showing("a")
    assert [app.is_marked(*each) for each in places] == [1, 0, 0]
    page.keyboard.press("Control+z")
    assert app.is_marked(90, 50)

    # Accepting waits for a click that is still on its way.
    page.keyboard.press("c")
    page.keyboard.down("Shift")
    app.drag((90, 50))
    page.keyboard.up("Shift")
    page.keyboard.press("Enter")
    app.showing("b").settle("1 accepted, 2 to review")
    assert iou(app.mask("a") == 1, inside(RED)) > 0.95
    assert sam.encoded <= 3  # Once for each photo that was open with this tool.


def test_a_click_without_sam_is_a_message(start, photos, page, no_weights):
    app = start(photos).visit()
    app.add_target("dog")
    page.keyboard.press("c")
    app.click(30, 40)
    expect(page.get_by_role("alert")).to_contain_text("sam2.1-hiera-tiny")
    page.keyboard.press("b")
    app.drag((30, 40))
    assert app.is_marked(30, 40)


def test_counting_objects(start, photos, page, monkeypatch):
    FakeSam(monkeypatch)
    two = squares([RED])
    two[inside(BLUE)] = RED
    save(two, photos / "d.png")
    app = start(photos).visit()
    app.add_target("dog")
    page.keyboard.press("c")
    app.click(30, 40)
    page.keyboard.press("Enter")
    app.settle("1 accepted, 3 to review")
    app.button("Count objects").click()
    expect(page.locator("#targets")).to_contain_text("4 objects in all")
    expect(page.locator('.photo[title="a"]')).to_contain_text("1 × dog")  # noqa: RUF001
    app.settle()

    # A line rubbed through an object makes two of it.
    page.reload()
    app.open("d")
    expect(app.button("Count objects")).to_be_hidden()
    page.keyboard.press("e")
    app.drag((30, 10), (30, 70))
    page.keyboard.press("Enter")
    expect(page.locator("#targets")).to_contain_text("5 objects in all")
    app.settle()
    assert len(np.unique(app.mask("objects/d"))) == 1 + 3
    assert len((app.out / "objects.csv").read_text().splitlines()) == 1 + 5


def test_boxes_and_a_photo_with_nothing(start, photos, page):
    app = start(photos).visit()
    app.add_target("dog")
    page.keyboard.press("r")
    app.drag((70, 10), (100, 40))
    app.drag((50, 60), (10, 20))
    app.drag((100, 10))  # The first box's own button.
    page.keyboard.press("Enter")
    app.settle("1 accepted, 2 to review")
    app.open("a")
    page.keyboard.press("n")
    app.button("Undo that").click()
    expect(app.button("Undo that")).to_have_count(0)
    assert np.array_equal(app.showing("a").mask("a") == 1, inside(RED))
    app.open("c")
    page.keyboard.press("n")
    app.settle("2 accepted, 1 to review")
    data = pgma.data.read_labelled(app.out)
    assert [sample.boxes("dog") for sample in data.samples] == [[[10, 20, 50, 60]], None]
    assert data.samples[1].negative


def test_uploads_export_and_the_prompt(start, page, tmp_path):
    files = [save(squares([RED]), tmp_path / x) for x in ("a.jpg", "a.png", "a.2.jpg", "scan.tif")]
    (tmp_path / "notes.txt").write_text("not a photo")
    (tmp_path / "broken.jpg").write_bytes(files[0].read_bytes()[:700])
    app = start()
    page.goto(app.server.origin)
    expect(page.get_by_text("Drop photos here")).to_be_visible()
    page.locator("#photo-files").set_input_files([*files, *tmp_path.glob("[nb]*.*"), files[0]])
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is not added")
    app.open("a.png").add_target("dog")
    paint(app, RED)
    app.button("Accept").click()
    app.settle("1 accepted, 3 to review")
    expect(page.locator("#skipped")).to_contain_text("broken.jpg is damaged")

    app.button("Export").click()
    for box in page.locator("#formats input").all():
        box.check()
    with page.expect_download() as download:
        app.button("Download a zip").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        for name in ("a.jpg.png", "a.png.png", "a.2.png", "scan.png"):
            assert iou(np.asarray(Image.open(archive.open(name))) == 1, inside(RED)) > 0.6
        assert "broken.jpg" in archive.read("index.html").decode()
        assert len(json.loads(archive.read("coco.json"))["images"]) == 4
        tops = {name.split("/")[0] for name in archive.namelist()}
    assert tops >= {"uploads", "labelme", "yolo", "coco", "voc", "label-studio"}
    assert app.server.session.folder.formats == set(FORMATS)

    with page.expect_download() as download:
        app.button("Save prompt").click()
    download.value.save_as(prompt := tmp_path / "dog.pgma")
    assert np.array_equal(pgma.Segmenter.load(prompt)(files[3]).labels, app.mask("scan"))
    page.locator("#prompt-file").set_input_files(tmp_path / "notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt")
    page.locator("#prompt-file").set_input_files(prompt)
    expect(page.locator("#targets")).to_contain_text("1 outside example")


def test_errors_are_beside_the_work_and_a_stopped_server_loses_nothing(start, photos, page):
    app = start(photos).visit()
    alert = page.get_by_role("alert")
    app.drag((30, 40))
    expect(alert).to_contain_text("Name a target first")
    app.button("Find").click()
    expect(alert).to_contain_text("nothing to look for")
    assert alert.bounding_box()["x"] >= sum(map(app.canvas.bounding_box().get, ["x", "width"]))
    app.button("Accept").click()
    expect(alert.last).to_contain_text("Nothing is marked")
    app.add_target("dog")
    app.settle()

    app.server.stop()
    paint(app, RED)
    app.button("Accept").click()
    expect(alert.first).to_contain_text("The server has stopped")
    app.showing("a")
    app = start(photos, port=app.server.port)
    expect(alert).to_have_count(0)
    expect(page.locator(".photo").first).to_contain_text("Changed, not accepted")
    page.reload()
    app.showing("a").button("Accept").click()
    app.settle("1 accepted, 2 to review")
    assert iou(app.mask("a") == 1, inside(RED)) > 0.7


def test_finding_shows_progress_and_stops(start, photos, page, monkeypatch):
    for number in range(300):
        shutil.copy(photos / "b.png", photos / f"more {number}.png")
    gate, write = threading.Semaphore(2), OutputFolder.write_guess
    monkeypatch.setattr(
        OutputFolder, "write_guess", lambda *x: gate.acquire(timeout=30) and write(*x)
    )
    app = start(photos).visit()
    assert page.locator(".photo").count() < 20
    app.add_target("dog")
    paint(app, RED)
    app.button("Accept").click()
    expect(page.locator("#stage")).to_have_text("Finding: 2 of 302")
    app.button("Stop").click()
    expect(page.locator("#stage")).to_have_text("Stopping…")
    gate.release()
    app.settle("1 accepted, 3 to review, 299 not labelled yet")
    assert len((app.out / "scores.csv").read_text().splitlines()) == 5
    app.button("Export").click()
    expect(page.get_by_role("dialog")).to_contain_text("Left out: 299 photos not labelled yet.")


def test_the_brush_on_12_megapixels(start, page, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(Image.new("RGB", (3000, 4000), "blue"), tmp_path / "large" / "big.jpg", exif=exif)
    app = start(tmp_path / "large").visit()
    app.size = (4000, 3000)
    app.add_target("dog")
    app.drag((500, 500), (1500, 500))
    shot = page.screenshot(clip={**app.on_screen(1000, 500), "width": 1, "height": 1})
    red, _, blue = Image.open(io.BytesIO(shot)).getpixel((0, 0))[:3]
    assert red > 100
    assert blue > 100

    page.mouse.move(**app.on_screen(3000, 2000))
    with page.expect_response("**/image?full=true"):
        page.mouse.wheel(0, -750)
    page.mouse.down()
    page.mouse.up()
    page.keyboard.press("Enter")
    app.settle("1 accepted")
    mask = app.mask("big")
    assert mask.shape == (3000, 4000)
    assert 100 < mask[:, 1000].sum() < 200
    assert mask[2000, 3000]
    assert 10 < mask[:, 3000].sum() < 30


def test_another_sites_page_cannot_drive_the_app(start, photos, page):
    app = start(photos)
    # It has even learnt the token. Only its port differs from the app's.
    other = Server(app.server.session.model, [], app.out.parent / "other", 0)
    page.route("**/blank", lambda route: route.fulfill(body="<p>", content_type="text/html"))
    page.goto(f"{other.origin}/blank")
    other.stop()
    with page.expect_response("**/api/find") as answer:
        page.set_content(f'<form method=post action="{app.server.address}api/find"><button>')
        page.locator("button").click()
    assert answer.value.status == 403
    assert not app.server.session.worker.errors


def test_the_command(page, photos, finder_file, tmp_path):
    options = ["--model", finder_file, "--port", "0", "--no-browser", "--out", tmp_path / "out"]
    command = [sys.executable, "-m", "pgma", "app", photos, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            page.goto(next(x for x in server.stderr if x.startswith("Open")).split()[1])
            expect(page.locator(".photo img")).to_have_count(3)
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()
    assert server.returncode == 0
