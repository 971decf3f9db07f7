"""Making mmengine's checkpoints whole, and loadable without running code."""

import json
from collections import Counter
from typing import Any

import numpy as np
import torch
from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.logging import HistoryBuffer
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from mmengine.utils import apply_to


@HOOKS.register_module()
class StateHook(Hook):
    """Stores the log as tensors, where mmengine's own classes would make `torch.load` refuse it.

    It also stores the state of early stopping and of users' hooks: each attribute of plain data
    that has changed since the run began.
    """

    priority = "VERY_LOW"

    def before_run(self, runner: Runner) -> None:
        self._at_first = {name: _plain_state(hook) for name, hook in _stateful(runner).items()}

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {
            name: [torch.tensor(each) for each in log.data]
            for name, log in hub["log_scalars"].items()
        }
        hub["runtime_info"] = apply_to(
            hub["runtime_info"], lambda x: isinstance(x, np.generic), np.generic.item
        )
        checkpoint["stopped"] = runner.train_loop.stop_training
        checkpoint["hooks"] = {
            name: {k: x for k, x in _plain_state(hook).items() if self._at_first[name].get(k) != x}
            for name, hook in _stateful(runner).items()
        }

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # The Runner would run this entry as Python.
        checkpoint.get("meta", {}).pop("config", None)
        if "hooks" not in checkpoint or not runner._resume:
            return
        logs = checkpoint["message_hub"]["log_scalars"]
        logs |= {name: HistoryBuffer(*(x.tolist() for x in log)) for name, log in logs.items()}
        runner.train_loop.stop_training = checkpoint["stopped"]
        for name, hook in _stateful(runner).items():
            vars(hook).update(
                {k: json.loads(x) for k, x in checkpoint["hooks"].get(name, {}).items()}
            )


def _stateful(runner: Runner) -> dict[str, Hook]:
    """The hooks that do not see to their own state, by class and order."""
    found, seen = {}, Counter[str]()
    for hook in runner.hooks:
        package = type(hook).__module__.partition(".")[0]
        if package not in ("mmengine", "pgma") or isinstance(hook, EarlyStoppingHook):
            seen[name := type(hook).__name__] += 1
            found[f"{name} {seen[name]}"] = hook
    return found


def _plain_state(hook: Hook) -> dict[str, str]:
    """The attributes that JSON gives back as they are, as JSON."""
    state = {}
    for name, value in vars(hook).items():
        try:
            if json.loads(text := json.dumps(value)) == value:
                state[name] = text
        except TypeError, ValueError:
            continue
    return state
