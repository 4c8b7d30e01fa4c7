"""A trial: one genome, evaluated."""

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
"""Begins the `request` of a trial that repeats one of the front after a change of code."""
WEIGHT_CHANGE = "weight_change"
"""The key in a trial's details for the root mean square of how far it moved its weights."""
DIFFERENCE = "transfer_difference"
"""The key in a trial's details for how far its outputs began from its donor's: 0.1 is 10%."""


@dataclass(frozen=True)
class Origin:
    """Where an imported trial ran."""

    run: str
    trial: int
    genome: Genome
    """What its weights were trained as, which the importing run's genes may not be able to say."""
    guide: bool = False
    """Whether its score does not hold in the importing run, where it only guides proposals."""


@dataclass(frozen=True, slots=True)
class Trial(JobSpec):
    """All that is known of a trial. While it runs, `metrics` holds only its cost."""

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
    """Training that the weights had before this trial: the donor's `lineage_epochs`."""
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
    """Its place in the order of finishing."""
    blobs: Mapping[str, Blob] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    log: str = ""

    imported: Origin | None = None
    request: str | None = None
    """The id of the user's request that enqueued it."""
    code: str | None = None
    """The version of the user's code that its last attempt ran, if it ran any."""
    outdated: int = 0
    """The number of the change of code or table that voided its score, from 1; else 0."""
    start: Start | None = None
    """Weights from another run, in place of a donor."""

    @property
    def lineage_epochs(self) -> float:
        """All the training behind the trial's weights, its own included."""
        return self.prior_epochs + self.epochs

    @property
    def guide(self) -> bool:
        """Whether its score does not hold in this run now, so that it only guides proposals."""
        return self.outdated > 0 or (self.imported is not None and self.imported.guide)

    @property
    def over_limit(self) -> bool:
        """Whether it was only measured or probed, and so is none of the run's `trials`."""
        return bool(self.details.get("over_limit"))

    @property
    def ranked(self) -> bool:
        """Whether it competes for the front."""
        return self.state == "complete" and not self.guide

    @property
    def trained_as(self) -> Genome:
        """The genome that describes its weights."""
        return self.imported.genome if self.imported else self.genome
