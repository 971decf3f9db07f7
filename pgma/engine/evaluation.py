"""Scoring a model on seeded episodes, through the calls that users make."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from pgma import processes
from pgma.data.episodes import (
    Episode,
    draw_episode,
    draw_lacking,
    scoring_episodes,
    seeded,
    usable_classes,
)
from pgma.data.labelled import LabelledSet, Sample, class_identity
from pgma.data.pictures import Picture
from pgma.data.sources import as_labelled
from pgma.engine.report import Outcome, Report
from pgma.errors import PgmaError
from pgma.limits import MAX_EXAMPLES
from pgma.models import Model
from pgma.predict import Example, FeatureCache, Target
from pgma.predict.fit_choice import Fit
from pgma.progress import progress_bar
from pgma.tasks import Task


@dataclass(frozen=True)
class _Trial:
    """How each episode is posed."""

    shots: int
    ways: int
    seed: int
    text: bool | str
    assume_present: bool
    grow_masks: int
    noise: float
    negatives: int
    zoom: int | None
    fit: Fit


def evaluate(
    model: Model | Mapping[int, Model],
    data: LabelledSet | str | os.PathLike[str],
    *,
    shots: int = 1,
    task: Task | str = "fss",
    text: bool | str = True,
    ways: int = 1,
    episodes: int | None = None,
    seed: int = 0,
    assume_present: bool | None = None,
    absent: bool = False,
    grow_masks: int = 0,
    noise: float = 0.0,
    negatives: int = 0,
    zoom: int | None = None,
    fit: Fit = "auto",
    cache: FeatureCache | None = None,
    progress: bool = True,
) -> Report:
    """Score a model, or one model for each fold, at each image's own size.

    - `data`: a labelled set, or the path of labels; a VOC2012 folder means PASCAL-5i.
    - `text`: whether targets get their class's name; or words to give every target instead.
    - `ways`: further targets are drawn from the same fold, and may be absent from the query.
    - `episodes`: how many a fold. By default each (query, class) pair is scored once.
    - `assume_present`: by default true where every target is in its query.
    - `absent`: use queries that lack the target, to count false alarms.
    - `grow_masks`, `noise`: dilate the examples' masks by that many pixels (erode if negative);
      add noise of that many grey levels to every image.
    - `negatives`: further examples that lack the target, and share a class with the query.
    - `zoom`, `fit`: as for `model.prompt`.
    """
    data, task = as_labelled(data, "val"), Task.of(task)
    bad_count = min(shots, negatives) < 0 or shots + negatives > MAX_EXAMPLES
    if bad_count or ways < 1 or (episodes is not None and episodes < 1):
        raise PgmaError(
            f"Give 0 to {MAX_EXAMPLES} shots and negatives, and at least one way and one episode."
        )
    shots = 0 if task.examples == "none" else shots
    if assume_present is None:
        assume_present = ways == 1 and not absent
    trial = _Trial(shots, ways, seed, text, assume_present, grow_masks, noise, negatives, zoom, fit)
    drawn = scoring_episodes(data, shots, seed, episodes, absent)
    if not drawn:
        lacks = "no image that lacks a class" if absent else "no class that is in two images"
        raise PgmaError(f"{data.name} has {lacks}: label more images.")

    def model_for(name: str) -> Model:
        if isinstance(model, Model):
            return model
        if (fold := data.folds.get(name)) is None or fold not in model:
            raise PgmaError(f"No model was given for fold {fold}: add one, or score fewer folds.")
        return model[fold]

    cache, outcomes = cache or FeatureCache(), []
    with progress_bar(progress and processes.join()[0] == 0) as bar:
        for episode in bar.track(processes.own_share(drawn), description=f"Scoring {data.name}"):
            outcomes += _score(model_for(episode.name), data, episode, task, trial, cache)
    outcomes = processes.gather(outcomes)

    scored = list(dict.fromkeys(episode.name for episode in drawn))
    seen = [name for name in scored if class_identity(name) in _trained_classes(model_for(name))]
    protocol: dict[str, Any] = {
        "model": ", ".join(dict.fromkeys(model_for(name).name for name in scored)),
        "precision": str(model_for(scored[0]).compute_dtype).removeprefix("torch."),
        "data": data.name,
        **data.facts,
        "protocol": "void" if any(outcome.has_void for outcome in outcomes) else "strict",
        "size": "each image's own, with no small object dropped",
        "task": task.name,
        **asdict(trial),
        "episodes": len(drawn),
        "classes_trained_on": seen,
        "classes_skipped": [name for name in data.classes if name not in scored],
    }
    return Report(outcomes, data.folds, protocol)


def _trained_classes(model: Model) -> set[str]:
    return {class_identity(name) for run in model.trained_on for name in run["classes"]}


def _score(
    model: Model,
    data: LabelledSet,
    episode: Episode,
    task: Task,
    trial: _Trial,
    cache: FeatureCache,
) -> list[Outcome]:
    from pgma.engine.perturbations import add_noise, grow

    def picture(sample: Sample) -> Picture:
        clean = sample.picture()
        return add_noise(clean, trial.noise, trial.seed) if trial.noise else clean

    def target(way: Episode) -> Target:
        examples = [Example.of_sample(each, way.name, picture(each)) for each in way.supports]
        if trial.grow_masks:
            examples = [
                x if x.mask is None else Example(x.picture, grow(x.mask, trial.grow_masks))
                for x in examples
            ]
        rng = seeded(trial.seed, "negatives", way.name, way.query.image.name)
        lacking = (draw_lacking(data, way.name, rng, way.query) for _ in range(trial.negatives))
        examples += [Example.of_sample(x, way.name, picture(x)) for x in lacking if x and examples]
        words = data.text(way.name) if trial.text is True else trial.text or None
        return Target(way.name, examples, words)

    ways = [episode]
    if trial.ways > 1:
        rng = seeded(trial.seed, "ways", episode.name, episode.query.image.name)
        fold = data.folds.get(episode.name)
        rivals = [name for name in usable_classes(data, trial.shots) if name != episode.name]
        rivals = [name for name in rivals if data.folds.get(name) == fold]
        for name in rng.sample(rivals, min(trial.ways - 1, len(rivals))):
            ways.append(draw_episode(data, episode.query, name, trial.shots, rng))

    query = picture(episode.query)
    segmenter = model.prompt(
        map(target, ways),
        task=task,
        assume_present=trial.assume_present,
        zoom=trial.zoom,
        fit=trial.fit,
        cache=cache,
        progress=False,
    )
    result = segmenter(query)
    return [
        Outcome.measure(
            way.name,
            str(episode.query.image),
            tuple(str(each.image) for each in way.supports),
            result.mask(index),
            episode.query.mask_on(query, way.name),
        )
        for index, way in enumerate(ways)
    ]
