"""Freeze a network's first layers, and cache their outputs."""

from evolve_trainers.freezing.cache import OutputCache
from evolve_trainers.freezing.freezer import Freezer

__all__ = ["Freezer", "OutputCache"]
