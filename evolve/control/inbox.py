"""Gives the controller the users' requests to enqueue a trial, or to stop a trial or the run."""

from __future__ import annotations

import logging

from evolve.control.ledger import Ledger
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.record.requests import Enqueue, Requests, StopRun, StopTrial


class Inbox:
    """Holds users' pending requests, and the trials that re-evaluate an outdated front.

    A request is removed only once the record shows it done, so no crash loses or repeats one.
    """

    def __init__(self, requests: Requests, ledger: Ledger) -> None:
        self._requests, self._ledger = requests, ledger
        self.enqueued: dict[str, Enqueue] = {}
        self.trials_to_stop: set[int] = set()
        self.stop = False
        self._dropped: set[str] = set()

    def read(self) -> None:
        history = self._ledger.history
        again = self._ledger.to_remeasure().items()
        self.enqueued = {
            name: Enqueue(genome) for name, genome in again if name not in self._dropped
        }
        self.trials_to_stop = set()
        for name, request in self._requests.waiting().items():
            match request:
                case Enqueue() if name not in history.enqueued:
                    self.enqueued[name] = request
                case StopTrial(trial=trial) if trial in history.pending:
                    self.trials_to_stop.add(trial)
                case StopRun():
                    self.stop = True
                case _:
                    self._requests.remove(name)

    def next_trial(self) -> Trial | None:
        """Record and return the oldest enqueued trial, or drop it and return None if invalid."""
        name, trial = next(iter(self.enqueued)), None
        try:
            trial = self._ledger.enqueue(name, self.enqueued.pop(name).genome)
        except UsageError as error:
            self._dropped.add(name)
            logging.getLogger("evolve").warning("An enqueued trial is dropped. %s", error)
        self._requests.remove(name)
        return trial

    def close(self) -> None:
        """Remove any requests to stop the run, now that it has ended."""
        self.read()
        for name, request in self._requests.waiting().items():
            if isinstance(request, StopRun):
                self._requests.remove(name)
