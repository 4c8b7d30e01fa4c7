"""Named sets of defaults, the table that chooses one, and how a user's values go over them."""

from evolve.presets.table import CHOICES, PRESETS, Preset

__all__ = ["CHOICES", "PRESETS", "Preset"]
