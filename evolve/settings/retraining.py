"""What a retraining run trains. `evolve retrain` and `--confirm` write this section."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from evolve.core.job import Blob, Start
from evolve.settings.section import Section

COPIED = "start-"
"""Begins the names of the blobs that were copied from the search."""


class Source(Section):
    """A trial of the search."""

    trial: int
    genome: dict[str, Any]
    """Without the genes that the retraining overrides."""
    metrics: dict[str, float]
    lineage_epochs: float
    start: Start | None = None
    """To train onward from its weights."""


class RetrainSettings(Section):
    """The `retrain` section. Each source has `seeds` trials in a row."""

    of: str | None = None
    sources: tuple[Source, ...] = ()
    seeds: int = Field(1, ge=1, le=1000)
    test: bool = False

    def source(self, trial: int) -> Source | None:
        """What one of this run's trials retrains; None in a search."""
        place = trial // self.seeds
        return self.sources[place] if place < len(self.sources) else None

    def copied_blobs(self) -> list[Blob]:
        return [blob for s in self.sources if s.start for blob in s.start.blobs.values()]
