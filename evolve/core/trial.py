"""The record of a trial, which is the evaluation of one genome."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from evolve.core.genes import Genome
from evolve.core.job import Blob, JobSpec, Start, StartMode

State = Literal["running", "complete", "pruned", "failed"]
Curves = dict[str, list[float | None]]
"""Each metric's reported values in order, with None for one that was not finite."""
REMEASURE = "remeasure-"
"""The prefix of the `request` of a trial that re-evaluates a front member after a code change."""
WEIGHT_CHANGE = "weight_change"
"""The key in a trial's details for the root mean square change of its weights in training."""
DIFFERENCE = "transfer_difference"
"""The details key for how far a trial's first outputs are from its donor's: 0.1 is 10%."""


@dataclass(frozen=True)
class Origin:
    """The run, trial id and genome that an imported trial had originally."""

    run: str
    trial: int
    genome: Genome
    """The genome that its weights were trained with, which may not fit this run's genes."""
    guide: bool = False
    """Whether its score is not comparable in the importing run, and so only guides proposals."""


@dataclass(frozen=True, slots=True)
class Trial(JobSpec):
    """The record of one genome's evaluation. While it runs, `metrics` holds only its cost."""

    id: int
    genome: Genome
    key: str
    state: State = "running"
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)

    parents: tuple[int, ...] = ()
    generation: int = 0
    donor: int | None = None
    start_mode: StartMode = "inherit"
    inherited: float = 0.0
    prior_epochs: float = 0
    """The epochs for which the inherited weights had been trained before this trial."""
    epochs: float = 0
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON that the strategy attached to its proposal."""

    attempt: int = 0
    losses: int = 0
    """How many attempts ended with a dead worker. Preemption does not count."""
    checkpoint: Blob | None = None

    seconds: float = 0.0
    worker: str | None = None
    finished_at: float = 0.0
    """The run's running time when the trial finished, in seconds."""
    order: int = -1
    """The trial's position in the order in which trials finished, or -1 while it runs."""
    blobs: Mapping[str, Blob] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    log: str = ""

    imported: Origin | None = None
    request: str | None = None
    """The id of the request that enqueued this trial, or None if it was not enqueued."""
    code: str | None = None
    """The version of the user's code that its last attempt ran, if it ran any."""
    outdated: int = 0
    """The number, from 1, of the code or table change that invalidated its score, or 0."""
    start: Start | None = None
    """Starting weights that come from another run, instead of from a donor in this one."""
    distributions: Mapping[str, str] | None = None
    """For an Optuna objective, the distribution from which it asked for each gene, as JSON."""

    @property
    def lineage_epochs(self) -> float:
        """The total epochs for which the trial's weights were trained, including by ancestors."""
        return self.prior_epochs + self.epochs

    @property
    def guide(self) -> bool:
        """Whether its score is outdated or not comparable, so that it only guides proposals."""
        return self.outdated > 0 or (self.imported is not None and self.imported.guide)

    @property
    def over_limit(self) -> bool:
        """Whether it exceeded a cost limit, and so does not count towards the run's `trials`."""
        return bool(self.details.get("over_limit"))

    @property
    def ranked(self) -> bool:
        """Whether the trial can be on the Pareto front: it is complete and is not a guide."""
        return self.state == "complete" and not self.guide

    @property
    def trained_as(self) -> Genome:
        """The genome that its weights were trained with: for an imported trial, the original."""
        return self.imported.genome if self.imported else self.genome


def is_probe(trial: Trial) -> bool:
    """Tell whether a trial fits only a head."""
    return trial.budget is not None and not trial.budget.epochs


def was_final(trial: Trial) -> bool:
    """Tell whether a trial is a finalist's, in this run or in the one that it was imported from."""
    return "until" in trial.notes  # the time at which it was expected to end


def is_final(trial: Trial) -> bool:
    """Tell whether a trial is that of one of this run's own finalists."""
    return was_final(trial) and not trial.imported
