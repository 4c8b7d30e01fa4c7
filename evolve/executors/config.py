"""Where jobs run."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evolve.core.config import RunSettings
from evolve.core.section import Section
from evolve.core.units import Duration, Names

_MOST_TRIALS = 32
"""On one device: torch has no more streams than this."""
_MOST_AUTO_TRIALS = 8


def _trial_count(given: Any) -> Any:
    if given != "auto" and str(given) not in map(str, range(1, _MOST_TRIALS + 1)):
        raise ValueError(f"it should be auto, or a whole number from 1 to {_MOST_TRIALS}")
    return given


class RaySettings(Section):
    """The `ray` section. docs/clusters.md describes each setting."""

    workers_per_gpu: int = Field(1, ge=1, le=64)
    resources: dict[str, Annotated[float, Field(ge=0.0001)]] = Field(default_factory=dict)
    tpu_resource: str = Field("TPU", min_length=1)
    patience: Duration = 30.0
    ship: bool = True
    exclude: Names = ()


class ExecutorSettings(RunSettings):
    """The workers, and the devices of each."""

    stream: str = "auto"
    workers: int | None = Field(None, ge=1, le=4096)
    trials_per_device: Annotated[int | Literal["auto"], BeforeValidator(_trial_count)] = 1
    look_ahead: Literal["auto", "always", "never"] = "auto"
    cpus_per_trial: int | None = Field(None, ge=1)
    devices_per_trial: int = Field(1, ge=1, le=4096)
    parallel: Literal["ddp", "deepspeed", "spmd"] | None = None
    ray_address: str | None = None
    ray: RaySettings = Field(default_factory=RaySettings)
    recycle_after: int | None = Field(None, ge=1)
    checkpoint_every: Duration = 300.0

    @property
    def ranks(self) -> int:
        """The processes of one worker. Without DDP or DeepSpeed, one sees all its devices."""
        return self.devices_per_trial if self.parallel in ("ddp", "deepspeed") else 1

    @property
    def most_trials_per_device(self) -> int:
        return _MOST_AUTO_TRIALS if self.trials_per_device == "auto" else self.trials_per_device
