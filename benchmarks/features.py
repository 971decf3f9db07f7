"""Time fitting, zoom, objects, clicks and stacks, at a usual size and at ten times that.

Each goes through the command line, the app and Python, on generated pictures of packed discs.
"""

import argparse
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from app_client import App
from measuring import Cost, measure, run_python
from PIL import Image
from yardstick import yardstick

PITCH, EXAMPLE_SIDE = 44, 400
CLICK, FURTHER_CLICK = (22, 22), (66, 66)


@dataclass(frozen=True)
class Job:
    """One photo of `pixels` and `pages`. Its `examples` have ids, unless they are `clicked`."""

    pixels: float = 1e6
    pages: int = 1
    examples: int = 1
    clicked: bool = False
    zoom: int = 1
    fit: bool = False
    objects: bool = False


JOBS: dict[str, Callable[[int], Job]] = {
    "fitting": lambda times: Job(examples=3 * times, fit=True),
    "zoom": lambda times: Job(times * 1e6, zoom=4),
    "objects": lambda times: Job(times * 1e6, objects=True),
    "clicks": lambda times: Job(times * 1e6, clicked=True),
    "stacks": lambda times: Job(512**2, pages=3 * times),
}


def discs(side: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of discs that touch, and their ids."""
    (row, y), (column, x) = (np.divmod(each, PITCH) for each in np.ogrid[:side, :side])
    out = np.hypot(x - PITCH / 2, 1.3 * (y - PITCH / 2)) / (PITCH / 1.9)
    noise = np.random.default_rng(seed).integers(20, size=(side, side))
    pixels = np.where(out < 1, 220 - 90 * out**3, 30) + noise
    return pixels.astype(np.uint8), ((row * 100 + column + 1) * (out < 1)).astype(np.uint16)


def lay_out(job: Job, root: Path) -> None:
    for part in ("photos", "labelled/images", "labelled/objects"):
        (root / part).mkdir(parents=True)
    pages = np.stack([discs(int(job.pixels**0.5), page)[0] for page in range(job.pages)])
    tifffile.imwrite(root / "photos/a.tif", pages, photometric="minisblack")
    for index in range(job.examples):
        for part, values in zip(("images", "objects"), discs(EXAMPLE_SIDE, index), strict=True):
            Image.fromarray(values).save(root / "labelled" / part / f"{index}.png")


def command(job: Job, root: Path, model: str) -> Cost:
    options = ["--example", root / "photos/a.tif", "--point", "{},{}".format(*CLICK)]
    options = options if job.clicked else ["--examples", root / "labelled", "--no-text"]
    options += ["--model", model, "--zoom", job.zoom, "--fit" if job.fit else "--no-fit"]
    options += ["--assume-present", "--save-prompt", root / "prompt.pgma"]
    options += ["--objects"] * job.objects
    return run_python("-m", "pgma", "segment", root / "photos", "--out", root / "out", *options)


def app(job: Job, root: Path, model: str) -> dict[str, Cost]:
    """From the command's prompt to its results; and then from accepting one to the next guess."""
    if job.objects:
        shutil.copy(root / "labelled/images/0.png", root / "photos/b.png")
    with App(root / "photos", root / "app", model) as client:
        photo = f"photos/{client.ask('GET', 'state')['photos'][0]['id']}"

        def click(*points: tuple[int, int]) -> None:
            client.ask("POST", f"{photo}/outline", {"points": points, "background_points": []})

        def find() -> None:
            client.ask("PUT", "prompt?name=prompt.pgma", (root / "prompt.pgma").read_bytes())
            client.ask("POST", "find")

        def accept() -> None:
            client.ask("GET", f"{photo}/image")
            client.ask("PUT", f"{photo}/example", client.ask("GET", f"{photo}/marks")["marks"])

        if job.clicked:
            first = client.cost(lambda: click(CLICK))
            return {"": first, ", a further one": client.cost(lambda: click(FURTHER_CLICK))}
        costs = {"": client.cost(find)}
        return costs | ({", accepting a result": client.cost(accept)} if job.objects else {})


def python(job: Job, root: Path, model: Any) -> dict[str, Cost]:
    import pgma
    from pgma.data import Picture, read_labelled

    pictures = [Picture(root / "photos/a.tif", page=page) for page in range(job.pages)]
    options = {"zoom": job.zoom, "fit": job.fit, "objects": job.objects, "progress": False}

    def whole() -> None:
        if job.clicked:
            examples = [pgma.Example(pictures[0], points=[CLICK])]
        else:
            examples = pgma.targets_of(read_labelled(root / "labelled"))[0].examples
        segmenter = model.prompt(pgma.Target(None, examples), assume_present=True, **options)
        for result in segmenter.map(pictures):
            _ = result.table() if job.objects else result.labels

    def cost(work: Callable[[], object]) -> Cost:
        def timed() -> float:
            began = time.perf_counter()
            work()
            return time.perf_counter() - began

        return measure(timed)

    costs = {"": cost(whole)}
    if job.clicked:
        further = cost(lambda: pgma.Example(pictures[0], points=[CLICK, FURTHER_CLICK]))
        costs[", a further one"] = further
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", choices=JOBS)
    parser.add_argument("--model", default="fast")
    given = parser.parse_args()
    cases, before = list(itertools.product(given.features or JOBS, (1, 10))), yardstick()
    rows: dict[tuple[str, str], list[Cost]] = {}

    def keep(name: str, interface: str, costs: dict[str, Cost]) -> None:
        for part, cost in costs.items():
            rows.setdefault((name + part, interface), []).append(cost)

    with tempfile.TemporaryDirectory() as scratch:
        # Processes come first: a child's peak memory starts from its parent's.
        for name, times in cases:
            lay_out(job := JOBS[name](times), root := Path(scratch, f"{name}{times}"))
            keep(name, "Command", {"": command(job, root, given.model)})
            keep(name, "App", app(job, root, given.model))
        import pgma

        model = pgma.load(given.model)
        python(Job(), Path(scratch, f"{cases[0][0]}1"), model)  # Loads the backbone.
        for name, times in cases:
            keep(name, "Python", python(JOBS[name](times), Path(scratch, f"{name}{times}"), model))

    print(f"A yardstick is {1000 * (unit := min(before, yardstick())):.0f} ms\n")
    print("| Feature | Through | Yardsticks | At ten times | Peak GB | At ten times |")
    print("|---" * 6 + "|")
    for (name, interface), (usual, large) in sorted(rows.items()):
        figures = (usual.seconds / unit, large.seconds / unit, usual.gigabytes, large.gigabytes)
        print(f"| {name.capitalize()} | {interface} |", *(f"{x:.1f} |" for x in figures))


if __name__ == "__main__":
    main()
