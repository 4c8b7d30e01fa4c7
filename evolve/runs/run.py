"""The `Run` class, which gives read access to a stored run."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import optuna
from pydantic import TypeAdapter, ValidationError

from evolve.blobs import BlobStore, BucketStore, is_url, open_store
from evolve.blobs.config import BucketSettings
from evolve.blobs.gcs import Prefix
from evolve.core.data import DataInfo
from evolve.core.objectives import Objective, front_of
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.record.folder import RunFolder
from evolve.record.liveness import has_heartbeat
from evolve.record.remote import cached_copy
from evolve.record.snapshot import STOPPED, read_snapshot
from evolve.record.study import Record
from evolve.runs.choice import best_of, standard_error
from evolve.runs.failures import log_path, rerun_command
from evolve.runs.migrations import migrate_settings
from evolve.runs.objective_study import objective_study
from evolve.settings import Settings
from evolve.sweeps import state
from evolve.sweeps.config import ASKED


class Run:
    """A read-only view of a search or sweep, finished or not, as it was when it was loaded."""

    def __init__(self, path: str | Path) -> None:
        """Open the run at `path`, which is a run folder or gs://BUCKET/PREFIX/RUN_ID."""
        self._prefix = Prefix.parse(str(path)) if is_url(path) else None
        folder = cached_copy(self._prefix) if self._prefix else RunFolder(path)
        folder.check_readable()
        self._record = Record(folder.journal)
        with self._record.reading():
            _check_settings(self._stored_settings())
        self.location: str = str(self._prefix or folder.path)
        """The run's folder or URL, as it is given to a command."""
        self.full_location: str = str(self._prefix or os.path.abspath(folder.path))
        """The run's absolute folder or its URL, which works from any working folder."""
        self.folder: Path = folder.path
        """The run's folder. For a run in a bucket, it is a cached copy of the record."""
        self.id: str = self._record.header["id"]
        self.objectives: tuple[Objective, ...] = self._record.objectives
        self.trials: list[Trial] = self._read_trials()
        """Every trial of the run, in a list that is indexed by trial id."""

    def refresh(self) -> None:
        """Read the trials and results that were added to the folder since it was last read."""
        self.trials = self._read_trials()
        for derived in ("settings", "front", "interrupted", "study"):
            self.__dict__.pop(derived, None)

    def _read_trials(self) -> list[Trial]:
        """Read the recorded trials, adding the latest reports of those that are running."""
        trials, folder = self._record.trials(), RunFolder(self.folder)
        running = {(trial.id, trial.attempt) for trial in trials if trial.state == "running"}
        for live in read_snapshot(folder).get("running", ()) if folder.is_locked() else ():
            if (number := live["id"], live["attempt"]) in running:
                trials[number] = replace(
                    trials[number], curves=live["curves"], worker=live["worker"]
                )
        return trials

    def __repr__(self) -> str:
        return f"<Run {self.location}: {len(self.trials)} trials, {len(self.front)} on the front>"

    @cached_property
    def settings(self) -> Settings:
        """The settings that the run last ran with."""
        try:
            return Settings.model_validate(self._stored_settings())
        except ValidationError as error:
            name = ".".join(map(str, error.errors()[0]["loc"]))
            raise UsageError(
                f"{self.location} has the unknown setting {name!r}. Upgrade evolve if a later "
                "version wrote it. Otherwise its study.journal is damaged: restore it from a copy."
            ) from None

    def _stored_settings(self) -> dict[str, Any]:
        return migrate_settings(self._record.fact("settings"), self._record.header["data"])

    @cached_property
    def data(self) -> DataInfo | None:
        """The data set's shape and identity, if the space trains on one."""
        stored = self._record.header["data"]
        return TypeAdapter(DataInfo).validate_python(stored) if stored else None

    @cached_property
    def store(self) -> BlobStore:
        """The store of the trials' blobs, as in `run.store.get(trial.blobs["weights"])`."""
        stored = self._record.fact("settings")
        settings = BucketSettings.model_validate(stored["bucket"])
        if self._prefix:  # which may be a copy of the place that the settings name
            return BucketStore(self._prefix, settings)
        return open_store(stored["blobs"], self.folder, self._record.store_name, settings)

    @cached_property
    def study(self) -> optuna.Study:
        """The run's Optuna study, for Optuna's plots and analyses. Do not write to it.

        After `evolve.optimize` it is a copy, whose trials have the objective's own attributes.
        """
        if self._stored_settings().get("sweep", {}).get("parameters") == ASKED:
            return objective_study(self._record.study, self.trials, self.objectives)
        return self._record.study

    @property
    def seconds(self) -> float:
        """The run's running time so far in seconds, across resumes."""
        return self._record.seconds(self.trials)

    @cached_property
    def front(self) -> list[Trial]:
        """The Pareto front: the non-dominated complete trials, sorted by the first objective."""
        return self._ranked(front_of(self.trials, self.objectives))

    @property
    def live(self) -> bool:
        """Whether a controller is running this search now."""
        return has_heartbeat(self._prefix) if self._prefix else RunFolder(self.folder).is_locked()

    @property
    def stopped(self) -> bool:
        """Whether the run was last ended by `evolve stop`."""
        return read_snapshot(RunFolder(self.folder)).get("ending") == STOPPED

    @property
    def provenance(self) -> list[dict[str, Any]]:
        """The command, git state, hardware and versions: at the start, and after each change."""
        return self._record.fact("provenance") or []

    @property
    def code(self) -> dict[str, str]:
        """A digest of each of the user's files, as of the last trial."""
        return self._record.fact("code") or {}

    @property
    def first_genomes(self) -> list[dict[str, Any]]:
        """The genomes that the run was to try before any of the strategy's proposals."""
        return list(self._record.header["seeds"])

    @cached_property
    def interrupted(self) -> frozenset[int]:
        """The ids of the trials that the record has as running, while no controller runs them."""
        running = {trial.id for trial in self.trials if trial.state == "running"}
        if not running or self.live:
            return frozenset()
        # Read again, for the controller may have finished them since, and left.
        return frozenset(running & {t.id for t in self._record.trials() if t.state == "running"})

    def state(self, trial: Trial) -> str:
        """Return the trial's state, or `interrupted` if it is unfinished with no controller."""
        return "interrupted" if trial.id in self.interrupted else trial.state

    @property
    def best(self) -> Trial | None:
        """The best trial by the first objective, or a cheaper one within `tie_margin`, or None.

        A fine-tuned network is preferred to a probe whose score is not clearly higher.
        """
        if not self.front:
            return None
        margin = self._record.fact("settings").get("tie_margin", 0)
        stored = (trial for trial in self.trials if trial.blobs)
        return best_of(self.front, stored, self.objectives, self.data, margin)

    def trial(self, number: int | None = None) -> Trial:
        """Return the trial with this id, or by default the best. Raises UsageError if none."""
        if number is None and self.best is not None:
            return self.best
        if number is None:
            raise UsageError(
                f"{self.location} has no complete trial yet. Resume it, or give --trial."
            )
        if not 0 <= number < len(self.trials):
            raise UsageError(
                f"{self.location} has no trial {number}. "
                f"It has {len(self.trials)}, with ids from 0."
            )
        return self.trials[number]

    def schedule(self, number: int | None = None) -> list[Trial]:
        """Return the chain of donors of a trial (by default the best), ending with the trial."""
        lineage = [self.trial(number)]
        while (donor := lineage[-1].donor) is not None:
            lineage.append(self.trials[donor])
        return lineage[::-1]

    def checkpoint(self, number: int | None = None) -> Any:
        """Load what a swept function last gave `trial.save`, in this trial or the best."""
        trial = self.trial(number)
        blob = trial.blobs.get("checkpoint")
        if blob is None or not blob.name.endswith(state.SUFFIX):
            raise UsageError(
                f"Trial {trial.id} has no checkpoint from trial.save. Only the front's are kept, "
                "unless keep_blobs is all."
            )
        return state.unpack(self.store.get(blob))

    def leaderboard(self, all: bool = False) -> list[dict[str, Any]]:
        """Return a row for each trial, as `evolve leaderboard --format json` prints them.

        It lists the complete trials, best first, or with `all` every trial by id.
        """
        on_front = {trial.id for trial in self.front}
        complete = [trial for trial in self.trials if trial.ranked]
        trials = self.trials if all else self._ranked(complete)
        confirmed = self._record.fact("confirmed") or {}
        return [
            trial_row(trial, trial.id in on_front, self.store)
            | {
                "valid_acc_se": standard_error(trial, self.data),
                "confirmed": confirmed.get(str(trial.id)),
                "interrupted": trial.state == "running" and trial.id in self.interrupted,
                **self._pointers(trial),
            }
            for trial in trials
        ]

    def _pointers(self, trial: Trial) -> dict[str, str | None]:
        if trial.state != "failed":
            return {"log_path": None, "rerun": None}
        log = log_path(self.folder, trial.id)
        return {
            "log_path": os.path.abspath(log) if log else None,
            "rerun": rerun_command(self.full_location, self.settings, trial.id),
        }

    def _ranked(self, trials: list[Trial]) -> list[Trial]:
        return sorted(trials, key=lambda t: [o.loss(t.metrics[o.name]) for o in self.objectives])


def trial_row(trial: Trial, on_front: bool, store: BlobStore) -> dict[str, Any]:
    """Build a trial's JSON row for the leaderboard. Keys may be added, but never removed."""
    return {
        "id": trial.id,
        "state": trial.state,
        "key": trial.key,
        "genome": trial.genome,
        "metrics": dict(trial.metrics),
        "pareto": on_front,
        "generation": trial.generation,
        "parents": list(trial.parents),
        "donor": trial.donor,
        "teacher": trial.teacher,
        "inherited": round(trial.inherited, 6),
        "epochs": trial.epochs,
        "lineage_epochs": trial.lineage_epochs,
        "seconds": trial.seconds,
        "blobs": {name: store.locate(blob.name) for name, blob in trial.blobs.items()},
        "error": trial.error,
        "attempts": trial.attempt + 1,
        "worker": trial.worker,
        "code": trial.code,
        "imported": trial.imported and {"run": trial.imported.run, "trial": trial.imported.trial},
        "guide": trial.guide,
        "enqueued": trial.request is not None,
        "details": dict(trial.details),
    }


def _check_settings(stored: Any) -> None:
    try:
        Settings.model_validate(stored)
    except ValidationError as error:
        # A later version's settings do not keep its trials from being read.
        if any(fault["type"] != "extra_forbidden" for fault in error.errors()):
            raise
