"""A training run on disk."""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pgma.errors import PgmaError
from pgma.files import PARTIAL_SUFFIX, atomic_path
from pgma.models import Model
from pgma.storage import migrations
from pgma.storage.loading import RUN_MODEL
from pgma.storage.models import fingerprint, load_model, save_model
from pgma.storage.origins import origin

FORMAT_VERSION = 2


class RunFolder:
    """`run.json` says what the run is, `start.safetensors` is the model that it began from,
    `checkpoint.safetensors` where it has got to, and `model.safetensors` its best model so far."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.record = self.path / "run.json"
        self.start = self.path / "start.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.logs = self.path / "logs"
        self.model = self.path / RUN_MODEL

    def check_free(self) -> None:
        """Refuse a place that holds anything but a run."""
        others = (each for each in self.path.glob("*") if each.suffix != PARTIAL_SUFFIX)
        if self.path.is_file() or (not self.record.exists() and any(others)):
            raise PgmaError(f"{self.path} is not empty: choose a new folder for the run.")

    def claim(
        self, model: Model, description: Mapping[str, Any], class_lists: Iterable[list[str]]
    ) -> None:
        """Begin a run here, or check that the run already here is this same one."""
        wanted = {"version": FORMAT_VERSION, "model": origin(model), **description}
        wanted = held = json.loads(json.dumps(wanted))
        start = model
        if self.record.exists():
            held = json.loads(self.record.read_text())
            if held["version"] > FORMAT_VERSION:
                raise PgmaError(f"{self.path} is a run of a later pgma: upgrade pgma.")
            if held["version"] < FORMAT_VERSION:
                saved = load_model(self.model) if self.model.exists() else None
                held, start = migrations.run(held, wanted, class_lists, model, saved)
            elif self.start.exists() and fingerprint(load_model(self.start)) == fingerprint(model):
                wanted = wanted | {"model": held["model"]}
            self._check_same(held, wanted)
        elif self.model.exists() or self.checkpoint.exists():
            raise PgmaError(f"{self.path} holds another model: choose a new folder for the run.")
        with atomic_path(self.record) as scratch:
            scratch.write_text(json.dumps(held, indent=2) + "\n")
        if not self.start.exists():
            save_model(start, self.start)

    def give_up(self) -> None:
        """Free the folder if the run saved nothing, so that a corrected command may use it."""
        if not self.checkpoint.exists() and not self.model.exists():
            shutil.rmtree(self.logs, ignore_errors=True)
            self.start.unlink(missing_ok=True)
            self.record.unlink(missing_ok=True)

    def _check_same(self, held: dict[str, Any], wanted: dict[str, Any]) -> None:
        own, asked = ({**x["settings"], **x, "settings": None} for x in (held, wanted))
        if differs := [key for key in own if own[key] != asked.get(key)]:
            raise PgmaError(
                f"{self.path} holds a run with another {differs[0]}: choose a new folder, or "
                f"repeat that run's command to resume it."
            )
