"""A run's settings, which are immutable, typed, and validated before any worker starts."""

from evolve.settings.model import Settings

__all__ = ["Settings"]
