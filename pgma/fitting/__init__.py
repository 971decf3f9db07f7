"""Small heads that are fitted on a prompt's examples, and their vote beside the decoder."""

from pgma.fitting.base import Head, Track, View
from pgma.fitting.pixelwise import PixelwiseHead
from pgma.fitting.voting import vote

__all__ = ["Head", "PixelwiseHead", "Track", "View", "vote"]
