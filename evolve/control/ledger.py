"""Applies each change of a trial to the record, history and blob store, in a crash-safe order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from evolve.control.collector import BlobCollector
from evolve.control.config import ControlSettings
from evolve.control.proposer import Proposer
from evolve.control.shared import SharedBlobs
from evolve.core.asking import as_asked, with_answer
from evolve.core.clock import WorkClock
from evolve.core.genes import Genome
from evolve.core.history import History
from evolve.core.job import SEED, Blob, Job, Result, Start
from evolve.core.objectives import front_of
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.core.trial import REMEASURE, Curves, Trial
from evolve.errors import UsageError
from evolve.files.secrets import json_without_secrets
from evolve.record.study import Record

_SHARE_OF_TIMEOUT = 0.8
"""The largest share of `trial_timeout` that a job's time budget may be, so that it ends in time."""


class Ledger:
    """Records each change to a live run's trials, and deletes the blobs that become unneeded."""

    def __init__(
        self,
        record: Record,
        trials: Sequence[Trial],
        settings: ControlSettings,
        proposer: Proposer,
        collector: BlobCollector,
        code_version: Callable[[], str | None],
    ) -> None:
        self.settings = settings
        self._record = record
        self._problem = proposer.problem
        self._proposer = proposer
        self.ending = proposer.ending
        self._collector = collector
        self._code_version = code_version
        self.history = History(self._problem.objectives, trials)
        self._shared = SharedBlobs(self.history.trials[n] for n in sorted(self.history.stored))
        self._clock = WorkClock()
        self._origin = self._clock() - record.seconds(trials)
        self._paused_at: float | None = None
        self._checkpointed = {t.id: _copy(t.curves) for t in self.history.pending.values()}
        """Each running trial's curves as of its last checkpoint, where a retry picks up."""
        self._since: dict[int, float] = {}
        self._changes = len(record.fact("outdated") or ())

    @property
    def seconds(self) -> float:
        """The run's running time, across resumes and without suspensions or pauses."""
        return self._clock() - self._origin if self._paused_at is None else self._paused_at

    def pause_time(self, paused: bool) -> None:
        """Stop counting the running time, or count it again."""
        if self._paused_at is not None:
            self._origin = self._clock() - self._paused_at
        self._paused_at = self.seconds if paused else None

    def note_time(self) -> None:
        """Record the running time, so that a crash during a long trial does not lose it."""
        self._record.set_fact("seconds", round(self.seconds, 3))

    def referenced_blobs(self) -> set[str]:
        """Return the names of the blobs that the record still refers to."""
        history = self.history
        stored = [blob for n in history.stored for blob in history.trials[n].blobs.values()]
        return _names([*stored, *(trial.checkpoint for trial in history.pending.values())])

    def propose(self, slots: int, workers: int) -> Trial | None:
        """Record and return the next trial, or None. The `workers` run `slots` trials at once."""
        history = self.history
        history.seconds, history.workers, history.devices = self.seconds, slots, max(workers, 1)
        trial = self._proposer.next_trial(self.history)
        if trial is not None:
            self._record.add(trial, self._problem.genes)
            self.history.put(trial)
        return trial

    def enqueue(self, request: str, genome: Genome) -> Trial:
        """Record a user's genome as the next trial. Raises UsageError if it does not fit."""
        genome = self._problem.checked(genome)
        if not self._problem.admits(genome):
            raise UsageError("It is invalid in the space, or over the limits.")
        trial = self._proposer.next_trial(self.history, genome)
        assert trial is not None
        trial = replace(trial, request=request)
        self._record.add(trial, self._problem.genes)
        self.history.put(trial)
        return trial

    def outdate(self) -> int:
        """Mark the trials that ran the previous code as outdated, and return their number."""
        trials = self.history.trials.values()
        ids = [t.id for t in trials if not t.outdated and (t.state != "running" or self._runs(t))]
        if ids:
            self._changes += 1
            self._record.set_fact("outdated", [*(self._record.fact("outdated") or ()), ids])
            self.history.outdate(ids, self._changes)
        return len(ids)

    def _runs(self, trial: Trial) -> bool:
        return trial.id in self._since and trial.worker is not None

    def to_remeasure(self) -> dict[str, Genome]:
        """List the outdated fronts' genomes that still need a score, by the id of their request."""
        history = self.history
        requests = {
            f"{REMEASURE}{self._changes}-{trial.key}": trial.genome
            for trial in history.outdated_front
            if history.trials[history.latest[trial.key]].outdated == trial.outdated
        }
        return {name: genome for name, genome in requests.items() if name not in history.enqueued}

    def spared(self, trial: Trial) -> bool:
        """Return whether the trial is exempt from early stopping, as a seed or enqueued one is."""
        return trial.request is not None or self._proposer.is_seed(trial, self.history)

    def can_pause(self, trial: Trial) -> bool:
        """Tell whether a running trial makes checkpoints, from which a resume can go on."""
        return trial.checkpoint is not None or isinstance(self._problem.space, NeuralSpace)

    def job(self, trial: Trial, stoppable: bool) -> Job:
        self._problem.observe(self.history.finished)
        job = job_for(trial, self.history.trials, self.settings.seed)
        job = replace(job, shared_blobs=self._shared.offer(trial.id))
        if job.budget and job.budget.seconds is not None:  # a retry gets only the time left
            left = (self.settings.time or math.inf) - self.seconds
            allowed = _SHARE_OF_TIMEOUT * (self.settings.trial_timeout or math.inf)
            seconds = min(min(job.budget.seconds, allowed) - trial.seconds, left)
            job = replace(job, budget=replace(job.budget, seconds=seconds))
        return replace(job, stoppable=stoppable, latency_ms=self._problem.latency_ms(trial.genome))

    def started(self, trial: Trial, worker: str) -> None:
        self._since[trial.id] = self._clock()
        self.history.put(replace(trial, worker=worker, code=self._code_version()))

    def running_for(self, trial: Trial) -> float:
        """Return the seconds that a trial has run since its last checkpoint or its start."""
        return self._clock() - self._since[trial.id] if trial.id in self._since else 0.0

    def asked(self, trial: Trial, name: str, value: object, distribution: str) -> None:
        """Add a gene to a running trial. A retry gets the same value, so the record can wait."""
        self.history.put(with_answer(trial, name, value, distribution))

    def reported(self, trial: Trial, metrics: Mapping[str, float]) -> None:
        extend_curves(trial, metrics)

    def checkpointed(self, trial: Trial, blob: Blob, since: Mapping[str, int]) -> None:
        """Record a checkpoint. `since` counts each metric's later reports, which a retry redoes."""
        curves = {n: curve[: len(curve) - since.get(n, 0)] for n, curve in trial.curves.items()}
        self._checkpointed[trial.id] = curves = {n: curve for n, curve in curves.items() if curve}
        seconds = trial.seconds + self.running_for(trial)
        self._since[trial.id] = self._clock()
        saved = replace(trial, checkpoint=blob, seconds=seconds)
        self._record.progress(replace(saved, curves=curves))
        self.history.put(saved)
        self._collector.delete(_names([trial.checkpoint]))

    def retry(self, trial: Trial, lost: bool = False) -> Trial:
        """Reset a trial to its last checkpoint for a new attempt. `lost` uses up a retry."""
        self._since.pop(trial.id, None)
        curves = _copy(self._checkpointed.get(trial.id, {}))
        attempt, losses = trial.attempt + 1, trial.losses + lost
        trial = replace(trial, attempt=attempt, losses=losses, curves=curves, worker=None)
        self._record.progress(trial)
        self.history.put(trial)
        return trial

    def needs_weights(self, trial: Trial, result: Result) -> bool:
        """Return whether this result's weights must be kept, as when it is on the front."""
        done = judge(trial, result, self._problem)
        front = front_of([*self.history.front, done], self.history.objectives)
        return self.settings.keep_blobs == "all" or any(member is done for member in front)

    def finish(self, trial: Trial, result: Result) -> Trial:
        """Record a result, and then delete the blobs that it leaves unneeded."""
        written = result.blobs
        if "blob_errors" not in result.outcome.details:  # or else the earlier copy may be lost
            result = replace(result, blobs=self._shared.without_copies(written))
        done = replace(
            judge(trial, result, self._problem),
            seconds=round(trial.seconds + self.running_for(trial), 3),
            finished_at=round(self.seconds, 3),
            order=len(self.history.finished),
        )
        history = self.history
        history.put(done)
        frees: set[int] = set()
        if history.stored and self.settings.keep_blobs != "all":
            frees = history.stored - self._proposer.needed(history)
            history.stored -= frees
        self._record.finish(done, frees)
        self._shared.hold(done.blobs)
        freed = [history.trials[number] for number in frees]
        spare = [blob for name, blob in written.items() if done.blobs.get(name) != blob]
        spare += [blob for other in freed for blob in other.blobs.values()]
        spare += self._shared.release(trial.id, freed)
        needless = [blob for blob in spare if not self._shared.holds(blob)]
        self._collector.delete(_names([*needless, trial.checkpoint]))
        self._checkpointed.pop(trial.id, None)
        self._since.pop(trial.id, None)
        return done


def job_for(trial: Trial, trials: Mapping[int, Trial], run_seed: int) -> Job:
    """Build the job for a trial's current attempt, seeded by the run's seed and the trial's id."""
    start = trial.start
    if trial.donor is not None:
        donor = trials[trial.donor]
        genome, mode = donor.trained_as, trial.start_mode
        seed = lineage_seed(donor, run_seed)
        start = Start(donor.id, genome, donor.blobs, mode, donor.lineage_epochs, seed)
    seed = _own_seed(trial, run_seed)
    job = Job(trial.id, trial.attempt, trial.genome, seed, start, trial.checkpoint, **trial.spec())
    return job if trial.teacher is None else replace(job, teacher_blobs=trials[trial.teacher].blobs)


def lineage_seed(trial: Trial, run_seed: int) -> int:
    """Return the seed with which a finished trial split its data, which its children reuse."""
    return int(trial.details.get(SEED, _own_seed(trial, run_seed)))


def _own_seed(trial: Trial, run_seed: int) -> int:
    return int(np.random.SeedSequence([run_seed, trial.id, 1]).generate_state(1)[0])


def extend_curves(trial: Trial, metrics: Mapping[str, float]) -> None:
    """Add one report to a running trial."""
    for name, value in metrics.items():
        trial.curves.setdefault(name, []).append(value if math.isfinite(value) else None)


def judge(trial: Trial, result: Result, problem: Problem) -> Trial:
    """Make the finished trial from a result. It has failed if an objective is not finite."""
    outcome, state, error = result.outcome, result.state, result.error
    if outcome.declined:
        state, error = "pruned", outcome.declined
    last = {name: curve[-1] for name, curve in trial.curves.items()}
    given = {**last, **outcome.metrics, **trial.metrics}
    metrics = {name: v for name, v in given.items() if v is not None and math.isfinite(v)}
    details, blobs = outcome.details, result.blobs if state == "complete" else {}
    if not problem.space.declares_genes:
        trial, details = as_asked(trial, details)
        trial = replace(trial, key=problem.key(trial.genome))
    if result.state == "complete" and (broken := problem.broken_limit(metrics)):
        state, error, details = "pruned", broken, {**details, "over_limit": True}
    missing = next((o.name for o in problem.objectives if o.name not in metrics), None)
    if state == "complete" and missing is not None:
        state = "failed"
        error = (
            f"diverged: {missing} is not finite"
            if missing in given
            else f"{missing} was never reported; the trial gave: {', '.join(given) or 'nothing'}"
        )
    inherited = trial.inherited if outcome.inherited is None else outcome.inherited
    if (result.state == "complete" and not result.started_from_donor) or not inherited:
        trial, inherited = replace(trial, donor=None, prior_epochs=0), 0.0
    reports = max(map(len, trial.curves.values()), default=0)
    return replace(
        trial,
        state=state,
        metrics=metrics,
        inherited=inherited,
        epochs=reports if outcome.epochs is None else outcome.epochs,
        checkpoint=None,
        blobs={} if state == "failed" else blobs,
        details=json_without_secrets(details),
        error=json_without_secrets(error),
        log=json_without_secrets(result.log),
    )


def _copy(curves: Curves) -> Curves:
    return {name: list(curve) for name, curve in curves.items()}


def _names(blobs: Iterable[Blob | None]) -> set[str]:
    return {blob.name for blob in blobs if blob is not None}
