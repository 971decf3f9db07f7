"""Finding prompted targets in new images."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from pgma import __version__
from pgma.data.pictures import Picture
from pgma.decoders import Decoded
from pgma.errors import PgmaError
from pgma.files import digest
from pgma.hardware import Batcher, Device
from pgma.hardware import batch_size as device_batch
from pgma.limits import MAX_TARGETS, MAX_ZOOM
from pgma.models import Model
from pgma.objects import Splitter
from pgma.predict.cache import FeatureCache
from pgma.predict.completion import complete
from pgma.predict.encoder import Encoder
from pgma.predict.fit_choice import Fit, fit_prompt, is_scattered
from pgma.predict.fitted import Fitted
from pgma.predict.prompting import Encoding, encode_target, predicting, sharing
from pgma.predict.querying import look_again, look_closer, run_prompts
from pgma.predict.reading import Source, read_ahead
from pgma.predict.redrawing import redraw
from pgma.predict.result import Result
from pgma.predict.saving import pack_targets, stored_encodings, unpack_targets
from pgma.predict.splitting import make_splitters, pack_splitters, split_result
from pgma.predict.targets import Target
from pgma.predict.zoom import gated, not_empty
from pgma.registry import Spec
from pgma.storage import fingerprint
from pgma.storage.prompts import SavedPrompt, read_prompt, write_prompt
from pgma.tasks import FSS, Preset, Task

# Enough to keep an image's tiles from the decoder's pass until the head's.
SHARED_GIGABYTES = 0.5


class Segmenter:
    """Targets, encoded once for a model. `model.prompt(...)` makes one.

    - `task`: by default the model's `fss`. Each target gets the pairs that it has inputs for.
    - `assume_present`: promise that every target is in every image, so that no mask is empty.
    - `zoom`: cut images into about `zoom` x `zoom` tiles. By default the examples decide.
    - `fit`: whether to fit a small head on the examples' masks, or which. "auto" does where that
      helps. `fitted` is then that head, or None.
    - `objects`: whether to cut each target into objects, or with which splitter.
    - `warm_start`: an earlier prompt for the same targets, whose head and splitters go on learning.
    - `cache`: keeps features, for images that come up again.
    - `progress`: whether fitting shows a bar.
    """

    splitters: list[Splitter]

    def __init__(
        self,
        model: Model,
        *targets: Target | str | Iterable[Target | str],
        task: Task | str | None = None,
        assume_present: bool = False,
        zoom: int | None = None,
        fit: Fit = "auto",
        objects: Spec | bool = False,
        warm_start: Segmenter | None = None,
        cache: FeatureCache | None = None,
        progress: bool = True,
        _saved: SavedPrompt | None = None,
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
        self.assume_present, self.zoom, self.fit = assume_present, zoom, fit
        self.objects = objects
        same = warm_start and warm_start.model is self.model and warm_start.names == self.names
        start = warm_start if same else None
        earlier = start.splitters if start and start.objects == objects else ()
        self.splitters = make_splitters(
            self.model, objects, self.targets, _saved.tensors if _saved else None, progress, earlier
        )
        self._encoder = Encoder(self.model, cache)
        # An affinity's memory grows with both the batch and the examples.
        most = max(len(target.examples) for target in self.targets)
        self._batcher = Batcher(max(device_batch(model.device) // (most // 6 + 1), 1))
        saved = _saved and replace(_saved, model=self.model)
        if saved and (stored := stored_encodings(saved, self.targets)):
            self.encodings, self.fitted = sharing(stored), Fitted.unpack(saved)
            return
        self.encodings, self.fitted = self._encode(cache, start.fitted if start else None, progress)

    def _encode(
        self, cache: FeatureCache | None, start: Fitted | None, progress: bool
    ) -> tuple[list[Encoding], Fitted | None]:
        # Targets often share their examples' images.
        encoder, task = Encoder(self.model, cache or FeatureCache()), self.model.task_for(self.task)
        targets = [complete(encoder, each, task, progress) for each in self.targets]

        def encode(place: int, zoom: int | None) -> Encoding:
            with predicting(self.model):
                return encode_target(encoder, targets[place], task, self.names[place], zoom)

        encodings = [encode(place, self.zoom) for place in range(len(targets))]
        fitted = fit_prompt(
            encoder, task, targets, encodings,
            fit=self.fit, zoom=self.zoom, start=start, progress=progress,
        )  # fmt: skip
        # The head's tiles pass the backbone anyway, so the decoder may as well read them.
        if fitted and fitted.plan.zoom == 2:
            for place in fitted.plan.places:
                if encodings[place].zoom == 1 and is_scattered(targets[place], task):
                    encodings[place] = encode(place, 2)
        return sharing(encodings), fitted

    def with_objects(self, objects: Spec | bool = True, *, progress: bool = True) -> Segmenter:
        """This prompt with another setting of `objects`. The targets are not encoded again."""
        other = copy.copy(self)
        other.objects = objects
        other.splitters = make_splitters(self.model, objects, self.targets, None, progress)
        return other

    @property
    def ignored_names(self) -> list[str]:
        """The targets whose text does not describe their examples, which then decide alone."""
        return [n for n, each in zip(self.names, self.encodings, strict=True) if each.name_ignored]

    def __call__(self, image: Source) -> Result:
        """Find the targets in one image."""
        return next(self._segment([Picture.of(image)], self._batcher))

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
        batcher = Batcher(batch_size) if batch_size else self._batcher
        return self._map(iter(images), batcher, on_error)

    def _map(
        self,
        images: Iterator[Source],
        batcher: Batcher,
        on_error: Callable[[Any, PgmaError], None] | None,
    ) -> Iterator[Result]:
        sides = self._encoder.sides(x for each in self.encodings for x in each.plan.query_layers)
        for ready in read_ahead(images, batcher.size, sides.values()):
            results = self._segment([x for _, x in ready if isinstance(x, Picture)], batcher)
            for source, picture in ready:
                if isinstance(picture, Picture):
                    yield next(results)
                elif on_error is None:
                    raise picture
                else:
                    on_error(source, picture)

    def _segment(self, pictures: Sequence[Picture], batcher: Batcher) -> Iterator[Result]:
        prompts = [(each.plan, each.whole) for each in self.encodings]
        encoder = self._encoder
        if self.fitted and encoder.cache is None:
            encoder = Encoder(self.model, FeatureCache(gigabytes=SHARED_GIGABYTES))
        for batch, wholes in batcher.run(pictures, lambda x: run_prompts(encoder, x, prompts)):
            for index, picture in enumerate(batch):
                found = [Decoded(x[index], y[index]) for x, y in wholes]
                yield self._result(encoder, picture, found)

    def _result(self, encoder: Encoder, picture: Picture, found: Sequence[Decoded]) -> Result:
        presences = [float(each.presence) for each in found]
        logits = [gated(each.logits, float(each.presence)) for each in found]
        look_closer(encoder, self._batcher, picture, self.encodings, self.zoom, logits, presences)
        if self.assume_present:
            logits = [
                not_empty(whole.logits if each.zoom == 1 or own.max() <= 0 else own)
                for each, own, whole in zip(self.encodings, logits, found, strict=True)
            ]
        if self.zoom is None:
            fitted = self.fitted.plan.places if self.fitted else ()
            look_again(encoder, picture, self.encodings, logits, but=fitted)
        if self.fitted:
            logits = self.fitted.refine(encoder, picture, logits)
        if self.model.recipe.redrawing:
            # What needs tiles is finer than SAM's grid.
            logits = [
                own if each.zoom > 1 else redraw(self.model, picture, own)
                for each, own in zip(self.encodings, logits, strict=True)
            ]
            picture.release()
        logits = list(map(not_empty, logits)) if self.assume_present else logits
        scores = torch.tensor(presences).sigmoid().tolist()
        result = Result(picture, self.names, logits, scores, self.model.recipe.certainty)
        return split_result(result, self.splitters, self.assume_present) if self.objects else result

    def fingerprint(self) -> str:
        """A digest of all that decides the results."""
        targets = [[t.name, t.text, [each.key for each in t.examples]] for t in self.targets]
        task = self.model.task_for(self.task).to_data()
        settings = [task, self.assume_present, self.zoom, self.model.compute_dtype]
        settings += [self.fitted.key] if self.fitted else []
        settings += [{"objects": self.objects}] if self.objects else []
        return digest([__version__, fingerprint(self.model), targets, settings])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the prompt to one file: its examples' pixels, their encoding, and any head."""
        header, tensors = pack_targets(self.model, self.targets, self.encodings)
        header |= {"assume_present": self.assume_present, "zoom": self.zoom, "fit": self.fit}
        header, tensors = (
            header | {"objects": self.objects},
            tensors | pack_splitters(self.splitters),
        )
        if self.fitted:
            entries, weights = self.fitted.pack()
            header, tensors = header | entries, tensors | weights
        write_prompt(path, SavedPrompt(self.model, self.task, header, tensors))

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        model: Model | None = None,
        *,
        device: Device = None,
        precision: str = "auto",
    ) -> Segmenter:
        """A saved prompt, on the model it was made with, or encoded anew for `model`."""
        saved = read_prompt(path, model, device, precision)
        return Segmenter(
            saved.model,
            unpack_targets(saved, f"An example in {path}"),
            task=saved.task,
            assume_present=saved.header["assume_present"],
            zoom=saved.header["zoom"],
            fit=saved.header["fit"],
            objects=saved.header.get("objects", False),
            _saved=saved,
        )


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
    """The model, with any pairs of the task that it lacks if it has nothing to train."""
    if model.learns or isinstance(task, Preset):
        return model
    lacking = [pair for pair in task if pair not in model.recipe.pairs]
    return model.extend(*lacking) if lacking else model
