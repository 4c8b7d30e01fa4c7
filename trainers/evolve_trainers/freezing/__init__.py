"""Freezing a network's leading layers, and not computing them again."""

from evolve_trainers.freezing.cache import OutputCache
from evolve_trainers.freezing.freezer import Freezer

__all__ = ["Freezer", "OutputCache"]
