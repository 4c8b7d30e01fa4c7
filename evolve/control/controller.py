"""The controller's main loop, which sends trials to workers and handles their events."""

from __future__ import annotations

import errno
import logging
import math
import os
import signal
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from evolve.control.inbox import Inbox
from evolve.control.ledger import Ledger
from evolve.control.observer import Observer, Status
from evolve.core.job import Result
from evolve.core.trial import Trial
from evolve.errors import RunError
from evolve.executors import Executor
from evolve.executors.events import Asked, Checkpointed, Event, Finished, Lost, Reported, Started
from evolve.files.secrets import without_secrets
from evolve.record.requests import Requests
from evolve.record.snapshot import STOPPED
from evolve.strategies.stopping import Stopper

_log = logging.getLogger("evolve")

_TICK_SECONDS = 0.2
_NOTE_TIME_SECONDS, _NOTE_TIME_SHARE = 30.0, 0.01
"""The most running time that a crash leaves unrecorded, in seconds and as a share of a deadline."""
_CTRL_C_GRACE_SECONDS = 5.0
_MOST_OVER_LIMIT = 25
"""A run ends after this many over-limit networks in a row, since `trials` does not count them."""
_OUT_OF_TIME = "stopped when the run's time was up"
_ON_REQUEST = "stopped on request"
_DISK_FULL = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


class AllFailedError(RunError):
    """Raised when every trial of a run so far has failed."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        super().__init__(f"All {len(trials)} trials so far failed, so the run has stopped.")
        self.last = trials[-1]


class Controller:
    """Runs a search asynchronously, giving each worker its next job as soon as it is free."""

    def __init__(
        self,
        ledger: Ledger,
        executor: Executor,
        requests: Requests,
        stopper: Stopper | None = None,
        observers: Sequence[Observer] = (),
        signals: Sequence[int] = (),
        target: float | None = None,
    ) -> None:
        """Set up the loop. It ends early if a trial reaches `target` in the first objective."""
        self._target = target
        self._ledger = ledger
        self._history = ledger.history
        self._settings = ledger.settings
        self._executor = executor
        self._stopper = stopper
        self._observers = observers
        self._signals = signals
        self._queued = deque(ledger.retry(t).id for t in list(self._history.pending.values()))
        self._inbox = Inbox(requests, ledger)
        self._stopping: dict[int, tuple[str, float]] = {}
        """Why and when each running trial was told to stop."""
        self._late: dict[int, float] = {}
        """The overtime at which each trial that was left a checkpoint began its last attempt."""
        self._warned: set[str] = set()
        self._storage_fault: str | None = None
        self._nothing_after = -1
        """The number of finished trials at which the strategy last had nothing to propose."""
        self._strategy_is_waiting = False
        """Whether the strategy, when it was last asked, had nothing for a worker that was idle."""
        self._worker_count = len(executor.workers)
        self._finished_before = len(self._history.finished)
        self._noted_at = ledger.seconds

    def run(self) -> str:
        """Search, and return why the search ended. Raises KeyboardInterrupt after a signal."""
        while not self._signals:
            self._inbox.read()
            self._stop_trials()
            if self._inbox.stop or self._storage_fault:
                self._wind_down(self._settings.grace)
            if self._storage_fault:
                raise OSError(self._storage_fault)
            if ending := STOPPED if self._inbox.stop else self._ending():
                self._inbox.close()
                self._show()
                return ending
            self._count_workers()
            dispatched = self._dispatch()
            self._executor.expect(self._jobs_to_come())
            for event in self._executor.wait(0 if dispatched else _TICK_SECONDS):
                self._handle(event)
            self._watch_the_clock()
            self._show()
        hurried = self._signals[0] == signal.SIGINT
        self._wind_down(min(self._settings.grace, _CTRL_C_GRACE_SECONDS if hurried else math.inf))
        self._show()
        raise KeyboardInterrupt

    def _ending(self) -> str | None:
        history = self._history
        idle, own = not (history.pending or self._inbox.enqueued), history.spent
        if (
            self._overtime() >= 0
            and self._owed() is None
            and all(map(self._pauses, self._running()))
        ):
            reason = "the time is up"
            self._pause()
            if waiting := len(self._inbox.enqueued):
                _log.warning(
                    "%d enqueued trial(s) have not run, since the time is up. To run them, resume "
                    "with a --time above %.0fs.",
                    *(waiting, self._ledger.seconds),
                )
        elif idle and self._target_reached():
            reason = f"the target of {self._target:g} is reached"
        elif idle and self._limit_out_of_reach():
            reason = f"the last {_MOST_OVER_LIMIT} networks were all over the limit"
        elif idle and self._all_proposed():
            reason = "1 trial is done" if own == 1 else f"{own} trials are done"
        elif idle and self._nothing_after == len(history.finished):
            reason = f"{self._ledger.ending} after {own} trial{'s' * (own != 1)}"
        else:
            reason = None
        self._check_failures(self._settings.give_up_after if reason is None else 1)
        return reason

    def _running(self) -> list[Trial]:
        return [trial for trial in self._history.pending.values() if trial.id not in self._queued]

    def _owed(self) -> Trial | None:
        """Find a trial that was to end by the deadline, and whose checkpoint is still unscored."""
        waiting = (self._history.pending[n] for n in self._queued if n not in self._late)
        return next((trial for trial in waiting if _is_timed(trial) and trial.checkpoint), None)

    def _pauses(self, trial: Trial) -> bool:
        """Tell whether the deadline leaves a trial unfinished, for a resume to go on with."""
        stopping = trial.id in self._stopping
        return not (_is_timed(trial) or stopping) and self._ledger.can_pause(trial)

    def _pause(self) -> None:
        if self._running():
            self._wind_down(self._settings.grace)
        if paused := sum(trial.checkpoint is not None for trial in self._history.pending.values()):
            _log.warning(
                "The time ended during %d trial(s). They are saved, and go on if you resume with a "
                "--time above %.0fs.",
                *(paused, math.ceil(self._ledger.seconds)),
            )

    def _check_failures(self, limit: int) -> None:
        """Raise AllFailedError if `limit` new trials have finished and all trials have failed."""
        finished, first = self._history.finished, self._history.imported
        if len(finished) - self._finished_before < limit:
            return
        if all(finished[place].state == "failed" for place in range(first, len(finished))):
            raise AllFailedError(finished[first:])

    def _all_proposed(self) -> bool:
        spent = self._history.spent >= (self._settings.trials or math.inf)
        return spent or self._target_reached() or self._limit_out_of_reach()

    def _limit_out_of_reach(self) -> bool:
        if self._settings.time is not None and self._history.front:
            return False
        last = self._history.finished[-_MOST_OVER_LIMIT:]
        new = len(self._history.finished) - self._finished_before
        return new >= _MOST_OVER_LIMIT and all(trial.over_limit for trial in last)

    def _target_reached(self) -> bool:
        target, first = self._target, self._history.objectives[0]
        return target is not None and any(
            first.loss(trial.metrics[first.name]) <= first.loss(target)
            for trial in self._history.front
        )

    def _overtime(self) -> float:
        return self._ledger.seconds - (self._settings.time or float("inf"))

    def _count_workers(self) -> None:
        """Stop the clock while all workers wait in a queue, and ask the strategy when one joins."""
        count = len(self._executor.workers)
        self._ledger.pause_time(count == 0)
        if count > self._worker_count:
            self._nothing_after = -1
        self._worker_count = count

    def _jobs_to_come(self) -> float:
        """Count the jobs that could start now, if there were workers for them. It may be inf."""
        if self._overtime() >= 0:
            return int(self._owed() is not None)
        known = len(self._queued) + len(self._inbox.enqueued)
        if self._all_proposed():
            return known
        if self._strategy_is_waiting:  # after a new result, one worker is enough to ask it again
            return known + (self._nothing_after != len(self._history.finished))
        return known + (self._settings.trials or math.inf) - self._history.spent

    def _dispatch(self) -> bool:
        """Start at most one job, so that reports are answered between two slow proposals."""
        if not self._executor.capacity:
            return False
        if self._overtime() >= 0:
            if (trial := self._owed()) is None:
                return False
            self._queued.remove(trial.id)
            self._late[trial.id] = self._overtime()
        elif self._queued:
            trial = self._history.pending[self._queued.popleft()]
        elif self._inbox.enqueued:
            if (trial := self._inbox.next_trial()) is None:
                return True
        elif self._all_proposed() or self._nothing_after == len(self._history.finished):
            return False
        else:
            trial = self._ledger.propose(self._executor.slots, len(self._executor.workers))
            busy = {running.worker or running.id for running in self._running()}
            self._strategy_is_waiting = trial is None and len(busy) < self._worker_count
        if trial is None:
            self._nothing_after = len(self._history.finished)
        else:
            self._executor.submit(self._ledger.job(trial, stoppable=self._stopper is not None))
        return True

    def _handle(self, event: Event) -> None:
        trial = self._history.pending.get(event.trial)
        if trial is None or trial.attempt != event.attempt:
            return
        match event:
            case Started(worker=worker):
                self._ledger.started(trial, worker)
            case Asked():
                self._ledger.asked(trial, event.name, event.value, event.distribution)
            case Reported(metrics=metrics):
                self._ledger.reported(trial, metrics)
                if self._stopper is not None:
                    stop = self._stopper.should_stop(trial, self._history)
                    self._executor.answer(trial.id, stop and not self._ledger.spared(trial))
            case Checkpointed(blob=blob, since=since):
                self._ledger.checkpointed(trial, blob, since)
            case Finished() if fault := self._fault_of_storage(trial, event):
                self._storage_fault = fault
                self._stopping.pop(trial.id, None)
                self._queued.append(self._ledger.retry(trial, event.result.state == "failed").id)
            case Finished(result=result):
                self._finish(trial, result)
            case Lost(preempted=False) if trial.losses >= self._settings.retries:
                error = f"{event.cause}, in each of {trial.losses + 1} attempt(s)"
                self._finish(trial, Result("failed", error=error, log=event.log))
            case Lost():
                expected = (
                    self._signals or self._inbox.stop or trial.id in self._inbox.trials_to_stop
                )
                expected = expected or self._overtime() >= 0
                if not expected and (trial.worker or not event.preempted):
                    _log.warning("Trial %d will be retried: %s.", trial.id, event.cause)
                self._stopping.pop(trial.id, None)
                self._queued.append(self._ledger.retry(trial, lost=not event.preempted).id)

    def _fault_of_storage(self, trial: Trial, event: Finished) -> str | None:
        """Describe a full disk or unstored weights, which stop the run, or else return None."""
        result = event.result
        if result.state == "complete" and (cause := event.unstored):
            if _is_disk_full(cause) or self._ledger.needs_weights(trial, result):
                return f"The weights of trial {trial.id} could not be stored: {cause}"
        # A trial that fills any disk by itself must fail in the end, so this uses up its retries.
        elif _is_disk_full(result.error or "") and trial.losses < self._settings.retries:
            return f"Trial {trial.id} found a disk full: {without_secrets(result.error or '')}"
        return None

    def _finish(self, trial: Trial, result: Result) -> None:
        if (told := self._stopping.pop(trial.id, None)) and result.state == "pruned":
            result = replace(result, error=told[0])
        done = self._ledger.finish(trial, result)
        for problem in done.details.get("blob_errors", ()):
            _log.warning("Trial %d went on without a blob: %s.", trial.id, problem)
        for warning in done.details.get("warnings", ()):
            if warning not in self._warned:
                self._warned.add(warning)
                _log.warning("Trial %d: %s", trial.id, warning)
        for observer in self._observers:
            observer.finished(done, self._status())

    def _stop_trials(self) -> None:
        for number in self._inbox.trials_to_stop:
            trial = self._history.pending[number]
            if number in self._queued:
                self._queued.remove(number)
                self._finish(trial, Result("pruned", error=_ON_REQUEST))
            else:
                self._stop(trial, _ON_REQUEST)

    def _stop(self, trial: Trial, reason: str) -> None:
        """Tell a trial to stop, and kill it if it is still running after the grace period."""
        if trial.id not in self._stopping:
            self._stopping[trial.id] = reason, time.monotonic()
            self._executor.answer(trial.id, stop=True)
        elif time.monotonic() - self._stopping[trial.id][1] > self._settings.grace:
            self._executor.kill(trial.id)
            self._finish(trial, Result("pruned"))

    def _watch_the_clock(self) -> None:
        limit, overtime = self._settings.trial_timeout, self._overtime()
        for trial in self._running():
            spent = trial.seconds + self._ledger.running_for(trial)
            if limit is not None and trial.worker is not None and spent > limit:
                error = f"it passed the trial_timeout of {limit:g} s"
                self._finish(
                    trial, Result("failed", error=error, log=self._executor.kill(trial.id))
                )
            elif not self._pauses(trial):
                allowed = self._settings.grace + self._late.get(trial.id, 0)
                if overtime >= allowed * _is_timed(trial):
                    self._stop(trial, _OUT_OF_TIME)
        interval = min(_NOTE_TIME_SECONDS, _NOTE_TIME_SHARE * (self._settings.time or math.inf))
        if self._ledger.seconds - self._noted_at > interval:
            self._ledger.note_time()
            self._noted_at = self._ledger.seconds

    def _status(self) -> Status:
        executor = self._executor
        return Status(self._history, self._ledger.seconds, executor.workers, executor.queue)

    def _show(self) -> None:
        for observer in self._observers:
            observer.tick(self._status())

    def _wind_down(self, grace: float) -> None:
        """Give running trials `grace` seconds to checkpoint. A second signal ends the wait."""
        deadline = time.monotonic() + grace
        self._executor.preempt()
        while len(self._history.pending) > len(self._queued):
            if time.monotonic() > deadline or len(self._signals) > 1:
                break
            for event in self._executor.wait(_TICK_SECONDS):
                self._handle(event)


def _is_disk_full(error: str) -> bool:
    return any(sign in error for sign in _DISK_FULL)


def _is_timed(trial: Trial) -> bool:
    """Return whether the trial has its own time budget, and so will end without being stopped."""
    return trial.budget is not None and trial.budget.seconds is not None
