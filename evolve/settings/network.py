"""The settings for the size and parts of `micro` and `macro` networks."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section
from evolve.core.units import Names

SEARCHABLE = ("init_channels", "layers")
"""The `network` settings that can be genes. The others decide which genes exist."""


class NetworkSettings(Section):
    """The `network` section, which sizes `micro` and `macro` networks. `stages` refuses it."""

    init_channels: int = Field(16, ge=1, le=4096)
    """The number of channels in the network's first stage."""
    layers: int = Field(8, ge=1, le=256)
    """The number of cells in a `micro` network."""
    blocks: int = Field(5, ge=1, le=64)
    """The number of blocks in each cell of a `micro` network."""
    nodes: int = Field(4, ge=2, le=8)
    """The number of nodes in each phase of a `macro` network."""
    ops: Names | None = Field(None, min_length=1)
    """The operations that a `micro` cell may use. By default, all nine."""
    auxiliary: bool = False
    """Add an auxiliary classifier at two thirds of a `micro` network's depth, for training only."""
