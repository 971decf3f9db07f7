"""Time models through the Python interface, in yardsticks and against their backbones alone."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from mmengine.hooks import Hook
from PIL import Image
from skimage import data
from yardstick import seconds, yardstick

import pgma
from pgma.data import Picture
from pgma.models import RECIPES
from pgma.models.factory import READY
from pgma.registry import split_spec

PHOTOS = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()]


def photos() -> Iterator[np.ndarray]:
    """Real photos that never repeat, so that no cache can help."""
    for shift in itertools.count():
        yield np.roll(PHOTOS[shift % len(PHOTOS)], shift, axis=1)


def example(photo: np.ndarray) -> pgma.Example:
    mask = np.zeros(photo.shape[:2], bool)
    height, width = mask.shape
    mask[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4] = True
    return pgma.Example(photo, mask)


def get_model(name: str, device: str | None, precision: str) -> pgma.Model:
    """A ready model, or a recipe on random backbones, which take the same time."""
    if name in READY:
        model = pgma.load(name, device, precision)
        # The examples here are arbitrary, so their name would be ignored and CLIP never run.
        model.recipe = replace(model.recipe, least_name_recall=0)
        return model
    specs = {role: split_spec(spec) for role, spec in RECIPES[name].backbones.items()}
    random = {r: {"type": kind, **own, "weights": "random"} for r, (kind, own) in specs.items()}
    return pgma.build(name, device, precision, backbones=random)


def labelled_folder(folder: Path, count: int) -> Path:
    for index, photo in zip(range(count), photos(), strict=False):
        for part, array, suffix in (
            ("images", photo, "jpg"),
            ("masks", example(photo).mask, "png"),
        ):
            (folder / part).mkdir(exist_ok=True)
            Image.fromarray(array).save(folder / part / f"{index}.{suffix}")
    return folder


def training_step(model: pgma.Model) -> float:
    """Seconds for a step of six 1-shot episodes with every channel, reading included."""
    marks = []

    class Clock(Hook):
        def after_train_iter(self, *_: object, **__: object) -> None:
            marks.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as scratch:
        labels = pgma.data.read_labelled(labelled_folder(Path(scratch), 8), names={255: "dog"})
        options = {"steps": 4, "batch_size": 6, "tasks": {"fss": 1}, "hold_out": 0, "shots": 1}
        run = Path(scratch, "run")
        pgma.train(model, labels, run, hooks=[Clock()], validations=1, pool=None, **options)
    return float(np.diff(marks).min())


def cases(
    model: pgma.Model, large: Path, text: str | None
) -> dict[str, Callable[[], Callable[[], object]]]:
    """For each case, what prepares it and returns the work to time."""
    stream = photos()

    def prompt(shots: int, targets: int = 1) -> pgma.Segmenter:
        examples = [example(next(stream)) for _ in range(shots)]
        return model.prompt(pgma.Target(f"t{i}", examples, text) for i in range(targets))

    def query(shots: int, targets: int = 1, source: Path | None = None) -> Callable[[], object]:
        segmenter = prompt(shots, targets)
        return lambda: segmenter(source or next(stream)).labels

    def backbones() -> Callable[[], object]:
        sides = model.encoder.sides(prompt(1).encodings[0].plan.query_layers)
        picture = Picture(next(stream))
        inputs = {role: picture.pixels(side)[None].to(model.device) for role, side in sides.items()}

        def work() -> None:
            for role, pixels in inputs.items():
                model.encoder.run(role, pixels)
            if model.device.type == "cuda":
                torch.cuda.synchronize()

        return work

    def mapped() -> Callable[[], object]:
        segmenter = prompt(1)
        count = 2 * model.encoder.batch_size
        return lambda: [each.labels for each in segmenter.map(itertools.islice(stream, count))]

    return {
        "backbones": backbones,
        "query": lambda: query(1),
        "episode": lambda: lambda: prompt(1)(next(stream)).labels,
        "5-shots": lambda: query(5),
        "50-shots": lambda: query(50),
        "20-targets": lambda: query(1, 20),
        "24-megapixels": lambda: query(1, source=large),
        "map": mapped,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(RECIPES))
    parser.add_argument("--cases", help="separated by commas; by default all, and `training`")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-text", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--precision", default="auto")
    given = parser.parse_args()

    before, times = yardstick(), {}
    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch, "large.jpg")
        Image.fromarray(PHOTOS[1]).resize((6000, 4000)).save(large, quality=92)
        for name in given.models:
            model = get_model(name, given.device, given.precision)
            known = cases(model, large, None if given.no_text else "dog")
            chosen = given.cases.split(",") if given.cases else [*known, "training"]
            for case in dict.fromkeys(["backbones", *chosen]):
                if case in known:
                    images = 2 * model.encoder.batch_size if case == "map" else 1
                    repeats = max(given.repeats // images, 1)
                    times[name, case] = seconds(known[case](), repeats) / images
                elif case == "training" and model.learns:
                    times[name, case] = training_step(model)
    unit = min(before, yardstick())

    print(f"Yardstick {1000 * unit:.0f} ms; {model.device}, {model.encoder.dtype}\n")
    print("| Model | Work | ms | Yardsticks | Times its backbones |\n|---|---|---|---|---|")
    for (name, case), taken in times.items():
        ratio = taken / times[name, "backbones"]
        print(f"| `{name}` | {case} | {1000 * taken:.0f} | {taken / unit:.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
