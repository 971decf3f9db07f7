"""How a run has gone, in a picture and in words."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pgma.files import atomic_path


@dataclass
class History:
    """Each step's loss, and the validation mIoU by step."""

    losses: list[float] = field(default_factory=list)
    scores: list[tuple[int, float]] = field(default_factory=list)

    @property
    def best(self) -> tuple[int, float]:
        """The latest of the best steps, and its score."""
        step, score = max(reversed(self.scores), key=lambda each: each[1])
        return step, score

    def summary(self, scored_on: str) -> str:
        """The score before and after, and which weights are kept."""
        if not self.scores:
            return "Nothing was held out, so there is no score. Kept the last step's weights."
        (first, before), (last, after), (step, best) = self.scores[0], self.scores[-1], self.best
        start = f"{before:.1f} " + ("before training, " if first == 0 else f"at step {first}, ")
        change = start * (first < last) + f"{after:.1f} after step {last}"
        kept = f"Kept the weights of step {step}, which score {best:.1f}."
        if step == 0:
            kept = "No step beat the starting weights, so those are kept."
        return f"mIoU on {scored_on}: {change}. {kept}"

    def draw(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.5), layout="constrained")
        left, right = figure.subplots(1, 2)
        window = max(len(self.losses) // 50, 1)
        smooth = np.convolve(self.losses or [np.nan], np.ones(window) / window, "valid")
        left.plot(range(1, len(self.losses) + 1), self.losses, alpha=0.25)
        left.plot(np.arange(len(smooth)) + window, smooth, color="C0")
        left.set(xlabel="step", ylabel="training loss")
        right.plot([step for step, _ in self.scores], [s for _, s in self.scores], marker="o")
        right.set(xlabel="step", ylabel="validation mIoU")
        with atomic_path(path) as scratch:
            figure.savefig(scratch, format="png")
