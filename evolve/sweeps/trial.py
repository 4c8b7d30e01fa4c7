"""The object through which a swept function reports, inherits and keeps checkpoints."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from evolve.core.job import BlobError, Context, Job
from evolve.sweeps import inheritance, state
from evolve.sweeps.capture import Capture
from evolve.sweeps.inheritance import DATA, STATES, WEIGHTS
from evolve.sweeps.inside.evolve_channel import scalars
from evolve.sweeps.inside.evolve_generators import Generators
from evolve.sweeps.space import CHECKPOINT, continued, donor_weights


class SweepTrial:
    """The running trial, which a swept function gets as its second argument."""

    def __init__(
        self, job: Job, context: Context, capture: Capture, data: Mapping[str, str]
    ) -> None:
        self.id: int = job.trial
        self.seed: int = job.lineage_seed
        """A seed that a lineage's trials share, so that a split drawn with it stays the same."""
        self.own_seed: int = job.seed
        """A seed that differs from the donor's, for drawing batches or noise but never a split."""
        self.device: str = context.device
        """The device to train on, to pass to `.to(...)`: `cpu`, `cuda` or `xla`."""
        self.epochs: float | None = job.budget.epochs if job.budget else None
        """How many epochs to train for, or None if the function should decide."""
        self._job, self._context, self._capture = job, context, capture
        self._saved: bytes | None = None
        self._asked = False
        self._data, self._donor = data, donor_weights(job, context, WEIGHTS)
        theirs = json.loads(inheritance.note_in(self._donor, DATA))
        self._other_data = sorted(
            name for name in data if theirs.get(name) not in (None, data[name])
        )
        if self._other_data:
            capture.metrics.warnings.append(
                f"{', '.join(self._other_data[:8])} had other contents when the donor was trained, "
                "so this trial starts from scratch: it might validate on rows that the donor "
                "trained on. Give whatever draws them a fixed seed."
            )
        states = inheritance.note_in(self._donor, STATES)
        self._generators = Generators(self.seed, job.seed if job.start else None, states)
        directed, timing = capture.metrics.directed, capture.metrics.timing
        self._models = inheritance.Models(self._fetch, self._generators, directed, timing)
        capture.metrics.listener = self._models.hear

    @property
    def folder(self) -> Path:
        """A folder for this trial's own files."""
        return self._context.folder

    @property
    def should_stop(self) -> bool:
        """Whether the trial was stopped early, so the function should return. It is then pruned."""
        return self._context.should_stop

    def report(self, metrics: Mapping[str, Any] | None = None, /, **more: Any) -> bool:
        """Add metrics (numbers or scalar tensors) to the curves, and return `should_stop`."""
        return self._capture.log(scalars({**(metrics or {}), **more}))

    def inherit(self, model: Any, example: Any) -> float:
        """Copy an earlier trial's weights into `model`, and return the share inherited."""
        share = self._models.inherit(model, example)
        self._capture.metrics.note_inheritance(self._models.summary)
        return share

    def save(self, checkpoint: Any) -> None:
        """Save a checkpoint for `load`: dicts, lists, numbers, text, bytes, arrays or tensors."""
        self._saved = state.pack(checkpoint)
        # A retry of a round starts from the parent again, or it would train a second one.
        if self._job.keep != "state":
            _ = self._context.checkpoint_due  # asking gives a preempted worker time to save
            self._context.save_checkpoint(self._saved)

    def load(self) -> Any:
        """Return this trial's last checkpoint, else that of the trial it continues, else None."""
        self._asked = True
        inherited = start.blobs.get(CHECKPOINT) if (start := continued(self._job)) else None
        for blob in (self._job.checkpoint, inherited):
            if self._saved is None and blob is not None:
                with suppress(BlobError):  # the failure is noted in the record
                    self._saved = self._context.load_blob(blob)
        return None if self._saved is None else state.unpack(self._saved)

    @property
    def _objective(self) -> str:
        """The name of the run's first objective."""
        return self._capture.metrics.objectives[0]

    @property
    def _awaits_objective(self) -> bool:
        """Whether the trial could be stopped early, but has not reported the first objective."""
        return self._job.stoppable and self._objective in self._capture.metrics.missing

    def _accept_stop(self) -> bool:
        """Return whether to stop, for a caller that will. An Optuna objective stops only then."""
        accept: Callable[[], bool] | None = getattr(self._context, "accept_stop", None)
        return accept() if accept else self.should_stop

    def _warn(self, message: str) -> None:
        """Add a warning to the trial's record, once."""
        if message not in self._capture.metrics.warnings:
            self._capture.metrics.warnings.append(message)

    def _keep(self, checkpoint: Any) -> None:
        """Store a checkpoint with the trial's result, but not for a retry to resume from."""
        self._saved = state.pack(checkpoint)

    def _fetch(self, name: str) -> bytes | None:
        """Return one of the donor's blobs, and release the first one, which was read early."""
        first, self._donor = self._donor, None
        if self._other_data:
            return None
        return first if name == WEIGHTS else donor_weights(self._job, self._context, name)

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with closing(self._generators), closing(self._models):
            self._generators.seed()
            self._generators.watch()
            yield

    def _finish(self) -> None:
        if continued(self._job) and not (self._asked or self._models.summary):
            self._capture.metrics.warnings.append(
                "The function never calls trial.load, so children start from scratch."
            )
        if self._saved is not None and not self.should_stop:
            self._context.save_blob(CHECKPOINT, self._saved, state.SUFFIX)
        notes = {STATES: self._generators.states, DATA: self._data}
        blobs = inheritance.with_notes(self._models.blobs(), notes)
        for name, content in () if self.should_stop else blobs:
            self._context.save_blob(name, content, inheritance.SUFFIX)
