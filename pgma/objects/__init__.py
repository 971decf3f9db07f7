"""Splitters, which cut a target's mask into objects; and what is measured on those."""

from pgma.objects.base import Objects, Scene, Splitter
from pgma.objects.choosing import ChoosingSplitter
from pgma.objects.regions import RegionSplitter
from pgma.objects.sam import SamSplitter
from pgma.objects.watershed import WatershedSplitter

__all__ = [
    "ChoosingSplitter",
    "Objects",
    "RegionSplitter",
    "SamSplitter",
    "Scene",
    "Splitter",
    "WatershedSplitter",
]
