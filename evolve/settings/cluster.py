"""How the Ray executor uses a cluster."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from evolve.settings.section import Section
from evolve.settings.units import Duration, Names


class RaySettings(Section):
    """The `ray` section. docs/clusters.md describes each setting."""

    workers_per_gpu: int = Field(1, ge=1, le=64)
    resources: dict[str, Annotated[float, Field(ge=0.0001)]] = Field(default_factory=dict)
    tpu_resource: str = Field("TPU", min_length=1)
    patience: Duration = 30.0
    ship: bool = True
    exclude: Names = ()
