"""The app's server in a thread, and its page as a user works it."""

import tempfile
import threading
from pathlib import Path

import numpy as np
import uvicorn
from PIL import Image
from playwright.sync_api import expect

from pgma.app.server import build_app, folder_token, listen
from pgma.labelling.session import Session


class Server:
    def __init__(self, model, folders, out, port):
        self.session, socket = Session(model, folders, out), listen(port)
        self.port, token = socket.getsockname()[1], folder_token(self.session.records.folder)
        self.origin = f"http://127.0.0.1:{self.port}"
        self.address = f"{self.origin}/{token}/"
        app = build_app(self.session, token, Path(tempfile.mkdtemp(dir=out.parent)))
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        self._thread = threading.Thread(target=self._server.run, args=[[socket]])
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()
        self.session.close()


class App:
    """Points are in the open photo's pixels. It is `size`, and fitted to the canvas."""

    size = (120, 90)

    def __init__(self, page, server):
        self.page, self.server, self.out = page, server, server.session.records.out
        self.canvas = page.locator("#canvas")

    def visit(self):
        self.page.goto(self.server.address)
        return self.showing("")

    def showing(self, name):
        if name:
            expect(self.page.locator("#photo-name")).to_have_text(name)
        expect(self.canvas).to_have_attribute("aria-busy", "false")
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def open(self, name):
        self.page.locator(f'.photo[title="{name}"]').click()
        return self.showing(name)

    def add_target(self, name):
        self.page.get_by_label("A new target's name").fill(name)
        self.page.keyboard.press("Enter")

    def settle(self, summary=None):
        """Wait until the page has sent every change, and the server has nothing left to do."""
        self.page.evaluate(
            """async () => {
                const { isSending } = await import("./api.js");
                while (isSending()) await new Promise(requestAnimationFrame);
            }"""
        )
        self.server.session.worker.wait()
        if summary:
            expect(self.page.locator("#stage")).to_have_text(summary)

    def on_screen(self, x, y):
        box, (width, height) = self.canvas.bounding_box(), self.size
        scale = min((box["width"] - 24) / width, (box["height"] - 24) / height)
        return {
            "x": box["x"] + box["width"] / 2 + (x - width / 2) * scale,
            "y": box["y"] + box["height"] / 2 + (y - height / 2) * scale,
        }

    def drag(self, *points):
        first, *rest = (self.on_screen(*point) for point in points)
        self.page.mouse.move(**first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(**point)
        self.page.mouse.up()

    def click(self, x, y, *keys):
        """With the Click tool, until its outline has come."""
        point, box = self.on_screen(x, y), self.canvas.bounding_box()
        self.canvas.click(position={axis: point[axis] - box[axis] for axis in "xy"}, modifiers=keys)
        expect(self.canvas).not_to_contain_class("waiting")

    def is_marked(self, x, y):
        """Whether the page shows a mark there."""
        return self.page.locator("canvas.marks").evaluate(
            """async (canvas, { x, y }) => {
                await new Promise(requestAnimationFrame);
                const { left, top } = canvas.getBoundingClientRect();
                return canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data[3] > 0;
            }""",
            self.on_screen(x, y),
        )

    def mask(self, name):
        return np.asarray(Image.open(self.out / f"{name}.png"))
