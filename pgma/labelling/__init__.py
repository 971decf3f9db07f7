"""Labelling a folder of photos, in the formats that labelling tools open."""

from pgma.labelling.job import FORMATS, Summary, label_folder

__all__ = ["FORMATS", "Summary", "label_folder"]
