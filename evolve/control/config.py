"""The controller's settings."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from evolve.core.config import RunSettings
from evolve.core.units import Duration


class ControlSettings(RunSettings):
    """What to keep, and what to do about faults."""

    keep_blobs: Literal["needed", "all"] = "needed"
    """`all` keeps every trial's weights."""
    remeasure: bool = True
    """When your code or table changes, stop ranking the earlier trials, and run their front again.
    Set it to false if the change leaves scores comparable."""
    trial_timeout: Duration | None = None
    """A trial that runs for longer is killed and fails."""
    retries: int = Field(2, ge=0)
    """New attempts after a worker has died. Preemption does not count."""
    give_up_after: int = Field(5, ge=1)
    """Stop if this many trials have failed and none has worked."""
