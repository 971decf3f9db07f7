"""A training run on disk."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from pgma.errors import PgmaError
from pgma.files import PARTIAL_SUFFIX, atomic_path
from pgma.models import Model
from pgma.models.archive import read_archive, write_archive
from pgma.models.factory import RUN_MODEL

FORMAT_VERSION = 1


@dataclass
class History:
    """How far a run has got: each step's loss, and the held-out mIoU by step."""

    losses: list[float] = field(default_factory=list)
    scores: list[tuple[int, float]] = field(default_factory=list)

    @property
    def step(self) -> int:
        return len(self.losses)


class RunFolder:
    """`run.json` says what the run is, `checkpoint.safetensors` where it has got to, and
    `model.safetensors` is its best model so far."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.record = self.path / "run.json"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.model = self.path / RUN_MODEL

    def begun_from(self) -> str | None:
        """The fingerprint of the model that the run here began with."""
        return json.loads(self.record.read_text())["model"] if self.record.exists() else None

    def weight_names(self) -> set[str]:
        """The names of the model's weights in the checkpoint."""
        _, tensors = read_archive(self.checkpoint, "checkpoint", FORMAT_VERSION)
        return {name.removeprefix("model/") for name in tensors if name.startswith("model/")}

    def claim(self, description: Mapping[str, Any]) -> None:
        """Begin a run here, or check that the run already here is this same one."""
        wanted = json.loads(json.dumps({"version": FORMAT_VERSION, **description}))
        if self.record.exists():
            held = json.loads(self.record.read_text())
            flat = [{**each, **each["settings"], "settings": None} for each in (held, wanted)]
            if differs := [key for key in flat[0] if flat[0][key] != flat[1].get(key)]:
                raise PgmaError(
                    f"{self.path} holds a run with another {differs[0]}: choose a new folder, or "
                    f"repeat that run's command to resume it."
                )
        elif self.path.is_file() or any(p.suffix != PARTIAL_SUFFIX for p in self.path.glob("*")):
            raise PgmaError(f"{self.path} is not empty: choose a new folder for the run.")
        else:
            with atomic_path(self.record) as scratch:
                scratch.write_text(json.dumps(wanted, indent=2) + "\n")

    def save(self, model: Model, optimizer: Optimizer, history: History) -> None:
        tensors: dict[str, Tensor] = {f"model/{k}": x for k, x in model.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{key}": value for key, value in state.items()}
        write_archive(self.checkpoint, "checkpoint", FORMAT_VERSION, vars(history), tensors)

    def restore(self, model: Model, optimizer: Optimizer) -> History:
        """Load the last checkpoint, if there is one."""
        if not self.checkpoint.exists():
            return History()
        header, tensors = read_archive(self.checkpoint, "checkpoint", FORMAT_VERSION)
        weights, states = {}, dict[int, dict[str, Tensor]]()
        for name, tensor in tensors.items():
            owner, _, rest = name.partition("/")
            if owner == "model":
                weights[rest] = tensor
            else:
                index, _, key = rest.partition("/")
                states.setdefault(int(index), {})[key] = tensor
        model.load_state_dict(weights)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
        return History(header["losses"], [(step, score) for step, score in header["scores"]])

    def draw_curves(self, history: History) -> None:
        import numpy as np
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.5), layout="constrained")
        left, right = figure.subplots(1, 2)
        window = max(history.step // 50, 1)
        smooth = np.convolve(history.losses or [np.nan], np.ones(window) / window, "valid")
        left.plot(range(1, history.step + 1), history.losses, alpha=0.25)
        left.plot(np.arange(len(smooth)) + window, smooth, color="C0")
        left.set(xlabel="step", ylabel="training loss")
        right.plot([step for step, _ in history.scores], [s for _, s in history.scores], marker="o")
        right.set(xlabel="step", ylabel="held-out mIoU")
        with atomic_path(self.path / "curves.png") as scratch:
            figure.savefig(scratch, format="png")
