"""Splitters, which cut a target's mask into objects; and what is measured on those."""

from pgma.objects.base import Objects, Scene, Splitter
from pgma.objects.regions import RegionSplitter
from pgma.objects.watershed import WatershedSplitter

__all__ = ["Objects", "RegionSplitter", "Scene", "Splitter", "WatershedSplitter"]
