"""How the Ray executor uses a cluster."""

from __future__ import annotations

from pydantic import Field, PositiveFloat

from evolve.settings.section import Section
from evolve.settings.units import Duration, Names


class RaySettings(Section):
    """The `ray` section. docs/clusters.md describes each setting."""

    workers_per_gpu: int = Field(1, ge=1, le=64)
    resources: dict[str, PositiveFloat] = Field(default_factory=dict)
    tpu_resource: str = Field("TPU", min_length=1)
    patience: Duration = 30.0
    ship: bool = True
    exclude: Names = ()
