"""Prompting a model, and finding the targets in new images."""

from pgma.predict.cache import FeatureCache
from pgma.predict.result import Result
from pgma.predict.segmenter import Segmenter
from pgma.predict.targets import Example, Target, targets_of

__all__ = ["Example", "FeatureCache", "Result", "Segmenter", "Target", "targets_of"]
