"""Seeing what a model's parts do."""
