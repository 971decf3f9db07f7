"""Affinities: how alike two positions are."""

from pgma.affinities.base import Affinity
from pgma.affinities.cross import CrossAffinity
from pgma.affinities.high_order import HighOrderCrossAffinity, HighOrderSelfAffinity
from pgma.affinities.self import SelfAffinity

__all__ = [
    "Affinity",
    "CrossAffinity",
    "HighOrderCrossAffinity",
    "HighOrderSelfAffinity",
    "SelfAffinity",
]
