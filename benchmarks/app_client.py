"""`pgma app` in a process of its own, asked as its page asks it."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from urllib.request import Request, urlopen

from measuring import Cost, measure


class App:
    def __init__(self, photos: Path, out: Path, model: str) -> None:
        arguments = ["-m", "pgma", "app", photos, "--out", out, "--model", model, "--no-browser"]
        self.process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE)

    def __enter__(self) -> Self:
        addresses = (re.search(r"http://\S+", line.decode()) for line in self.process.stderr)
        self.address = next(filter(None, addresses))[0]
        self.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()

    def ask(self, method: str, path: str, body: Any = None) -> Any:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        with urlopen(Request(f"{self.address}api/{path}", data, headers, method=method)) as answer:
            return json.load(answer) if "json" in answer.headers["Content-Type"] else answer.read()

    def wait(self) -> None:
        while self.ask("GET", "jobs")["jobs"]:
            time.sleep(0.05)

    def cost(self, work: Callable[[], object]) -> Cost:
        """The server's, until it has finished all that some requests began."""

        def timed() -> float:
            began = time.perf_counter()
            work()
            self.wait()
            return time.perf_counter() - began

        cost = measure(timed, self.process.pid)
        if errors := self.ask("GET", "state")["errors"]:
            raise RuntimeError(errors)
        return cost
