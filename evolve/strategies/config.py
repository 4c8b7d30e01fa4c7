"""Defines the settings that control how strategies select, breed and stop trials."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from evolve.core.config import RunSettings
from evolve.core.section import Section
from evolve.core.units import as_list

Adaptable = Literal["batch_size", "lr", "crop", "cutout", "distill"]


class EvolutionSettings(Section):
    """The `evolution` settings, which control the population, crossover and mutation."""

    population: int = Field(20, ge=2)
    """How many trials may be parents or donors, and so keep their weights beside the front.
    `nsga2`, `aging` and `optuna:nsga2` begin with this many random trials. `pbt` has this many
    members, by default 8."""
    crossover: float = Field(0.5, ge=0, le=1)
    """The share of children with two parents, for `surrogate` and `nsga2`."""
    mutations: float = Field(1.5, ge=1)
    """The mean number of genes changed in a child, for `surrogate`, `nsga2` and `aging`."""
    tournament: int = Field(5, ge=1)
    """How many members compete to be the parent, for `aging`."""


class StoppingSettings(Section):
    """The `early_stopping` settings. Time is counted in reports (epochs, for our own trainer)."""

    enabled: bool = False
    """Whether to stop losing trials early, also written `early_stopping: true`. No preset does."""
    grace: int = Field(2, ge=1)
    """The report at which trials are first compared (the first rung). None is stopped sooner."""
    reduction: int | float = Field(3, gt=1)
    """Each rung is this many times later than the last. About one trial in this many passes."""
    dominated_by: int = Field(2, ge=1)
    """A trial is stopped only if at least this many others dominate it."""
    similar_within: float = Field(1.5, ge=1)
    """Trials are compared only if their amounts of training differ by at most this factor."""
    bands: tuple[int, ...] = ()
    """If given, trials are judged at these reports by W&B's rule, with `reduction` as `eta`."""


class DeadlineSettings(Section):
    """The `deadline` section, which the strategy `timed` reads."""

    adapts: Annotated[tuple[Adaptable, ...], BeforeValidator(as_list)] = ()
    """The `train` settings that are fitted to each trial's network and budget. A search to a
    deadline lists all those that you do not give."""


class StrategySettings(RunSettings):
    """The settings that every strategy can read from `self.settings`."""

    weight_init: Literal["lamarckian", "xavier", "kaiming"] = "lamarckian"
    """`lamarckian` inherits weights from earlier trials. The others train from scratch."""
    evolution: EvolutionSettings = Field(default_factory=EvolutionSettings)
    deadline: DeadlineSettings = Field(default_factory=DeadlineSettings)
    early_stopping: StoppingSettings = Field(default_factory=StoppingSettings)
