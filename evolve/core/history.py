"""A run's trials, indexed so that no question about them needs a pass over all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from evolve.core.objectives import Objective, front_of
from evolve.core.trial import Trial


class History:
    """The controller writes it; strategies and displays only read."""

    def __init__(self, objectives: Sequence[Objective], trials: Iterable[Trial] = ()) -> None:
        self.objectives = tuple(objectives)
        self.trials: dict[int, Trial] = {}
        """Every trial by id, in order of proposal."""
        self.keys: set[str] = set()
        self.pending: dict[int, Trial] = {}
        self.finished: list[Trial] = []
        """In order of finishing. It only grows, so a cache may remember how far it has read."""
        self.complete: list[Trial] = []
        """The complete ones among `finished`."""
        self.stored: set[int] = set()
        """The ids of the finished trials whose blobs exist."""
        self.imported = 0
        """How many of the first trials came from another run."""
        self.over_limit = 0
        """How many of the others turned out to be over a limit."""
        self.enqueued: dict[str, int] = {}
        """By request, the id of each trial that the user enqueued."""
        self.seconds, self.workers = 0.0, 1
        """The run's running time, and how many trials it runs at once, as of this proposal."""
        self._front: list[Trial] = []
        self._ranked = 0

        known = sorted(trials, key=lambda trial: trial.id)
        self.trials.update((trial.id, trial) for trial in known)
        for trial in sorted(known, key=lambda trial: trial.order):
            self.put(trial)

    def __len__(self) -> int:
        return len(self.trials)

    @property
    def spent(self) -> int:
        """How many trials count towards the run's `trials`, running ones included."""
        return len(self) - self.imported - self.over_limit

    def put(self, trial: Trial) -> None:
        """Add a trial, or replace a running one by its newer state."""
        self.trials[trial.id] = trial
        if not trial.guide:
            self.keys.add(trial.key)
        if trial.request is not None:
            self.enqueued[trial.request] = trial.id
        self.imported += trial.imported is not None
        if trial.state == "running":
            self.pending[trial.id] = trial
            return
        self.pending.pop(trial.id, None)
        self.finished.append(trial)
        self.over_limit += trial.over_limit and trial.imported is None
        if trial.state == "complete":
            self.complete.append(trial)
        if trial.blobs:
            self.stored.add(trial.id)

    @property
    def front(self) -> list[Trial]:
        """The complete trials that no other dominates, in order of finishing."""
        if self._ranked < len(self.complete):
            self._front = front_of(self._front + self.complete[self._ranked :], self.objectives)
            self._ranked = len(self.complete)
        return self._front
