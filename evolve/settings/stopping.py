"""When trials are stopped early."""

from __future__ import annotations

from pydantic import Field

from evolve.settings.section import Section


class StoppingSettings(Section):
    """The `early_stopping` section. Time is counted in reports: epochs, for our own trainer."""

    enabled: bool = False
    grace: int = Field(2, ge=1)
    """The first rung. No trial is stopped before it."""
    reduction: int = Field(3, ge=2)
    """Rungs lie this factor apart, and about one trial in this many passes each."""
    dominated_by: int = Field(2, ge=1)
    """How many others must dominate a trial, at the least, before it is stopped."""
    similar_within: float = Field(1.5, ge=1)
    """Trials are compared only if their amounts of training differ by at most this factor."""
