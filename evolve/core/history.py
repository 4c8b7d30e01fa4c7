"""Holds a run's trials, with indexes that keep look-ups fast in long runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from evolve.core.objectives import Objective, front_of
from evolve.core.trial import Trial


class History:
    """An index of a run's trials, which the controller writes and strategies only read."""

    def __init__(self, objectives: Sequence[Objective], trials: Iterable[Trial] = ()) -> None:
        self.objectives = tuple(objectives)
        self.trials: dict[int, Trial] = {}
        """Every trial by id, in order of proposal."""
        self.keys: set[str] = set()
        self.pending: dict[int, Trial] = {}
        self.finished: list[Trial] = []
        """The finished trials in order. The list only grows, so readers may keep an offset."""
        self.complete: list[Trial] = []
        """The finished trials whose state is `complete`, in order of finishing."""
        self.stored: set[int] = set()
        """The ids of the finished trials whose blobs exist."""
        self.imported = 0
        """The number of trials imported from another run. They have the lowest ids."""
        self.over_limit = 0
        """The number of this run's own trials that turned out to exceed a cost limit."""
        self.enqueued: dict[str, int] = {}
        """Maps the id of each `evolve enqueue` request to the id of its trial."""
        self.seconds, self.workers = 0.0, 1
        """The run's elapsed seconds and number of concurrent trials, as of this proposal."""
        self.devices = 1
        """The number of worker processes that run the concurrent trials."""
        self.latest: dict[str, int] = {}
        """Maps each genome key to the id of the last trial that completed with it."""
        self.revision = (0, 0)
        """Changes when guides' scores are rescaled. A cache of scores must then start again."""
        self._outdated_front: list[Trial] | None = None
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
        if not (trial.imported and trial.imported.guide):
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
            self.latest[trial.key] = trial.id
        if trial.outdated:
            self._outdated_front = None
        if trial.blobs:
            self.stored.add(trial.id)

    def outdate(self, ids: Collection[int], change: int) -> None:
        """Mark these trials as outdated by code change number `change`, so they are not ranked."""
        for number in ids:
            self.trials[number] = replace(self.trials[number], outdated=change)
        self.pending.update({number: self.trials[number] for number in self.pending})
        for trials in (self.finished, self.complete):
            trials[:] = [self.trials[trial.id] for trial in trials]
        self._front, self._ranked, self._outdated_front = [], 0, None

    @property
    def outdated_front(self) -> list[Trial]:
        """The trials that made up the front under each earlier version of the code."""
        if self._outdated_front is None:
            versions: dict[int, list[Trial]] = {}
            for trial in self.complete:
                if trial.outdated:
                    versions.setdefault(trial.outdated, []).append(replace(trial, outdated=0))
            fronts = (front_of(trials, self.objectives) for trials in versions.values())
            self._outdated_front = [self.trials[t.id] for front in fronts for t in front]
        return self._outdated_front

    @property
    def front(self) -> list[Trial]:
        """The complete trials that no other dominates, in order of finishing."""
        if self._ranked < len(self.complete):
            self._front = front_of(self._front + self.complete[self._ranked :], self.objectives)
            self._ranked = len(self.complete)
        return self._front
