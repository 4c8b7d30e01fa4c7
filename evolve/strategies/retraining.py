"""The strategy of a retraining run, which searches for nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from evolve.core.history import History
from evolve.core.job import Budget, Start
from evolve.core.section import Section
from evolve.strategies.base import Proposal, Strategy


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
    """The `retrain` section, which `evolve retrain` and `--confirm` write."""

    of: str | None = None
    """The search's id."""
    sources: tuple[Source, ...] = ()
    """The trials to retrain. With N seeds, trial `i` retrains source `i // N`."""
    seeds: int = Field(1, ge=1, le=1000)
    """Trainings of each."""
    test: bool = False
    """Whether to score on the test split."""
    epochs: int | None = Field(None, ge=1)
    """For a swept script or function, which has no `train.epochs`."""

    def proposal(self, trial: int) -> Proposal | None:
        """Each source has `seeds` trials in a row."""
        if trial // self.seeds >= len(self.sources):
            return None
        source = self.sources[trial // self.seeds]
        return Proposal(
            source.genome,
            notes={"retrains": source.trial},
            start=source.start and replace(source.start, lineage_epochs=source.lineage_epochs),
            split="test" if self.test else "valid",
            checkpoint_epochs=True,
            budget=Budget(self.epochs) if self.epochs else None,
        )


class Retraining(Strategy):
    """Proposes each of `retrain.sources` once for each seed."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        retrain: RetrainSettings = self.problem.space.settings.retrain
        return retrain.proposal(len(history))
