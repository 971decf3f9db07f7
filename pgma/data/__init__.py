"""Images, masks and labelled sets, and the standard benchmarks."""

from pgma.data.benchmarks import coco20i, coco_to_pascal, fss1000, pascal5i
from pgma.data.labelled import LabelledSet
from pgma.data.masks import read_mask
from pgma.data.pictures import Picture
from pgma.data.sources import read_labelled

__all__ = [
    "LabelledSet",
    "Picture",
    "coco20i",
    "coco_to_pascal",
    "fss1000",
    "pascal5i",
    "read_labelled",
    "read_mask",
]
