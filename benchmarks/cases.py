"""Each piece of work that is timed, through the interface that users call."""

import itertools
import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from huggingface_hub.constants import HF_HOME
from inputs import CAT, PHOTOS, example, get_model, labelled_folder, photos
from measuring import Cost, measure, run_python, seconds
from mmengine.hooks import Hook
from PIL import Image

import pgma
from pgma.data import Picture, read_labelled
from pgma.hardware import batch_size
from pgma.predict.encoder import from_bytes
from pgma.storage.loading import READY

EPISODES_A_STEP, BATCHES = 6, (64, 128)
NAMES = ["cat", *(f"thing {index}" for index in range(19))]


class Cases:
    """One model's cases. Each gives the cost of one image, or of one step for `training`."""

    def __init__(
        self,
        name: str,
        scratch: Path,
        *,
        device: str | None,
        precision: str,
        compiled: bool,
        text: bool,
        repeats: int,
        count: int,
    ) -> None:
        self.name, self.scratch, self.repeats, self.count = name, scratch, repeats, count
        self.model = get_model(name, device, precision)
        self.text = "cat" if text else None
        self.stream = photos()
        self.flags = ["--device", self.model.device, "--precision", precision]
        self.flags += ["--no-text"] * (not text) + ["--compile"] * compiled
        if compiled:
            self.model.compile()

    def by_name(self) -> dict[str, Callable[[], Cost | None]]:
        # The commands come first: a child's peak memory starts from its parent's.
        return {
            "first-result": partial(self.command, 1, tries=3),
            "converting": self.converting,
            "segment": partial(self.command, self.count),
            "backbones": self.backbones,
            "query": self.query,
            "episode": self.episode,
            "prompting": lambda: measure(lambda: seconds(self.prompt, self.repeats)),
            "fitting": lambda: _once(partial(self.prompt, shots=10, fit=True), 1),
            "5-shots": partial(self.query, shots=5),
            "50-shots": partial(self.query, shots=50),
            "20-targets": partial(self.query, targets=20),
            "20-targets-apart": partial(self.query, targets=20, apart=True),
            "24-megapixels": self.large_photo,
            "map": self.mapped,
            "batch": self.batched,
            "evaluation": self.evaluation,
            "evaluation-whole": partial(self.evaluation, zoom=1),
            "onnx": self.exported,
            "training": self.training,
        }

    def prompt(
        self, shots: int = 1, targets: int = 1, apart: bool = False, fit: bool = False
    ) -> pgma.Segmenter:
        """Each target has its own name and masks, on the same images unless they are `apart`."""
        shown = [list(itertools.islice(self.stream, shots)) for _ in range(targets if apart else 1)]
        chosen = [
            pgma.Target(f"t{i}", [example(x, i) for x in own], self.text and NAMES[i])
            for i, own in zip(range(targets), itertools.cycle(shown))
        ]
        # Only a find is redrawn, so a model that does that must have one in every photo.
        return self.model.prompt(
            chosen, fit=fit, progress=False, assume_present=bool(self.model.recipe.redrawing)
        )

    def backbones(self) -> Cost:
        backbones, device = self.model.backbones, self.model.device
        layers = backbones.by_role(self.prompt().encodings[0].plan.query_layers)
        picture = Picture(next(self.stream))
        inputs = {role: picture.pixels(backbones[role].size)[None].to(device) for role in layers}

        def work() -> None:
            with torch.no_grad(), self.model.autocast():
                for role, pixels in inputs.items():
                    backbones[role](from_bytes(pixels), layers[role])
            if device.type == "cuda":
                torch.cuda.synchronize()

        return measure(lambda: seconds(work, self.repeats))

    def query(self, source: Path | None = None, **sizes: Any) -> Cost:
        def work() -> float:
            segmenter = self.prompt(**sizes)
            return seconds(lambda: segmenter(source or next(self.stream)).labels, self.repeats)

        return measure(work)

    def episode(self) -> Cost:
        return measure(
            lambda: seconds(lambda: self.prompt()(next(self.stream)).labels, self.repeats)
        )

    def large_photo(self) -> Cost:
        file = self.scratch / "large.jpg"
        Image.fromarray(PHOTOS[1]).resize((6000, 4000)).save(file, quality=92)
        return self.query(source=file)

    def mapped(self) -> Cost:
        segmenter, batch = self.prompt(), batch_size(self.model.device)
        arrays = list(itertools.islice(self.stream, max(self.count // 4 // batch, 2) * batch))
        list(segmenter.map(arrays[:batch]))
        return _once(lambda: sum(each.labels.any() for each in segmenter.map(arrays)), len(arrays))

    def batched(self) -> Cost | None:
        """Queries that are on a GPU already, from bytes to logits, at the best batch size."""
        if (model := self.model).device.type != "cuda":
            return None
        (encoding,) = self.prompt().encodings
        plan, side = encoding.plan, model.backbones["visual"].size

        def work(pixels: torch.Tensor) -> None:
            with torch.no_grad(), model.autocast():
                features = model.backbones(from_bytes(pixels), plan.query_layers)
                values = model.query_inputs([plan], features)
                for node, value in zip(plan.prompt_nodes, encoding.whole, strict=True):
                    values[node] = value.expand(len(pixels), *value.shape[1:])
                model.run(plan, values)
            torch.cuda.synchronize()

        shown = itertools.islice(self.stream, max(BATCHES))
        pixels = torch.stack([Picture(each).pixels(side) for each in shown]).to(model.device)
        return measure(lambda: min(seconds(partial(work, pixels[:n]), 5) / n for n in BATCHES))

    @cached_property
    def folder(self) -> Path:
        """Half as many photos again as `count`, all of one class."""
        return labelled_folder(self.scratch / "labelled", max(self.count * 3 // 2, 8))

    def command(self, count: int, tries: int = 1, out: str = "out") -> Cost:
        model: object = self.name
        if self.name not in READY:
            self.model.save(model := self.scratch / "model.safetensors")
        files = [self.folder / "images" / f"{index}.jpg" for index in range(count)]
        options = ["--example", self.folder / f"images/{CAT}.jpg", "--name", "cat"]
        options += ["--mask", self.folder / f"masks/{CAT}.png", "--model", model, *self.flags]
        taken, memory = min(
            run_python("-m", "pgma", "segment", *files, "--out", self.scratch / own, *options)
            for own in (f"{out}-{count}-{index}" for index in range(tries))
        )
        return Cost(taken / count, memory)

    def converting(self) -> Cost | None:
        """The first result ever, with nothing kept on disk but the downloaded weights."""
        if self.model.device.type != "cpu":
            return None
        with patch.dict(os.environ, XDG_CACHE_HOME=str(self.scratch), HF_HOME=HF_HOME):
            return self.command(1, out="cold")

    def evaluation(self, zoom: int | None = None) -> Cost:
        """Ten episodes for every three images."""
        labels = read_labelled(self.folder, names={255: "cat"})
        images = len(labels.samples)
        self.prompt()
        options = {"episodes": images * 10 // 3, "text": bool(self.text), "progress": False}
        return _once(lambda: pgma.evaluate(self.model, labels, zoom=zoom, **options), images)

    def exported(self) -> Cost | None:
        if self.model.device.type != "cpu" or not find_spec("onnxruntime"):
            return None
        import onnxruntime

        from pgma.export import export

        model, file = get_model(self.name, "cpu", "fp32"), self.scratch / "model.onnx"
        target = pgma.Target("cat", [example(PHOTOS[CAT])], self.text)
        export(model.prompt(target), file, built_in=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(file, options)

        def work() -> None:
            picture = Picture(next(self.stream))
            feeds = {x.name: picture.pixels(x.shape[1])[None].numpy() for x in session.get_inputs()}
            session.run(None, feeds)

        return measure(lambda: seconds(work, self.repeats))

    def training(self) -> Cost | None:
        """Fresh 1-shot episodes with every channel, reading included. On a GPU, one of a batch."""
        if not self.model.learns:
            return None
        marks = []

        class Clock(Hook):
            def after_train_iter(self, *_: object, **__: object) -> None:
                marks.append(time.perf_counter())

        on_gpu = self.model.device.type == "cuda"
        batch, unit = (min(BATCHES),) * 2 if on_gpu else (EPISODES_A_STEP, 1)
        options = {"steps": 50 if on_gpu else 3, "workers": 8 if on_gpu else 0, "hooks": [Clock()]}
        options |= {"batch_size": batch, "tasks": {"fss": 1}, "shots": 1, "pool": None}
        options |= {"hold_out": 0, "validations": 1, "progress": False}
        labels = read_labelled(self.folder, names={255: "cat"})

        def work() -> float:
            pgma.train(self.model, labels, self.scratch / "run", **options)
            return float(np.quantile(np.diff(marks), 0.5, method="lower")) / unit

        return measure(work)


def _once(work: Callable[[], object], images: int) -> Cost:
    def each() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) / images

    return measure(each)
