"""The controller's settings."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from evolve.core.config import RunSettings
from evolve.core.units import Duration


class ControlSettings(RunSettings):
    """What to keep, and what to do about faults."""

    keep_blobs: Literal["needed", "all"] = "needed"
    trial_timeout: Duration | None = None
    retries: int = Field(2, ge=0)
    give_up_after: int = Field(5, ge=1)
