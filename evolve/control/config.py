"""The controller's settings."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from evolve.core.config import RunSettings
from evolve.core.units import Duration


class ControlSettings(RunSettings):
    """The settings for which weights a run keeps, and how it handles failures and code changes."""

    keep_blobs: Literal["needed", "all"] = "needed"
    """Whose weights to keep: only those `needed` for the front or for inheritance, or `all`."""
    remeasure: bool = True
    """When your code or table changes, stop ranking the earlier trials, and run their front again.
    Set it to false if the change leaves scores comparable."""
    trial_timeout: Duration | None = None
    """A time limit for each trial. A trial that runs for longer is killed and fails."""
    retries: int = Field(2, ge=0)
    """How often a trial is retried after its worker dies. Preemption does not count."""
    give_up_after: int = Field(5, ge=1)
    """Stop the run if this many trials have failed and none has succeeded."""
