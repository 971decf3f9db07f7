"""The mmengine side of training: the module that its Runner steps, and pgma's hook."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModel, MMDistributedDataParallel
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.runner import Runner
from rich.progress import Progress
from torch import Tensor
from torch.utils.data import DataLoader

from pgma import processes
from pgma.data.episodes import seeded
from pgma.engine.feeds import Feed
from pgma.engine.losses import losses
from pgma.engine.optimizers import make_optimizer
from pgma.engine.run_folder import History, RunFolder
from pgma.errors import PgmaError

CHECKPOINT_SECONDS = 60


class Learner(BaseModel):
    """A model with its loss. Mixed precision is the model's own, so it works on a CPU too."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(data_preprocessor=_Untouched())
        self.model, self.feed = feed.model, feed

    def init_weights(self) -> None:
        """Keep the weights that the model came with."""

    def to(self, *arguments: Any, **options: Any) -> "Learner":
        """Stay on the model's device, where the Runner would take any GPU."""
        return self

    def forward(self, batch: Callable[[], Any], mode: str) -> dict[str, Tensor]:  # type: ignore[override]
        channels, extras, truth = self.feed.inputs(batch())
        return losses(self.model.decode(channels, extras), truth, self.feed.settings)


class _Untouched(torch.nn.Module):
    def forward(self, batch: Any, training: bool) -> dict[str, Any]:
        # DistributedDataParallel would take the batch apart to move it; it leaves a function be.
        return {"batch": lambda: batch}


class Supervisor(Hook):
    """Sets each step's rate and seed, checks its loss, validates, and saves."""

    def __init__(
        self, feed: Feed, folder: RunFolder, validate: Callable[[], float] | None, bar: Progress
    ) -> None:
        self.feed, self.folder, self.validate, self.bar = feed, folder, validate, bar
        self.history = History()
        self._saved_at = time.monotonic()

    def resume(self, optimizer: torch.optim.Optimizer) -> None:
        self.history = self.folder.restore(self.feed.model, optimizer)
        self.feed.first_step = self.history.step

    def before_train(self, runner: Runner) -> None:
        runner.train_loop._iter = self.history.step
        self._line = self.bar.add_task(
            "Training", total=self.feed.steps, completed=self.history.step
        )
        # Fine-tuning must beat the model it started from to replace it.
        if self.history.step == 0 and self.validate and len(self.feed.model.trained_on) > 1:
            self._review(runner)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        settings, steps = self.feed.settings, self.feed.steps
        torch.manual_seed(seeded(settings.seed, self.feed.rank, batch_idx, "torch").getrandbits(32))
        if settings.schedule == "cosine":
            warm = min((batch_idx + 1) / (0.03 * steps), 1)
            for group in runner.optim_wrapper.optimizer.param_groups:
                group["lr"] = (
                    settings.learning_rate * warm * (1 + math.cos(math.pi * batch_idx / steps)) / 2
                )

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss, step, steps = float(outputs["loss"].detach()), batch_idx + 1, self.feed.steps
        if not math.isfinite(loss):
            raise _diverged("The loss", step)
        self.history.losses.append(loss)
        recent = self.history.losses[-20:]
        self.bar.update(
            self._line, completed=step, description=f"Loss {sum(recent) / len(recent):.3f}"
        )
        reviews = self.feed.settings.validations
        due = step * reviews // steps > batch_idx * reviews // steps
        if due or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            model = self.feed.model
            if not all(parameter.isfinite().all() for parameter in model.parameters()):
                raise _diverged("A weight", step)
            if due:
                self._review(runner)
            if self.feed.rank == 0:
                self.folder.save(model, runner.optim_wrapper.optimizer, self.history)
            self._saved_at = time.monotonic()

    def _review(self, runner: Runner) -> None:
        model, history = self.feed.model.eval(), self.history
        is_best = True
        if self.validate:
            score = self.validate()
            is_best = all(score >= earlier for _, earlier in history.scores)
            history.scores.append((history.step, score))
            runner.message_hub.update_scalar("val/miou", score)
        if self.feed.rank == 0:
            if is_best:
                model.save(self.folder.model)
            self.folder.draw_curves(history)
            if self.validate and not self.bar.disable:
                self.bar.console.print(f"Step {history.step}: held-out mIoU {score:.1f}")


def _diverged(what: str, step: int) -> PgmaError:
    return PgmaError(
        f"{what} is not finite at step {step}, and the last checkpoint is kept: train again "
        f"with a lower learning_rate, or precision fp32."
    )


def _as_is(batch: Any) -> Any:
    return batch


def run(supervisor: Supervisor, hooks: Sequence[Any], workers: int) -> None:
    """Train on mmengine's Runner, from the last checkpoint to the end."""
    feed = supervisor.feed
    model, settings = feed.model, feed.settings
    optimizer = make_optimizer(model, settings)
    supervisor.resume(optimizer)
    if feed.first_step < feed.steps:
        feed.prepare(supervisor.bar)
    scaled = model.device.type == "cuda" and model.encoder.dtype == torch.float16
    wrap = AmpOptimWrapper if scaled else OptimWrapper
    learner: torch.nn.Module = Learner(feed)
    distributed = processes.join()[1] > 1
    if distributed:
        # Channel drop leaves some weights out of each step.
        learner = MMDistributedDataParallel(module=learner, find_unused_parameters=True)
    Runner(
        learner,
        str(supervisor.folder.path / "logs"),
        train_dataloader=DataLoader(feed, batch_size=None, num_workers=workers, collate_fn=_as_is),
        train_cfg={"by_epoch": False, "max_iters": feed.steps},
        optim_wrapper=wrap(optimizer=optimizer, clip_grad={"max_norm": 5.0}),
        launcher="pytorch" if distributed else "none",
        default_hooks={"checkpoint": None, "param_scheduler": None, "sampler_seed": None},
        custom_hooks=[supervisor, *hooks],
        log_processor={"by_epoch": False},
        log_level="ERROR",
        randomness={"seed": settings.seed},
        env_cfg={"mp_cfg": {"mp_start_method": torch.multiprocessing.get_start_method()}},
    ).train()
