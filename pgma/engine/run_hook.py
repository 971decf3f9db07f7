"""The hook that keeps a run's folder."""

import math
import time
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import CheckpointLoader, Runner

from pgma import processes
from pgma.engine.history import History
from pgma.engine.identity import claim, training_record
from pgma.engine.loop import EpisodeLoop, learner_of
from pgma.errors import PgmaError
from pgma.models.weights import is_untrained, learnt_weights
from pgma.storage.archive import under
from pgma.storage.checkpoints import read_checkpoint, write_checkpoint
from pgma.storage.models import model_header, read_model, recipe_of, write_model
from pgma.storage.runs import RunFolder

CHECKPOINT_SECONDS = 60


@CheckpointLoader.register_scheme(r".*\.safetensors$", force=True)
def load_from_safetensors(path: str, map_location: Any) -> dict[str, Any]:
    return read_checkpoint(path)


@HOOKS.register_module()
class RunHook(Hook):
    """Resumes from the run's checkpoint, saves it, and saves the model that validates best.

    In a config it takes no argument, and keeps `work_dir`. `pgma.train` gives it a `folder` that
    is already claimed, and the run's `record`.
    """

    # By then every other hook has had its say in the step and in the checkpoint.
    priority = "LOWEST"
    folder: RunFolder

    def __init__(
        self, folder: RunFolder | None = None, record: Mapping[str, Any] | None = None
    ) -> None:
        self._given, self.record = folder, record
        self.history = History()
        self._saved_at = time.monotonic()

    def before_run(self, runner: Runner) -> None:
        if not isinstance(runner.train_loop, EpisodeLoop):
            raise PgmaError("RunHook needs train_cfg = dict(type='EpisodeLoop', ...): set that.")
        self.folder = self._given or self._claim(runner)
        if self.folder.checkpoint.exists() and not (runner._resume and runner._load_from):
            runner._resume, runner._load_from = True, str(self.folder.checkpoint)

    def _claim(self, runner: Runner) -> RunFolder:
        folder, model = RunFolder(runner.work_dir), learner_of(runner).model
        train = runner.train_dataloader.dataset
        val = runner.val_dataloader.dataset if runner.val_loop else None
        self.record = training_record(
            train, _settings(runner.cfg.to_dict()) | {"seed": runner.seed}
        )
        claim(folder, model, self.record, train, val, runner.seed)
        if recipe_of(read_model(folder.start)[0]).to_data() != model.recipe.to_data():
            raise PgmaError(
                f"{model.name} has changed since this run began: give the Learner the model "
                f"{folder.start} to resume it."
            )
        return folder

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if not runner._resume:
            return
        self.history = History(**checkpoint.get("history", {}))
        # What a migrated checkpoint lacks is as it would have been by now.
        if "param_schedulers" not in checkpoint:
            with warnings.catch_warnings(action="ignore"):
                for scheduler in (runner.param_schedulers or []) * checkpoint["meta"]["iter"]:
                    scheduler.step()
        checkpoint.setdefault("message_hub", runner.message_hub.state_dict())
        if "optimizer" in checkpoint:
            checkpoint["optimizer"] = runner.optim_wrapper.state_dict() | checkpoint["optimizer"]

    def before_train(self, runner: Runner) -> None:
        is_new = is_untrained(learner_of(runner).model)
        # Fine-tuning must beat the model that it started from to replace it.
        if runner.iter == 0 and runner.val_loop and not is_new and not self.history.scores:
            runner.val_loop.run()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        step = batch_idx + 1
        self.history.losses.append(loss := float(outputs["loss"].detach()))
        if not math.isfinite(loss):
            raise _diverged("The loss", step)
        if step % runner.train_loop.val_interval == 0 or step == runner.max_iters:
            # A checkpoint from just before a validation would resume past it.
            if not runner.val_loop or step < runner.train_loop.val_begin:
                self._save(runner, step, is_best=not self.history.scores)
        elif time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
            self._save(runner, step, is_best=False)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if metrics and "miou" in metrics:
            self.history.scores.append((runner.iter, metrics["miou"]))

    def after_val(self, runner: Runner) -> None:
        # Not sooner, since early stopping has this same priority.
        is_best = not self.history.scores or self.history.best[0] == runner.iter
        self._save(runner, runner.iter, is_best)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        model = learner_of(runner).model
        checkpoint["history"] = vars(self.history)
        checkpoint["pgma"] = model_header(model) | {"trained_on": [*model.trained_on, self.record]}

    def after_run(self, runner: Runner) -> None:
        processes.gather([])  # Waits until the first process has written the model.
        model, (header, weights) = learner_of(runner).model, read_model(self.folder.model)
        model.load_state_dict(weights)
        model.trained_on, model.as_drawn = header["trained_on"], {}
        model.eval()

    def _save(self, runner: Runner, step: int, is_best: bool) -> None:
        learner = learner_of(runner)
        if not torch.stack([each.isfinite().all() for each in learner.parameters()]).all():
            raise _diverged("A weight", step)
        self._saved_at = time.monotonic()
        if runner.rank != 0:
            return
        checkpoint = {
            "meta": {"epoch": 0, "iter": step},
            "state_dict": learner.state_dict(),
            "optimizer": runner.optim_wrapper.state_dict(),
            "param_schedulers": [each.state_dict() for each in runner.param_schedulers or ()],
            "message_hub": runner.message_hub.state_dict(),
        }
        # This is also how a moving average puts its weights in place of the last step's.
        runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        if is_best:
            weights = learnt_weights(learner.model, under("model.", checkpoint["state_dict"]))
            write_model(self.folder.model, checkpoint["pgma"], weights)
        write_checkpoint(self.folder.checkpoint, checkpoint)
        self.history.draw(self.folder.path / "curves.png")


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """What decides a config's result, beside the content of its model and its labels."""
    learner, loader = config["model"], config["train_dataloader"]
    dataset = loader["dataset"] if isinstance(loader["dataset"], dict) else {}
    return {
        **{key: learner.get(key) for key in ("loss", "tasks", "task_a_step", "both_ways")},
        **{key: config.get(key) for key in ("train_cfg", "optim_wrapper", "param_scheduler")},
        "batch_size": loader.get("batch_size"),
        "dataset": {key: value for key, value in dataset.items() if key != "data"},
    }


def _diverged(what: str, step: int) -> PgmaError:
    return PgmaError(
        f"{what} is not finite at step {step}, and the last checkpoint is kept: train again "
        f"with a lower learning_rate, or precision fp32."
    )
