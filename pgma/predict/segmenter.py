"""Finding prompted targets in new images."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pgma import __version__
from pgma.data.images import ImageLike
from pgma.data.pictures import Picture
from pgma.decoders import Decoded
from pgma.errors import PgmaError
from pgma.limits import MAX_TARGETS, MAX_ZOOM
from pgma.models.cache import FeatureCache
from pgma.models.encoder import digest
from pgma.models.model import Model
from pgma.models.plan import Plan, query_side
from pgma.predict.prompting import Encoding, encode_target
from pgma.predict.result import Result
from pgma.predict.targets import Target
from pgma.predict.zoom import Mosaic, most_zoom, tiles
from pgma.tasks import FSS, Task

Source = ImageLike | Picture


class Segmenter:
    """Targets, encoded once for a model. `model.prompt(...)` makes one.

    - `task`: by default each target gets all the model's pairs that it has inputs for.
    - `assume_present`: promise that every target is in every image, so that no mask is empty.
    - `zoom`: cut images into about `zoom` x `zoom` tiles. By default the examples decide.
    - `cache`: keeps features, for images that come up again.
    """

    def __init__(
        self,
        model: Model,
        *targets: Target | str | Iterable[Target | str],
        task: Task | str | None = None,
        assume_present: bool = False,
        zoom: int | None = None,
        cache: FeatureCache | None = None,
        _stored: Callable[["Segmenter"], list[Encoding] | None] | None = None,
    ) -> None:
        self.targets = _flatten(targets)
        self.names = tuple(t.name or f"target {i}" for i, t in enumerate(self.targets, start=1))
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise PgmaError(f"Two targets are named {twice!r}: put their examples in one target.")
        if zoom is not None and zoom not in range(1, MAX_ZOOM + 1):
            raise PgmaError(f"The zoom is {zoom}: give a whole number from 1 to {MAX_ZOOM}.")
        self.task = FSS if task is None else Task.of(task)
        self.model = _model_for(model, self.task)
        self.assume_present, self.zoom, self._cache = assume_present, zoom, cache
        self.encodings = (_stored(self) if _stored else None) or self._encode()

    def _encode(self) -> list[Encoding]:
        # Targets often share their examples' images.
        cache = self._cache or FeatureCache()
        return [
            encode_target(self.model, target, self.task, name, self.zoom, cache)
            for target, name in zip(self.targets, self.names, strict=True)
        ]

    @property
    def ignored_names(self) -> list[str]:
        """The targets whose text does not describe their examples, which then decide alone."""
        return [n for n, each in zip(self.names, self.encodings, strict=True) if each.name_ignored]

    def __call__(self, image: Source) -> Result:
        """Find the targets in one image."""
        return self._segment([Picture.of(image)])[0]

    def map(
        self,
        images: Iterable[Source],
        batch_size: int | None = None,
        on_error: Callable[[Any, PgmaError], None] | None = None,
    ) -> Iterator[Result]:
        """Find the targets in many images: batched, lazy and in order.

        An image that cannot be read raises in its turn, or goes to `on_error` and is left out.
        """
        if isinstance(images, str | os.PathLike):
            raise PgmaError(f"map takes a list of images: call the segmenter itself on {images}.")
        if batch_size is not None and batch_size < 1:
            raise PgmaError(f"The batch size is {batch_size}: give at least 1.")
        return self._map(iter(images), batch_size or self._batch_size, on_error)

    def _map(
        self,
        images: Iterator[Source],
        batch_size: int,
        on_error: Callable[[Any, PgmaError], None] | None,
    ) -> Iterator[Result]:
        def take() -> list[tuple[Source, Picture | PgmaError]]:
            # Arrays are copied as they come, since a video reader may reuse its buffer.
            return [(each, _attempt(Picture.of, each)) for each in islice(images, batch_size)]

        with ThreadPoolExecutor(min(batch_size, os.cpu_count() or 1)) as pool:

            def begin() -> list[tuple[Source, Any]]:
                return [(each, pool.submit(_attempt, self._decoded, got)) for each, got in take()]

            batch = begin()
            while batch:
                ready = [(source, future.result()) for source, future in batch]
                batch = begin()
                results = iter(self._segment([p for _, p in ready if isinstance(p, Picture)]))
                for source, picture in ready:
                    if isinstance(picture, Picture):
                        yield next(results)
                    elif on_error is None:
                        raise picture
                    else:
                        on_error(source, picture)

    def _decoded(self, picture: Picture) -> Picture:
        layers = {layer for each in self.encodings for layer in each.plan.query_layers}
        for side in self.model.encoder.sides(layers).values():
            picture.pixels(side)
        return picture

    @property
    def _batch_size(self) -> int:
        # An affinity's memory grows with both the batch and the examples.
        most = max(len(target.examples) for target in self.targets)
        return max(self.model.encoder.batch_size // (most // 6 + 1), 1)

    @torch.no_grad()
    def _run(
        self, pictures: Sequence[Picture], prompts: Sequence[tuple[Plan, list[Tensor]]]
    ) -> list[Decoded]:
        """Each prompt on a batch. What depends on the images alone is computed once."""
        shared = self.model.query_inputs([plan for plan, _ in prompts], pictures, self._cache)
        forward = self.model if len(prompts) > 1 else self.model.forward_alone
        outputs = []
        for plan, encoded in prompts:
            values = dict(shared)
            for node, value in zip(plan.prompt_nodes, encoded, strict=True):
                values[node] = value.expand(len(pictures), *value.shape[1:])
            outputs.append(forward(plan, values))
            shared = query_side(values)
        return [Decoded(logits.cpu(), presence.cpu()) for logits, presence in outputs]

    def _segment(self, pictures: Sequence[Picture]) -> list[Result]:
        if not pictures:
            return []
        wholes = self._run(pictures, [(each.plan, each.whole) for each in self.encodings])
        results = []
        for index, picture in enumerate(pictures):
            found = [(logits[index], float(presence[index])) for logits, presence in wholes]
            logits = [_gated(*each) for each in found]
            presences = [presence for _, presence in found]
            self._look_closer(picture, logits, presences)
            if self.assume_present:
                logits = [
                    _not_empty(own if each.zoom == 1 or gated.max() <= 0 else gated)
                    for each, gated, (own, _) in zip(self.encodings, logits, found, strict=True)
                ]
            scores = torch.tensor(presences).sigmoid().tolist()
            results.append(Result(picture, self.names, logits, scores))
        return results

    def _look_closer(self, picture: Picture, logits: list[Tensor], presences: list[float]) -> None:
        """Update the entries of the targets that zoom. Those at one zoom share its tiles."""
        groups = defaultdict(list)
        for index, encoding in enumerate(self.encodings):
            zoom = self.zoom or min(encoding.zoom, most_zoom(picture.size))
            if zoom > 1:
                groups[zoom].append(index)
        for zoom, members in groups.items():
            boxes = tiles(picture.size, zoom)
            mosaics = [Mosaic(picture.size, boxes[0], logits[i].shape[-1]) for i in members]
            prompts = [(self.encodings[i].plan, self.encodings[i].close) for i in members]
            for start in range(0, len(boxes), self._batch_size):
                batch = boxes[start : start + self._batch_size]
                outputs = self._run([picture.crop(box) for box in batch], prompts)
                for index, mosaic, decoded in zip(members, mosaics, outputs, strict=True):
                    for box, tile, presence in zip(batch, *decoded, strict=True):
                        mosaic.add(_gated(tile, float(presence)), box)
                        presences[index] = max(presences[index], float(presence))
            for index, mosaic in zip(members, mosaics, strict=True):
                logits[index] = mosaic.merged(logits[index], zoom)
        picture.release()

    def fingerprint(self) -> str:
        """A digest of all that decides the results."""
        targets = [[t.name, t.text, [each.key for each in t.examples]] for t in self.targets]
        settings = [self.task.to_data(), self.assume_present, self.zoom, self.model.encoder.dtype]
        return digest([__version__, self.model.fingerprint(), targets, settings])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the prompt to one file: its examples' pixels, and their encoding."""
        from pgma.predict.saving import save_prompt

        save_prompt(self, path)

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        model: Model | None = None,
        *,
        device: str | torch.device | None = None,
        precision: str = "auto",
    ) -> "Segmenter":
        """A saved prompt, on the model it was made with, or encoded anew for `model`."""
        from pgma.predict.saving import load_prompt

        return load_prompt(path, model, device, precision)


def _attempt(action: Callable[[Any], Picture], source: Any) -> Picture | PgmaError:
    try:
        return source if isinstance(source, PgmaError) else action(source)
    except PgmaError as error:
        return error


def _gated(logits: Tensor, presence: float) -> Tensor:
    """Logits as they are if the target is present, and else scaled by its chance to be."""
    if presence > 0:
        return logits
    log_probability = F.logsigmoid(logits) + F.logsigmoid(torch.tensor(presence))
    return (log_probability - torch.log1p(-log_probability.exp())).clamp(-12, 0)


def _not_empty(logits: Tensor) -> Tensor:
    return logits + (1 - logits.max()).clamp(min=0)


def _flatten(given: Sequence[Any]) -> tuple[Target, ...]:
    flat = [
        x
        for each in given
        for x in (each if isinstance(each, Iterable) and not isinstance(each, str) else [each])
    ]
    if not flat or not all(isinstance(each, Target | str) for each in flat):
        raise PgmaError("A prompt takes one or more targets: give pgma.Target(name, examples).")
    if len(flat) > MAX_TARGETS:
        raise PgmaError(f"The prompt has {len(flat)} targets: give at most {MAX_TARGETS}.")
    return tuple(Target(each) if isinstance(each, str) else each for each in flat)


def _model_for(model: Model, task: Task) -> Model:
    lacking = [pair for pair in task.pairs if pair not in model.recipe.pairs] if task.exact else []
    if lacking and model.learns:
        raise PgmaError(
            f"{model.name} was not built with the pair {lacking[0]}: choose among `model.task`, or "
            f"add it with `model.extend` and fine-tune."
        )
    return model.extend(*lacking) if lacking else model
