"""Composing parts into a torch module, and the named recipes."""

from pgma.models.factory import build, compose
from pgma.models.model import Model
from pgma.models.recipe import Recipe
from pgma.models.recipes import RECIPES

__all__ = ["RECIPES", "Model", "Recipe", "build", "compose"]
