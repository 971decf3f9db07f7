"""`pgma.train`."""

import math
import os
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset, IterableDataset, Subset

from pgma import processes
from pgma.data import splits
from pgma.data.datasets import Source, TrainingEpisodes, ValidationEpisodes, read_sets
from pgma.engine.channel_drop import ChannelDrop
from pgma.engine.identity import claim, count_images, training_record
from pgma.engine.learner import Learner, Loss, as_list
from pgma.engine.progress_hook import ProgressHook
from pgma.engine.run_hook import RunHook
from pgma.engine.runner import make_runner
from pgma.engine.settings import DRAWING, Settings, check_used
from pgma.errors import PgmaError
from pgma.models import Model
from pgma.models.weights import is_untrained
from pgma.progress import progress_bar
from pgma.registry import split_spec
from pgma.storage.models import read_model, rebuild_model, recipe_of
from pgma.storage.runs import RunFolder
from pgma.tasks import Kind

type Data = Source | Sequence[Source] | Dataset[Any]


def train(
    model: Model,
    data: Data,
    out: str | os.PathLike[str] | None = None,
    *,
    val: Data | None = None,
    loss: Loss | Sequence[Loss] | None = None,
    hooks: Sequence[Any] = (),
    optim_wrapper: Any = None,
    param_scheduler: Any = None,
    visualizer: Any = None,
    unseen: Collection[str] = (),
    cache: Any = None,
    workers: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train or fine-tune a model in place, and return it with its best weights.

    - `data`: labelled sets or paths, each episode from one of them; or a `Dataset` of episodes.
    - `out`: the run's folder; by default a new one in `runs/`. The same call again resumes it. If
      the run began from an earlier design of this model, a model of that design is returned.
    - `val`: data to choose the best weights on, in place of a held-out share.
    - `loss`: as for `Learner`. `unseen`: classes that are never targets.
    - `hooks`, `optim_wrapper`, `param_scheduler`, `visualizer`: mmengine's, or their configs.
    - `workers`: processes that read images. `settings`: see `pgma.engine.settings.Settings`.
    """
    parts = {"loss": loss, "optim_wrapper": optim_wrapper, "param_scheduler": param_scheduler}
    data, val = _as_dataset(data), _as_dataset(val)
    own_dataset = isinstance(data, Dataset)
    own = {**parts, "val": val, "dataset": own_dataset or None}
    check_used({**settings, "unseen": unseen}, [name for name in own if own[name] is not None])
    chosen = Settings.of(_defaults(model, own_dataset, val is not None), settings)
    rank, count = processes.join()
    progress = progress and rank == 0

    drop = ChannelDrop(model, chosen.tasks)
    if drop.impossible and "tasks" in settings and rank == 0:
        left_out = " and ".join(drop.impossible)
        print(f"{model.name} has no pair for {left_out}, which is not trained.", file=sys.stderr)
    dataset: Dataset[Any]
    held: Dataset[Any] | None
    if isinstance(data, Dataset):
        dataset, held, scored_on = data, None, ""
    else:
        dataset, held, scored_on = _episodes(model, data, chosen, drop, unseen)
    if val is not None:
        scored_on = "the validation set"
        held = val if isinstance(val, Dataset) else _validation(val, chosen)
    images = count_images(dataset)
    steps = chosen.steps or math.ceil(chosen.epochs * images / chosen.batch_size / count)
    chosen = replace(chosen, steps=steps, absent=getattr(dataset, "absent", chosen.absent))
    if isinstance(dataset, TrainingEpisodes) and not own_dataset:
        dataset.length = steps * chosen.batch_size * count

    teaching = (_losses(loss, chosen), chosen.tasks, cache, chosen.task_a_step, chosen.both_ways)
    learner = Learner(model, *teaching)
    record = training_record(dataset, asdict(chosen) | parts)
    folder = RunFolder(out or new_run_folder(model.name))
    folder.check_free()
    claim(folder, model, record, dataset, held, chosen.seed)
    if (start := _as_begun(model, folder)) is not model:
        if progress:
            print(
                f"This run goes on with the design of {model.name} that it began with.",
                file=sys.stderr,
            )
        learner = Learner(start, *teaching)

    run, bar = RunHook(folder, record), progress_bar(progress)
    try:
        make_runner(
            learner,
            dataset,
            held,
            chosen,
            run,
            folder.logs,
            hooks=[*hooks, *[ProgressHook(run, bar, scored_on)] * progress],
            optim_wrapper=optim_wrapper,
            param_scheduler=param_scheduler,
            visualizer=visualizer,
            workers=workers,
            progress=progress,
        ).train()
    except PgmaError:
        if rank == 0:
            folder.give_up()
        raise
    finally:
        bar.stop()
        start.eval()
    return start


def new_run_folder(name: str) -> Path:
    """An empty folder in `runs/`, named for the model and the day, and the same in each process."""
    made = []
    if processes.join()[0] == 0:
        Path("runs").mkdir(exist_ok=True)
        safe = "".join(each if each.isalnum() else "-" for each in name)[:40]
        made.append(tempfile.mkdtemp(prefix=f"{safe}-{time.strftime('%Y%m%d')}-", dir="runs"))
    return Path("runs", Path(processes.gather(made)[0]).name)


def _as_dataset(data: Any) -> Any:
    """Anything that can be indexed for episodes as a `Dataset`, and labels as they are."""
    if isinstance(data, IterableDataset):
        raise PgmaError("A run resumes by index: give a Dataset with __len__ and __getitem__.")
    if isinstance(data, Dataset | str | Mapping) or not hasattr(data, "__getitem__") or not data:
        return data
    is_episode = isinstance(first := data[0], Mapping) and "query" in first
    return Subset(data, range(len(data))) if is_episode else data


def _defaults(model: Model, own_dataset: bool, own_val: bool) -> dict[str, Any]:
    """The recipe's settings, less those that do not suit this run."""
    defaults = dict(model.recipe.training)
    learning = {name.partition(".")[0] for name, x in model.named_parameters() if x.requires_grad}
    # What an earlier part learns from may be whole affinities, too large to keep unasked.
    if learning != {"decoder"}:
        defaults["pool"] = None
    if own_dataset:
        defaults = {k: x for k, x in defaults.items() if k not in (*DRAWING, "absent")}
    return defaults | ({"hold_out": 0} if own_val or own_dataset else {})


def _validation(data: Any, settings: Settings) -> ValidationEpisodes:
    return ValidationEpisodes(data, episodes=settings.validation_episodes)


def _episodes(
    model: Model, data: Any, settings: Settings, drop: ChannelDrop, unseen: Collection[str]
) -> tuple[TrainingEpisodes, ValidationEpisodes | None, str]:
    """The episodes to train and validate on, and what the latter are of."""
    sets, options = read_sets(data), {name: getattr(settings, name) for name in DRAWING}
    barred, kinds = list(unseen), {task.kind for task in drop.tasks.values()}
    if not kinds & {Kind.MASK, Kind.BOX}:
        # These tasks know the target only by its name.
        barred += [name for each in sets for name in each.classes if each.text(name) is None]
        options["wrong_names"] = 0
    if not kinds & {Kind.MASK, None}:
        options["negatives"] = 0
    training, held = splits.hold_out(sets, options.pop("hold_out"), settings.seed, barred)
    barred += [] if isinstance(settings.hold_out, int | float) else settings.hold_out
    dataset = TrainingEpisodes(
        training, unseen=barred, absent=settings.absent, seed=settings.seed, lazy=True, **options
    )
    if held:
        return dataset, _validation(held, settings), "held-out images"
    if settings.hold_out and not is_untrained(model):
        # Even this score keeps a collapsed model from replacing the one that it started from.
        seen = _validation([each.without(barred) for each in training], settings)
        return dataset, seen, "training images (too few to hold any out)"
    return dataset, None, ""


def _losses(loss: Any, settings: Settings) -> list[Any]:
    weights = {"dice": settings.dice, "cross_entropy": settings.cross_entropy}
    losses: list[Any] = [{"type": name, "weight": x} for name, x in weights.items() if x]
    if loss is not None:
        losses = as_list(loss)
    names = [split_spec(each)[0] for each in losses if isinstance(each, str | Mapping)]
    if settings.absent and "presence" not in names:
        losses.append({"type": "presence", "absent": settings.absent, "weight": 0.1})
    return losses


def _as_begun(model: Model, folder: RunFolder) -> Model:
    """The model to train: `model` with the run's starting weights, or one of the run's design."""
    header, weights = read_model(folder.start)
    if recipe_of(header).to_data() == model.recipe.to_data():
        model.load_state_dict(weights)
        model.trained_on = header["trained_on"]
        return model
    start = rebuild_model(header, weights, folder.start)
    for role, backbone in model.backbones.items():
        if backbone.has_net and role in start.backbones:
            start.backbones[role].requires_grad_(
                any(x.requires_grad for x in backbone.parameters())
            )
    return start.place(model.device, model.precision)
