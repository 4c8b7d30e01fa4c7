"""Connects `tune.report`, `tune.get_checkpoint` and `tune.get_context` to the running trial.

Those functions ask Ray for the process's session, which a Tune actor would have started. Here a
`Session` stands in for it, so no part of Ray is started.
"""

from __future__ import annotations

import importlib
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from evolve.core.job import Context, Job
from evolve.sweeps.inside.evolve_imports import when_imported
from evolve.sweeps.numbers import as_number
from evolve.sweeps.reporting import running_trial
from evolve.sweeps.trial import SweepTrial

_ITERATION = "training_iteration"
_RAYS_SESSIONS = "ray.train._internal.session"


class _Ended(BaseException):
    """Raised from `tune.report` to end the function. `except Exception` does not catch it."""


class Session:
    """One trial's side of Tune's function API. Ray reads the public members by these names."""

    # Ray tells a session of Tune from one of Ray Train by these being None.
    world_rank = world_size = local_rank = local_world_size = node_rank = None
    metadata = dataset_shard = run_id = None

    def __init__(
        self, trial: SweepTrial, job: Job, context: Context, stop: Mapping[str, float]
    ) -> None:
        """`stop` gives the values of metrics at which the function is ended, as Tune's does."""
        self._trial, self._job, self._context = trial, job, context
        self._stop = dict(stop)
        if trial.epochs and _ITERATION in stop:  # a retraining asks for its own length
            self._stop[_ITERATION] = trial.epochs
        self._unseen = set(stop)
        self._iteration, self._began = 0, time.monotonic()
        self._latest: dict[str, Any] | None = None
        self._resumable = False
        self._cleanup = ExitStack()

    @property
    def experiment_name(self) -> str:
        return self._context.folder.parents[1].name

    @property
    def trial_id(self) -> str:
        return f"{self.experiment_name}_{self._trial.id:05}"

    trial_name = trial_id

    @property
    def trial_dir(self) -> str:
        return str(self._context.folder)

    @property
    def trial_resources(self) -> Any:
        placement = self._context.placement
        gpus = getattr(self._context.workload.settings, "devices_per_trial", 1) / placement.sharers
        bundle = {"CPU": placement.threads, "GPU": gpus * (placement.stream == "gpu")}
        return importlib.import_module("ray.tune").PlacementGroupFactory([bundle])

    @property
    def loaded_checkpoint(self) -> Any:
        """The last checkpoint of this trial, or of the one that it continues, or None."""
        self._resumable = True
        saved = self._latest or self._trial.load()
        if saved is None:
            return None
        # A trial that continues another one, as under pbt, counts its own iterations.
        if self._job.checkpoint is not None and not self._iteration:
            self._iteration, self._began = saved[_ITERATION], self._began - saved["time_total_s"]
            if saved["done"]:
                raise _Ended
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="checkpoint-"))
        for name, content in saved["files"].items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        return importlib.import_module("ray.tune").Checkpoint.from_directory(folder)

    def report(self, metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
        """Record the metrics and the checkpoint, and end the function if its trial is over."""
        if not isinstance(metrics, Mapping):
            raise TypeError(f"tune.report was given {metrics!r:.60}. Give it a dict of metrics.")
        values = flattened(metrics)
        if self._trial.report(values):
            raise _Ended
        self._iteration += 1
        progress = {_ITERATION: self._iteration, "time_total_s": time.monotonic() - self._began}
        done = self._reaches_stop(progress | values) or bool(values.get("done"))
        if checkpoint is not None:
            self._latest = {"files": _files_in(checkpoint), **progress, "done": done}
            # A function that never asks for its checkpoint is retried from its start.
            if self._resumable:
                self._trial.save(self._latest)
        if done:
            raise _Ended

    def _reaches_stop(self, values: Mapping[str, Any]) -> bool:
        self._unseen -= values.keys()
        pairs = ((as_number(values.get(name)), limit) for name, limit in self._stop.items())
        return any(value is not None and value >= limit for value, limit in pairs)

    def report_yielded(self, outputs: Generator[Any, Any, Any]) -> None:
        """Report each dict of metrics, or value of the objective, that a generator yields."""
        with closing(outputs):
            for output in outputs:
                if output is not None:
                    named = isinstance(output, Mapping)
                    self.report(output if named else {self._trial._objective: output})

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Serve Tune's functions for the running trial. The block is left if a report ends it."""
        with self._cleanup, suppress(_Ended):
            _Current.sessions[self._trial] = self
            self._cleanup.callback(_Current.sessions.pop, self._trial)
            self._cleanup.callback(when_imported(_RAYS_SESSIONS, _Current.install))
            yield
        if self._latest is not None and not (self._resumable or self._trial.should_stop):
            self._trial._keep(self._latest)
        if self._unseen and not (self._trial.should_stop or self._job.checkpoint):
            self._trial._warn(
                f"The function never gave tune.report {', '.join(sorted(self._unseen))}, so that "
                "part of `stop` has no effect."
            )


class _Current:
    """Stands in Ray's one variable for the session of whichever trial is calling.

    Inline workers run several trials in one process. Outside a trial it is false, as None is.
    """

    sessions: dict[object, Session] = {}  # noqa: RUF012

    @classmethod
    def install(cls, module: Any) -> None:
        if module._session is None:
            module._session = cls()

    def __bool__(self) -> bool:
        return running_trial() in self.sessions

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sessions.get(running_trial()), name)


def flattened(metrics: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Name nested metrics as Tune does, with their keys joined by slashes."""
    values: dict[str, Any] = {}
    for key, value in metrics.items():
        name = f"{prefix}{key}"
        values |= flattened(value, f"{name}/") if isinstance(value, Mapping) else {name: value}
    return values


def _files_in(checkpoint: Any) -> dict[str, bytes]:
    with checkpoint.as_directory() as folder:
        if not Path(folder).is_dir():
            raise NotADirectoryError(f"the checkpoint {folder} is not a folder")
        files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
