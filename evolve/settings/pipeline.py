"""How a pipeline of devices shares a trial."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section


class PipelineSettings(Section):
    """The `pipeline` section."""

    micro_batches: int | None = Field(None, ge=1)
    """Parts of a pass, over all replicas, at least one for each device. By default, timed."""
    elastic: bool = True
    """Whether freezing shortens the pipeline, and the freed devices become replicas."""
