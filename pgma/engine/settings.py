"""The settings of a training run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from pgma.engine.channel_drop import CHANNEL_DROP
from pgma.errors import PgmaError, unknown_name

DRAWING = ("shots", "mix", "wrong_names", "negatives", "near_misses", "augment", "pool", "hold_out")
"""The settings that say how episodes are drawn from labelled sets."""
# The settings that each of a user's own parts takes the place of.
_REPLACED = {
    "dataset": (*DRAWING, "unseen"),
    "val": ("hold_out",),
    "loss": ("dice", "cross_entropy"),
    "optim_wrapper": ("optimizer", "learning_rate", "weight_decay"),
    "param_scheduler": ("schedule",),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What `pgma.train` takes. A recipe's `training` replaces these defaults.

    - `steps`, or else `epochs`: an epoch has as many episodes as the data has images.
    - `shots`: the number of examples, or a list to draw it from.
    - `tasks`: how often each task is trained, which is the channel drop: see `ChannelDrop`.
    - `absent`, `wrong_names`: the share of episodes whose query lacks the target, and whose name
      is meaningless or another class's.
    - `negatives`: the share of episodes with one more example, which lacks the target.
    - `near_misses`: how often an image that lacks the target shares another class with the query.
    - `mix`: how often each of several data sets is drawn from.
    - `hold_out`: the share of images, or a list of classes, kept for choosing the best step.
    - `pool`: draw only this many distinct episodes and assemble each once, which is far faster.
    - `augment`: random scales, rotations and flips, or an `Augmentation`'s fields. A pool is at
      most flipped.
    - `task_a_step`: draw a task for each step, not for each episode, which is faster on a GPU.
    - `both_ways`: also train on each one-shot episode with its two images exchanged, which takes
      no further pass of the backbones. A pool is not turned round.
    """

    steps: int | None = None
    epochs: float = 20
    batch_size: int = 6
    shots: int | Sequence[int] = 1
    optimizer: str = "adamw"
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    schedule: str = "constant"
    dice: float = 0.5
    cross_entropy: float = 0.5
    tasks: Mapping[str, float] = field(default_factory=lambda: dict(CHANNEL_DROP))
    absent: float = 0.0
    wrong_names: float = 0.0
    negatives: float = 0.0
    near_misses: float = 0.0
    mix: Sequence[float] | None = None
    hold_out: float | Sequence[str] = 0.1
    validations: int = 5
    validation_episodes: int = 100
    pool: int | None = None
    augment: bool | Mapping[str, float] = True
    task_a_step: bool = False
    both_ways: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in {
            "optimizer": ["adamw", "muon"],
            "schedule": ["constant", "cosine"],
        }.items():
            if getattr(self, name) not in choices:
                raise unknown_name(name, getattr(self, name), choices)
        counts = {"steps": self.steps, "batch_size": self.batch_size, "pool": self.pool}
        shots = self.shots if isinstance(self.shots, Sequence) else [self.shots]
        counts |= {"shots": min(shots), "validations": self.validations}
        for name, count in counts.items():
            if count is not None and (not isinstance(count, int) or count < 1):
                raise PgmaError(f"The setting {name} is {count!r}: give a whole number from 1 up.")
        for name in ("absent", "wrong_names", "negatives", "near_misses", "hold_out"):
            share = getattr(self, name)
            if isinstance(share, int | float) and not 0 <= share < 1:
                raise PgmaError(f"The setting {name} is {share}: give a share from 0 to below 1.")

    @classmethod
    def of(cls, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
        known = [each.name for each in fields(cls)]
        for name in given.keys() - known:
            raise unknown_name("training setting", name, known)
        length = {"steps": None} if "epochs" in given else {}
        return cls(**{**defaults, **length, **given})


def check_used(given: Mapping[str, Any], own_parts: Iterable[str]) -> None:
    """Refuse a setting that one of the user's own parts would leave without effect."""
    for part in own_parts:
        for name in filter(given.get, _REPLACED[part]):
            raise PgmaError(f"The setting {name} has no effect beside your own {part}: drop it.")
