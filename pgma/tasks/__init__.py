"""Tasks: lists of the prior and affinity pairs to build."""

from pgma.tasks.pair import Pair, PairLike
from pgma.tasks.presets import BBOX, COSEG, CROSS_DOMAIN, FSS, ZSS
from pgma.tasks.task import Task

__all__ = ["BBOX", "COSEG", "CROSS_DOMAIN", "FSS", "ZSS", "Pair", "PairLike", "Task"]
