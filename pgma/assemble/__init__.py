"""Assemble units, which carry priors along affinities."""

from pgma.assemble.base import Assembler
from pgma.assemble.gau import GAU

__all__ = ["GAU", "Assembler"]
