"""Saved models, prompts and training runs, and the migrations from their older formats."""

from pgma.storage.loading import load
from pgma.storage.models import fingerprint, save_model

__all__ = ["fingerprint", "load", "save_model"]
