"""Tasks: lists of the prior and affinity pairs to build."""

from pgma.tasks.inputs import EVERYTHING, Inputs, Kind
from pgma.tasks.pair import Pair, PairLike
from pgma.tasks.presets import BBOX, COSEG, CROSS_DOMAIN, FSS, PRESETS, ZSS, Preset
from pgma.tasks.task import Task

__all__ = [
    "BBOX",
    "COSEG",
    "CROSS_DOMAIN",
    "EVERYTHING",
    "FSS",
    "PRESETS",
    "ZSS",
    "Inputs",
    "Kind",
    "Pair",
    "PairLike",
    "Preset",
    "Task",
]
