"""How a pipeline of devices shares a trial."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section


class PipelineSettings(Section):
    """The `pipeline` section. docs/parallel.md describes each setting."""

    micro_batches: int | None = Field(None, ge=1)
    """For each pass, over all replicas. Without it, the number is measured."""
    elastic: bool = True
