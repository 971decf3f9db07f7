"""Scoring a model with each pair dropped in turn."""

import io
import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from pgma.data.labelled import LabelledSet
from pgma.data.sources import as_labelled
from pgma.engine.evaluation import evaluate
from pgma.errors import PgmaError
from pgma.models import Model
from pgma.models.model import NothingToGoOnError
from pgma.predict import FeatureCache
from pgma.tasks import Pair, PairLike, Task


@dataclass(frozen=True)
class Ablation:
    """The mIoU with every pair, and `without` each, the most missed first."""

    miou: float
    without: dict[str, float]

    def __str__(self) -> str:
        width = max(len("dropped"), *map(len, self.without))
        rows = [f"{'dropped':{width}}   mIoU  change", f"{'nothing':{width}}  {self.miou:5.1f}"]
        rows += [f"{p:{width}}  {s:5.1f}  {s - self.miou:+6.1f}" for p, s in self.without.items()]
        return "\n".join(rows)

    def draw(self) -> Image.Image:
        """A bar chart of the changes."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 1 + 0.4 * len(self.without)), layout="constrained")
        axes = figure.subplots()
        names = [textwrap.fill(pair, 45) for pair in self.without]
        axes.barh(names, [score - self.miou for score in self.without.values()])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.set_xlabel(f"change from {self.miou:.1f} mIoU when dropped")
        figure.savefig(buffer := io.BytesIO(), format="png")
        return Image.open(buffer)


def ablate(
    model: Model,
    data: LabelledSet | str | os.PathLike[str],
    *,
    task: Task | str = "fss",
    pairs: Iterable[PairLike] | None = None,
    cache: FeatureCache | None = None,
    **options: Any,
) -> Ablation:
    """Score a model without each of a task's pairs, or of `pairs`, on the same episodes.

    `options` go to `evaluate`. A pair that the task cannot do without is left out of the table.
    """
    data, whole, cache = as_labelled(data, "val"), model.task_for(task), cache or FeatureCache()
    if len(whole) < 2:
        raise PgmaError(f"{model.name} has one pair: there is nothing to compare it with.")
    miou, without = evaluate(model, data, task=whole, cache=cache, **options).miou, {}
    for pair in whole if pairs is None else map(Pair.of, pairs):
        try:
            without[str(pair)] = evaluate(
                model, data, task=whole.drop(pair), cache=cache, **options
            ).miou
        except NothingToGoOnError:
            continue
    return Ablation(miou, dict(sorted(without.items(), key=lambda item: item[1])))
