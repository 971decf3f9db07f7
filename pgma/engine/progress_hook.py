"""Telling the user how training goes."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import Progress

from pgma.engine.history import History
from pgma.engine.run_hook import RunHook


class ProgressHook(Hook):
    """Shows a bar at a terminal, and prints each score and the outcome whether piped or not."""

    priority = "LOWEST"

    def __init__(self, run: RunHook, bar: Progress, scored_on: str) -> None:
        self.run, self.bar, self.scored_on = run, bar, scored_on

    @property
    def history(self) -> History:
        return self.run.history

    def _say(self, message: str) -> None:
        self.bar.console.print(message, markup=False, highlight=False, soft_wrap=True)

    def before_train(self, runner: Runner) -> None:
        if runner.iter >= runner.max_iters or runner.train_loop.stop_training:
            self._say("This run had already finished, so nothing more is trained.")
        self.bar.start()
        self._line = self.bar.add_task("Training", total=runner.max_iters, completed=runner.iter)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        recent = self.history.losses[-20:]
        loss = f"Loss {sum(recent) / len(recent):.3f}"
        self.bar.update(self._line, completed=batch_idx + 1, description=loss)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        self._say(f"Step {runner.iter}: mIoU {self.history.scores[-1][1]:.1f} on {self.scored_on}")

    def after_train(self, runner: Runner) -> None:
        self._say(self.history.summary(self.scored_on))
