"""The strategy of a retraining run, which trains given trials again and searches for nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np
from pydantic import Field

from evolve.core.history import History
from evolve.core.job import Budget, Start
from evolve.core.section import Section
from evolve.strategies.base import Proposal, Strategy


class Stage(Section):
    """One step in replaying a trial's lineage: an ancestor's genome and how long to train it."""

    trial: int
    genome: dict[str, Any]
    epochs: float
    """How many epochs the stage is expected to train."""
    budget: int | float | None = None
    """The epochs to request. With None the training code decides, as it did in the search."""
    continues: bool = False
    """Whether the stage resumes the previous stage's whole checkpoint, not only its weights."""


def rescaled(stages: Sequence[Stage], epochs: int) -> list[Stage]:
    """Return the stages with whole epochs that sum to `epochs`, in the same proportions.

    A stage whose share rounds to nothing is left out, unless it is the last.
    """
    lengths = np.array([stage.epochs or 1 for stage in stages])
    ends = np.minimum(np.round(epochs * lengths.cumsum() / lengths.sum()), epochs - 1)
    shares = np.diff([0, *ends[:-1], epochs]).astype(int).tolist()
    return [
        stage.model_copy(update={"epochs": share, "budget": share})
        for stage, share in zip(stages, shares, strict=True)
        if share
    ]


class RetrainSource(Section):
    """A trial of the search that is to be trained again."""

    trial: int
    genome: dict[str, Any]
    """The trial's genome, without the genes that the retraining overrides."""
    metrics: dict[str, float]
    lineage_epochs: float
    start: Start | None = None
    """The trial's weights, if the retraining continues from them."""
    schedule: tuple[Stage, ...] = ()
    """The stages that replay the trial's lineage, ending with the trial. Empty if not replayed."""


class RetrainSettings(Section):
    """The `retrain` section, which `evolve retrain` and `--confirm` write."""

    of: str | None = None
    """The id of the search whose trials are retrained."""
    sources: tuple[RetrainSource, ...] = ()
    """The trials to retrain. With N seeds, trial `i` retrains source `i // N`."""
    seeds: int = Field(1, ge=1, le=1000)
    """How many times each trial is retrained, each time with another seed."""
    test: bool = False
    """Whether to score on the test split."""
    epochs: int | None = Field(None, ge=1)
    """The epochs to retrain a swept script or function for, since it has no `train.epochs`."""

    def source_of(self, trial: int) -> RetrainSource | None:
        """Return the source that a trial retrains. Each source has `seeds` trials in a row."""
        place = trial // self.seeds
        return self.sources[place] if place < len(self.sources) else None

    def schedule_of(self, trial: int) -> tuple[Stage, ...]:
        """Return the stages that a trial replays, if any."""
        return source.schedule if (source := self.source_of(trial)) else ()

    def proposal(self, trial: int) -> Proposal | None:
        """Return the proposal for a trial, or None once every source has had its trials."""
        if (source := self.source_of(trial)) is None:
            return None
        return Proposal(
            source.genome,
            notes={"retrains": source.trial},
            start=source.start and replace(source.start, lineage_epochs=source.lineage_epochs),
            split="test" if self.test else "valid",
            checkpoint_epochs=True,
            budget=Budget(self.epochs) if self.epochs else None,
        )


class WithRetraining(Protocol):
    """Any run settings that have a `retrain` section."""

    @property
    def retrain(self) -> RetrainSettings: ...


class Retraining(Strategy):
    """Proposes each of `retrain.sources` once for each seed."""

    def propose(self, history: History, rng: np.random.Generator) -> Proposal | None:
        retrain = cast(WithRetraining, self.settings).retrain
        return retrain.proposal(len(history))
