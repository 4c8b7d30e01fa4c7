"""The size and parts of the networks that a space builds."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section
from evolve.core.units import Names

SEARCHABLE = ("init_channels", "layers")
"""The rest decide which genes there are, so they cannot be genes themselves."""


class NetworkSettings(Section):
    """The `network` section, for `micro` and `macro`. `stages` refuses it."""

    init_channels: int = Field(16, ge=1, le=4096)
    """The first stage's width."""
    layers: int = Field(8, ge=1, le=256)
    """Micro: cells in the stack."""
    blocks: int = Field(5, ge=1, le=64)
    """Micro: blocks in a cell."""
    nodes: int = Field(4, ge=2, le=8)
    """Macro: nodes in a phase."""
    ops: Names | None = Field(None, min_length=1)
    """Micro: the ops to choose from. By default, all nine."""
    auxiliary: bool = False
    """Micro: a second classifier two thirds of the way up, for training only."""
