"""The one module that reads and writes a run's Optuna study."""

from __future__ import annotations

import gc
import json
import os
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState
from pydantic import ValidationError

from evolve.core.genes import Gene
from evolve.core.objectives import Objective
from evolve.core.projection import STATES, new_study, project, project_asked
from evolve.core.trial import Trial
from evolve.errors import RunError
from evolve.files.atomic import atomic_path
from evolve.record import attributes
from evolve.record.attributes import check_facts, check_trial

STUDY_NAME = "evolve"


class _NoLock(JournalFileOpenLock):
    """A no-op journal lock. The run folder is locked already, and Optuna's would outlive a kill."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._journal = path

    def acquire(self) -> bool:
        self._journal.stat()  # raises if deleted; Optuna would start one with no header
        return True

    def release(self) -> None:
        pass


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause garbage collection, which only slows the reading of a large journal."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _Backend(JournalFileBackend):
    """An Optuna journal backend that tracks the line being read, for error messages."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), lock_obj=_NoLock(path))
        self.line: int | None = None
        self._held: list[dict[str, Any]] | None = None

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        if self._held is None:
            super().append_logs(logs)
        else:
            self._held += logs

    @contextmanager
    def in_one_write(self) -> Iterator[None]:
        """Hold back the block's lines, and write them at its end with one wait for the disk."""
        self._held = held = list[dict[str, Any]]()
        try:
            yield
        finally:
            self._held = None
        if held:
            self.append_logs(held)

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        self.line = number = log_number_from + 1
        for log in super().read_logs(log_number_from):
            yield log
            self.line = number = number + 1
        self.line = None


class Record:
    """Reads and writes a run's Optuna study. Each write is a journal line, on disk on return."""

    def __init__(self, path: Path) -> None:
        """Open the journal at `path` for reading, which is safe while a controller writes."""
        self._path = path
        self._backend = _Backend(path)
        self._first_asked: dict[str, BaseDistribution] = {}
        with self.reading(), _without_collections():
            self._storage = JournalStorage(self._backend)
            self.study = optuna.load_study(
                study_name=STUDY_NAME,
                storage=self._storage,
                sampler=optuna.samplers.RandomSampler(),  # unused, and the quickest to make
            )
            self._id = self._storage.get_study_id_from_name(STUDY_NAME)
            check_facts(facts := self.study.user_attrs)
            self.header: dict[str, Any] = facts["run"]
            """What was fixed at creation: the run's id, objectives, data and seed genomes."""
            self.objectives = tuple(map(Objective.parse, self.header["objectives"]))

    @contextmanager
    def reading(self, part: str = "its first lines") -> Iterator[None]:
        """Turn errors in the block into a RunError that says where the record is damaged."""
        try:
            yield
        except (OSError, MemoryError):
            raise
        except Exception as error:
            where = f"at line {self._backend.line}" if self._backend.line else f"in {part}"
            cause = f"{type(error).__name__}: {error}"
            if isinstance(error, ValidationError):
                fault = error.errors()[0]
                cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
            raise RunError(
                f"The record {self._path} is damaged {where} ({cause:.200}). Restore it from a "
                "copy, or cut the file short just before the damage."
            ) from error

    @staticmethod
    def create(
        path: Path,
        objectives: Sequence[Objective],
        facts: Mapping[str, Any],
        finished: Iterable[Trial] = (),
        genes: Sequence[Gene] = (),
    ) -> None:
        """Create a journal atomically, with `facts` as its study's attributes."""
        with atomic_path(path) as temporary:
            storage = JournalStorage(_Backend(temporary))
            study = new_study(storage, STUDY_NAME, objectives)
            storage.set_study_system_attr(study, "study:metric_names", [o.name for o in objectives])
            for name, value in facts.items():
                storage.set_study_user_attr(study, name, value)
            for trial in finished:
                storage.create_new_trial(study, _frozen(trial, genes, objectives))

    @classmethod
    def take_over(cls, path: Path) -> Record:
        """Open a journal for writing and repair a crash's damage. The folder must be locked."""
        _cut_torn_line(path)
        record = cls(path)
        for frozen in record.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if "result" in frozen.user_attrs:
                record._close(record._trial(frozen.number, frozen.user_attrs, freed=False))
        return record

    def fact(self, name: str) -> Any:
        """Return a study attribute, such as `settings` or `seconds`, or None if it is unset."""
        return self.study.user_attrs.get(name)

    def set_fact(self, name: str, value: Any) -> None:
        self.study.set_user_attr(name, value)

    @property
    def store_name(self) -> str:
        """The name of the run's folder or prefix under `--blobs`."""
        return str((self.fact("store") or {}).get("name", self.header["id"]))

    def seconds(self, trials: Sequence[Trial]) -> float:
        """Return the run's running time: the last recorded, or the latest trial's end if later."""
        return float(max([self.fact("seconds") or 0, *(trial.finished_at for trial in trials)]))

    def trials(self) -> list[Trial]:
        """Read every trial, in order of id. Those whose blobs were deleted list none."""
        with self.reading():
            stored = [frozen.user_attrs for frozen in self.study.get_trials(deepcopy=False)]
        freed: set[int] = set()
        for number, attrs in enumerate(stored):
            with self.reading(f"trial {number}"):
                freed.update(attrs.get("result", {}).get("frees", ()))
        trials = [self._trial(n, attrs, n in freed) for n, attrs in enumerate(stored)]
        with self.reading("its list of outdated trials"):
            changes = self.fact("outdated") if self.fact("settings").get("remeasure") else None
            for change, ids in enumerate(changes or (), start=1):
                for number in (n for n in ids if n < len(trials)):  # a controller may be writing
                    trials[number] = replace(trials[number], outdated=change)
        return trials

    def _trial(self, number: int, stored: Mapping[str, Any], freed: bool) -> Trial:
        with self.reading(f"trial {number}"):
            trial = attributes.to_trial(number, stored, freed)
            check_trial(trial, self.objectives)
        return trial

    def add(self, trial: Trial, genes: Sequence[Gene]) -> None:
        """Record a newly proposed trial as running."""
        self.study.add_trial(_frozen(replace(trial, state="running"), genes, self.objectives))

    def progress(self, trial: Trial) -> None:
        """Record a running trial's attempt and checkpoint."""
        self._storage.set_trial_user_attr(self._key(trial), "progress", attributes.progress(trial))

    def finish(self, trial: Trial, frees: Collection[int]) -> None:
        """Record a trial's result, and then its Optuna state, which a resume can restore."""
        result = attributes.result(trial, frees)
        self._storage.set_trial_user_attr(self._key(trial), "result", result)
        self._close(trial)

    def _close(self, trial: Trial) -> None:
        key, values = self._key(trial), _values(trial, self.objectives)
        params, distributions = project_asked(trial)
        with self._backend.in_one_write():
            for name, distribution in distributions.items():
                if self._takes(name, distribution):
                    position = distribution.to_internal_repr(params[name])
                    self._storage.set_trial_param(key, name, position, distribution)
        self._storage.set_trial_state_values(key, STATES[trial.state], values)

    def _takes(self, name: str, distribution: BaseDistribution) -> bool:
        """Tell whether Optuna accepts a param, which it does not once its choices have changed."""
        if name not in self._first_asked:
            stored = (t.distributions for t in self.study.get_trials(deepcopy=False))
            self._first_asked[name] = next((d[name] for d in stored if name in d), distribution)
        try:
            check_distribution_compatibility(self._first_asked[name], distribution)
        except ValueError:
            return False
        return True

    def _key(self, trial: Trial) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.id)


def _frozen(
    trial: Trial, genes: Sequence[Gene], objectives: Sequence[Objective]
) -> optuna.trial.FrozenTrial:
    asked = trial.distributions is not None
    params, distributions = project_asked(trial) if asked else project(genes, trial.genome)
    result = {} if trial.state == "running" else {"result": attributes.result(trial, ())}
    # Optuna's own tools must not rank a guide either.
    state = "pruned" if trial.guide and trial.state == "complete" else trial.state
    return optuna.trial.create_trial(
        state=STATES[state],
        values=_values(trial, objectives),
        params=params,
        distributions=distributions,
        user_attrs=attributes.proposal(trial) | result,
    )


def _values(trial: Trial, objectives: Sequence[Objective]) -> list[float] | None:
    return [float(trial.metrics[o.name]) for o in objectives] if trial.ranked else None


def _cut_torn_line(path: Path) -> None:
    """Remove a half-written last line, since Optuna cannot read a journal that goes on past one."""
    content = path.read_bytes()
    start = content.rfind(b"\n", 0, -1) + 1
    with suppress(ValueError, RecursionError):
        json.loads(content[start:])
        if content.endswith(b"\n"):
            return
    os.truncate(path, start)
