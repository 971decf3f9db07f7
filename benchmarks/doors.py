"""Time the command line, start-up and evaluation, and measure memory, each against a reference."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from speed import PHOTOS, get_model, labelled_folder
from yardstick import seconds

import pgma
from pgma.data import Picture, read_labelled


def run(*arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes of a Python process, on Linux."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def best(*arguments: object) -> float:
    return min(run(*arguments)[0] for _ in range(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="base")
    parser.add_argument("--photos", type=int, default=200)
    given = parser.parse_args()
    scratch = tempfile.TemporaryDirectory()
    root = labelled_folder(Path(scratch.name), given.photos)
    files = sorted((root / "images").iterdir())
    first = [root / "images" / "2.jpg", root / "masks" / "2.png"]  # the cat
    shown = ["--example", first[0], "--mask", first[1], "--name", "cat", "--model", given.model]

    def segment(source: Path, out: str, *options: object) -> tuple[float, float]:
        return run("-m", "pgma", "segment", source, "--out", root / out, *(options or shown))

    # These come first: a child's peak memory starts from its parent's.
    Image.fromarray(PHOTOS[1]).resize((8660, 5774)).save(large := root / "large.jpg")
    things = "cup saucer spoon table coffee foam wood shadow handle rim plate mug metal drink cloth"
    names = [each for name in [*things.split(), *"abcde"] for each in ("--name", name)]
    large_memory = segment(large, "large", *names, "--model", given.model)[1]
    one, one_memory = min(segment(files[1], out) for out in ("a", "b"))
    whole, whole_memory = segment(root / "images", "all")

    model = pgma.load(given.model)
    segmenter = model.prompt(pgma.Target("cat", [pgma.Example(*first)]))
    assert not segmenter.ignored_names
    arrays = [np.asarray(Image.open(file)) for file in files]
    in_memory = timed(lambda: [each.labels for each in segmenter.map(arrays)])
    layers = segmenter.encodings[0].plan.query_layers
    encoding = seconds(lambda: model.encoder([Picture(file) for file in files[:4]], layers), 1) / 4
    model = get_model(given.model, None, "auto")
    model.prompt("dog")(arrays[0])
    labels, episodes = read_labelled(root, names={255: "dog"}), given.photos * 10 // 3
    scoring = timed(lambda: pgma.evaluate(model, labels, episodes=episodes))

    imports = best("-c", "import torch, timm, open_clip")
    helping = best("-m", "pgma", "--help") / best("-c", "import torch")
    count = len(files)
    rows = {
        "`pgma --help`, against importing torch": helping,
        "First result, against importing torch, timm and open_clip": one / imports,
        f"`pgma segment` on {count} photos, against `map`": whole / in_memory,
        "The same, after the first photo": (whole - one) / in_memory * count / (count - 1),
        f"Scoring {episodes} episodes, against encoding their images": scoring / encoding / count,
        f"Peak memory for {count} photos, against one": whole_memory / one_memory,
        "Peak gigabytes for 50 megapixels and 20 targets": large_memory,
    }
    print(
        f"| `{given.model}` | |\n|---|---|",
        *(f"| {k} | {x:.2f} |" for k, x in rows.items()),
        sep="\n",
    )


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
