"""Labelling a folder of photos, in the formats that labelling tools open."""

from pgma.labelling.job import FORMATS, label_folder
from pgma.labelling.report import Summary

__all__ = ["FORMATS", "Summary", "label_folder"]
