"""The training loop."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, islice, repeat
from typing import Any

from mmengine.dataset import InfiniteSampler
from mmengine.hooks import EarlyStoppingHook
from mmengine.model import is_model_wrapper
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop, Runner, set_random_seed

from pgma.data.datasets import TrainingEpisodes
from pgma.data.episodes import seeded
from pgma.engine.learner import Learner
from pgma.errors import PgmaError


def learner_of(runner: Runner) -> Learner:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


@LOOPS.register_module()
class EpisodeLoop(IterBasedTrainLoop):
    """mmengine's loop by steps, each with its own seed, so that a resumed run ends the same.

    It fills the dataset's pool first, if that has one, and shows that if asked for `progress`.
    """

    dataloader_iterator: Any

    def __init__(self, *arguments: Any, progress: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.progress = progress

    def run(self) -> Any:
        dataset, runner = self.dataloader.dataset, self.runner
        _refuse_idle_parts(runner)
        self.dataloader_iterator = self._batches(self.dataloader_iterator)
        unfinished = self.iter < self.max_iters and not self.stop_training
        with ExitStack() as stack:
            if unfinished and isinstance(dataset, TrainingEpisodes) and dataset.pool:
                pool = learner_of(runner).fill_pool(dataset, self.progress and runner.rank == 0)
                stack.callback(pool.close)
            return super().run()

    def _batches(self, batches: Iterator[Any]) -> Iterator[Any]:
        loader, done = self.dataloader, self.iter
        if done and isinstance(sampler := loader.sampler, InfiniteSampler):
            # mmengine's loop would load every batch that is already done, to throw it away.
            yield from repeat(None, done)
            fresh = InfiniteSampler(loader.dataset, sampler.shuffle, sampler.seed)
            sampler.indices = islice(fresh, done * loader.batch_size, None)
            batches = iter(loader)
        else:
            yield from islice(batches, done)
        for step in count(done):
            set_random_seed(seeded(self.runner.seed, self.runner.rank, step).getrandbits(32))
            yield next(batches)


def _refuse_idle_parts(runner: Runner) -> None:
    """Stop if a scheduler or a hook would do nothing, which mmengine would not say."""
    for scheduler in runner.param_schedulers or ():
        if scheduler.by_epoch and not getattr(scheduler, "need_val_args", False):
            name = type(scheduler).__name__
            raise PgmaError(f"This loop counts steps, not epochs: give {name} by_epoch=False.")
    for hook in () if runner.val_loop else runner.hooks:
        if isinstance(hook, EarlyStoppingHook) or getattr(hook, "save_best", None):
            name = type(hook).__name__
            raise PgmaError(
                f"{name} needs a validation score: give `val`, or hold out more images."
            )
