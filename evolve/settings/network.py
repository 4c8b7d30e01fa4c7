"""The size and parts of the networks that a space builds."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section
from evolve.core.units import Names

SEARCHABLE = ("init_channels", "layers")
"""The rest decide which genes there are, so they cannot be genes themselves."""


class NetworkSettings(Section):
    """The `network` section."""

    init_channels: int = Field(16, ge=1, le=4096)
    layers: int = Field(8, ge=1, le=256)
    blocks: int = Field(5, ge=1, le=64)
    nodes: int = Field(4, ge=2, le=8)
    ops: Names | None = Field(None, min_length=1)
    auxiliary: bool = False
