"""The contact sheet and the app, in a real browser."""

import io
import shutil
import socket
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from tiny import BLUE, example, iou, save, scene

import pgma

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1300, "height": 950})
        page.outside = []

        def only_this_machine(route):
            if route.request.url.startswith(("http://127.0.0.1:", "file:")):
                return route.continue_()
            page.outside.append(route.request.url)
            return route.abort()

        page.route("**/*", only_this_machine)
        yield page
        browser.close()


def test_contact_sheet(page, finder, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    save(scene(1)[0], tmp_path / "in" / "a sure #1.png")
    save(scene(2, [(160, 100, 100)])[0], tmp_path / "in" / "b unsure 50%.png")
    (tmp_path / "in" / "<b>broken.jpg").touch()
    pgma.label_folder(
        finder.prompt(pgma.Target(name, [example()])), tmp_path / "in", tmp_path / "out"
    )
    page.goto((tmp_path / "out" / "index.html").as_uri(), wait_until="networkidle")
    page.screenshot(path=tmp_path / "sheet.png")
    unsure, sure = page.locator("figcaption").all_inner_texts()
    assert unsure.startswith("b unsure 50%")
    assert name in sure
    assert page.evaluate("[...document.images].map(each => each.naturalWidth)") == [120, 120]
    page.get_by_text("1 skipped").click()
    expect(page.get_by_text("<b>broken.jpg")).to_be_visible()

    large = page.locator("figure:target")
    page.locator("img").first.click()
    expect(large).to_contain_text("b unsure 50%")
    assert large.locator("img").bounding_box()["height"] > 700
    page.keyboard.press("ArrowRight")
    expect(large).to_contain_text("2 of 2")
    page.screenshot(path=tmp_path / "large.png")
    large.get_by_text("Previous").click()
    expect(large).to_contain_text("1 of 2")
    page.keyboard.press("Escape")
    expect(large).to_have_count(0)


@pytest.fixture
def app(finder_file):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--model", finder_file, "--port", str(port), "--no-browser"]
    server = subprocess.Popen([sys.executable, "-m", "pgma", "app", *options])
    for _ in range(240):
        with socket.socket() as probe:
            if server.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.5)
    yield f"http://127.0.0.1:{port}"
    server.terminate()
    server.wait()


def open_with_example(page, app, image):
    # The editor drops an upload that comes before its canvas is ready, and shows no sign of when.
    for patience in (1500, 4000, 10_000, 20_000):
        page.goto(app)
        page.locator("#editor canvas").first.wait_for(state="attached")
        page.wait_for_timeout(patience)
        page.locator("#editor input[type=file]").set_input_files(image)
        page.wait_for_timeout(patience)
        seen = np.asarray(Image.open(io.BytesIO(page.locator("#editor").screenshot())))
        if (seen[..., :3] == 128).all(axis=-1).mean() > 0.2:
            return
    pytest.fail("the editor never showed the example")


def test_app(page, app, tmp_path):
    shown = np.full((300, 400, 3), 128, np.uint8)
    shown[135:165, 100:300] = (220, 30, 30)
    photos = [
        save(scene(1)[0], tmp_path / "red.png"),
        save(scene(2, [BLUE])[0], tmp_path / "blue.png"),
    ]
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    open_with_example(page, app, save(shown, tmp_path / "example.png"))
    page.locator("#photos input[type=file]").set_input_files(photos)
    page.get_by_label("Brush", exact=True).click()
    page.wait_for_timeout(1500)
    box = page.locator("#editor canvas").first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x - 80, y)
    page.mouse.down()
    page.mouse.move(x + 80, y, steps=8)
    page.mouse.up()
    page.wait_for_timeout(1000)
    page.screenshot(path=tmp_path / "brushed.png")

    page.get_by_role("button", name="3. Find").click()
    expect(page.locator("#results img")).to_have_count(2)
    expect(page.locator("#examples img")).to_have_count(1)
    files = {}
    for name in ("masks.zip", "prompt.pgma"):
        with page.expect_download() as download:
            page.locator(f"#files a[download='{name}']").click()
        files[name] = download.value.path()
    with zipfile.ZipFile(files["masks.zip"]) as archive, archive.open("red.png") as file:
        mask = np.asarray(Image.open(file))
    assert iou(mask == 1, scene(1)[1] == 1) > 0.7
    assert np.array_equal(pgma.Segmenter.load(files["prompt.pgma"])(photos[0]).labels, mask)

    page.locator("#results img").nth(1).click()
    page.wait_for_timeout(3000)
    page.screenshot(path=tmp_path / "found.png")
    page.get_by_role("button", name="Add as not containing it").click()
    expect(page.locator("#examples img")).to_have_count(2)
    assert page.outside == []
