"""The settings for pipeline-parallel training."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section


class PipelineSettings(Section):
    """The `pipeline` section, which applies with `--parallel pipeline`."""

    micro_batches: int | None = Field(None, ge=1)
    """Micro-batches per pass over all replicas, at least one per device. By default, tuned."""
    elastic: bool = True
    """Whether freezing layers shortens the pipeline, so that freed devices become replicas."""
