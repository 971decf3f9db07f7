"""`pgma.train`."""

import math
import os
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pgma import processes
from pgma.data.episodes import seeded, usable_classes
from pgma.data.labelled import LabelledSet, class_identity
from pgma.data.sources import as_labelled
from pgma.engine.earlier_runs import as_begun
from pgma.engine.evaluation import evaluate
from pgma.engine.feeds import Feed
from pgma.engine.lessons import Curriculum
from pgma.engine.pool import PooledFeed, only_decoder_learns
from pgma.engine.run_folder import RunFolder
from pgma.engine.settings import Settings
from pgma.errors import PgmaError
from pgma.models import FeatureCache, Model
from pgma.models.encoder import digest
from pgma.models.saving import read_weights
from pgma.progress import progress_bar

Data = LabelledSet | str | os.PathLike[str]


def train(
    model: Model,
    data: Data | Sequence[Data],
    out: str | os.PathLike[str] | None = None,
    *,
    unseen: Collection[str] = (),
    cache: FeatureCache | None = None,
    hooks: Sequence[Any] = (),
    workers: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train or fine-tune a model in place, and return it with its best weights.

    - `data`: labelled sets or paths. An episode's images all come from one of them.
    - `out`: the run's folder; by default a new one in `runs/`. The same call again resumes it.
    - `unseen`: classes that are never targets, under any spelling.
    - `hooks`: mmengine hooks, or their configs. `workers`: processes that read images.
    - `settings`: see `pgma.engine.settings.Settings`.
    """
    from pgma.engine.runner import Supervisor, run

    if not model.learns:
        raise PgmaError(f"{model.name} has nothing to train: use a decoder with parameters.")
    given_model = model
    model, start = as_begun(model, RunFolder(out) if out else None)
    # What an added part learns from may be whole affinities, too large to keep unasked.
    defaults = {**model.recipe.training, **({} if only_decoder_learns(model) else {"pool": None})}
    chosen = Settings.of(defaults, settings)
    given = data if isinstance(data, list | tuple) else [data]
    sets = [as_labelled(each, "train") for each in given]  # type: ignore[arg-type]
    rank, count = processes.join()

    held_classes = [] if isinstance(chosen.hold_out, int | float) else list(chosen.hold_out)
    training, held = _split(sets, chosen, unseen)
    barred = [*unseen, *held_classes]
    if all(x.classes >= set(each.classes) for each in training for x in each.samples):
        # With no absence to learn from, presence would only learn to say yes.
        chosen = replace(chosen, absent=0.0)
    curriculum = Curriculum(model, training, chosen)
    classes = sorted({name for each in training for name in usable_classes(each.without(barred))})
    if not classes:
        raise PgmaError("Every class is held out or unseen: leave at least one to train on.")
    images = {sample.image for each in training for sample in each.samples}
    steps = chosen.steps or math.ceil(chosen.epochs * len(images) / chosen.batch_size / count)
    feed = (PooledFeed if chosen.pool else Feed)(curriculum, steps, rank, cache, barred)

    record = {
        "data": [each.name for each in sets],
        "images": len(images),
        "classes": classes,
        "settings": asdict(replace(chosen, steps=steps)),
    }
    labels = [[x.image.name, *sorted(x.classes)] for each in training for x in each.samples]
    identity = {"model": start, "set of labels": digest(labels), "number of processes": count}
    folder = _claim(out, model.name, record | identity)

    given_with, model.trained_on = model.trained_on, [*model.trained_on, record]
    try:
        with progress_bar(progress and rank == 0) as bar:
            validate = _validator(model, held, chosen, feed.cache)
            run(Supervisor(feed, folder, validate, bar), hooks, workers)
    except BaseException:
        model.trained_on = given_with
        raise
    finally:
        model.eval()
    processes.gather([])  # Waits until the first process has written the model.
    model.load_state_dict(read_weights(folder.model))
    vars(given_model).update(vars(model))
    return given_model


def _claim(out: str | os.PathLike[str] | None, name: str, description: dict[str, Any]) -> RunFolder:
    """The run's folder, which the first process checks for all."""
    outcome: list[RunFolder | PgmaError] = []
    if processes.join()[0] == 0:
        try:
            outcome = [folder := RunFolder(out or new_run_folder(name))]
            folder.claim(description)
        except PgmaError as error:
            outcome = [error]
    if isinstance(claimed := processes.gather(outcome)[0], PgmaError):
        raise claimed
    return claimed


def new_run_folder(name: str) -> Path:
    """An empty folder in `runs/`, named for the model and the time."""
    Path("runs").mkdir(exist_ok=True)
    safe = "".join(each if each.isalnum() else "-" for each in name)[:40]
    return Path(
        "runs", Path(tempfile.mkdtemp(prefix=f"{safe}-{time.strftime('%Y%m%d')}-", dir="runs")).name
    )


def _split(
    sets: Sequence[LabelledSet], settings: Settings, unseen: Collection[str]
) -> tuple[list[LabelledSet], list[LabelledSet]]:
    """The sets to train on, and those to validate on."""
    if not isinstance(settings.hold_out, int | float):
        wanted = set(map(class_identity, settings.hold_out))
        held = [x.only(n for n in x.classes if class_identity(n) in wanted) for x in sets]
        if wanted and not any(map(usable_classes, held)):
            raise PgmaError("No held-out class is in two images: check the names in hold_out.")
        return list(sets), [each for each in held if usable_classes(each)]
    images = sorted({sample.image for each in sets for sample in each.samples})
    seeded(settings.seed, "hold out").shuffle(images)
    apart = set(images[: round(settings.hold_out * len(images))])
    held = [each.without(unseen).where(lambda sample: sample.image in apart) for each in sets]
    held = [each for each in held if usable_classes(each)]
    # A handful of images has none to spare.
    return [x.where(lambda sample: not held or sample.image not in apart) for x in sets], held


def _validator(
    model: Model, held: Sequence[LabelledSet], settings: Settings, cache: FeatureCache | None
) -> Callable[[], float] | None:
    cache = cache or FeatureCache()
    task = max(settings.tasks, key=lambda name: settings.tasks[name])

    def score(data: LabelledSet) -> float:
        pairs = sum(len(data.by_class[name]) for name in usable_classes(data))
        return evaluate(
            model,
            replace(data, folds={}),
            task="fss" if task in ("unnamed", "random") else task,
            text=task != "unnamed",
            episodes=max(min(pairs, settings.validation_episodes // len(held)), 1),
            cache=cache,
            progress=False,
        ).miou

    return (lambda: sum(map(score, held)) / len(held)) if held else None
