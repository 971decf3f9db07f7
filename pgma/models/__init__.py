"""Composing parts into models, the named recipes, and saving and loading."""

from pgma.models.cache import FeatureCache
from pgma.models.factory import build, compose, load
from pgma.models.model import Model
from pgma.models.recipe import Recipe
from pgma.models.recipes import RECIPES

__all__ = ["RECIPES", "FeatureCache", "Model", "Recipe", "build", "compose", "load"]
