"""Retrains a swept script or function by running its lineage's configs in order, in one job."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from evolve.core.job import SHARED, Blob, BlobError, Budget, Context, Job, Outcome, Start
from evolve.strategies.retraining import Stage
from evolve.sweeps import state
from evolve.sweeps.config import swept_run

_OWN_CHECKPOINT = "own checkpoint"


@dataclass
class _Progress:
    """The state of a lineage's replay, which is saved as the job's checkpoint."""

    stage: int = 0
    blobs: dict[str, bytes] = field(default_factory=dict)
    """The blobs that the previous stage saved, and the user's checkpoint in this stage."""
    epochs: float | None = 0
    warnings: list[str] = field(default_factory=list)


def with_replay(train: Callable[[Job, Context], Outcome], job: Job, context: Context) -> Outcome:
    """Call `train` once or, if the job retrains a lineage, once for each of its stages."""
    stages: tuple[Stage, ...] = swept_run(context.workload.settings).retrain.schedule_of(job.trial)
    if not stages:
        return train(job, context)
    progress = _Progress()
    with suppress(BlobError):  # the record notes it, and the replay starts again
        if job.checkpoint is not None:
            progress = _Progress(**state.unpack(context.load_blob(job.checkpoint)))
    while True:
        is_last = progress.stage == len(stages) - 1
        inner = _StageContext(context, progress, is_last)
        outcome = train(_job_of_stage(job, stages, progress), cast(Context, inner))
        known = progress.epochs is not None and outcome.epochs is not None
        epochs = (progress.epochs or 0) + (outcome.epochs or 0) if known else None
        warnings = [*dict.fromkeys([*progress.warnings, *outcome.details.get("warnings", ())])]
        if is_last or context.should_stop:
            details = {**outcome.details, **({"warnings": warnings} if warnings else {})}
            outcome = replace(outcome, ran_to_end=outcome.ran_to_end and is_last)
            return replace(outcome, epochs=epochs, inherited=0.0, details=details)
        shutil.rmtree(inner.folder, ignore_errors=True)
        progress = _Progress(progress.stage + 1, inner.saved, epochs, warnings)
        # A frozen base is too large to be written again after every stage.
        if not any(name.startswith(SHARED) for name in inner.saved) or context.checkpoint_due:
            context.save_checkpoint(state.pack(asdict(progress)))


def _job_of_stage(job: Job, stages: tuple[Stage, ...], progress: _Progress) -> Job:
    number, stage = progress.stage, stages[progress.stage]
    blobs = {name: Blob(name, "", len(content)) for name, content in progress.blobs.items()}
    checkpoint, start = blobs.pop(_OWN_CHECKPOINT, None), None
    if number:
        mode = "continue" if stage.continues else "inherit"
        start = Start(job.trial, stages[number - 1].genome, blobs, mode, seed=job.seed)  # type: ignore[arg-type]
    return replace(
        job,
        genome=stage.genome,
        seed=(job.seed + number) % 2**32,
        start=start,
        checkpoint=checkpoint,
        budget=None if stage.budget is None else Budget(stage.budget),
        keep="state" if any(other.continues for other in stages) else job.keep,
    )


class _StageContext:
    """Wraps a job's context for one stage, and passes blobs to the next stage in memory."""

    def __init__(self, context: Context, progress: _Progress, is_last: bool) -> None:
        self._context, self._progress, self._is_last = context, progress, is_last
        self.saved: dict[str, bytes] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    @cached_property
    def folder(self) -> Path:
        """The stage's own folder, so that a script does not resume from the last one's files."""
        folder = self._context.folder
        if not self._is_last:
            folder = folder.with_name(f"{folder.name}-stage-{self._progress.stage}")
        folder.mkdir(exist_ok=True)
        return folder

    def load_blob(self, blob: Blob) -> bytes:
        return self._progress.blobs[blob.name]

    def save_blob(self, name: str, content: bytes, suffix: str = "") -> None:
        if self._is_last:
            self._context.save_blob(name, content, suffix)
        else:
            self.saved[name] = content

    def save_checkpoint(self, content: bytes) -> None:
        blobs = self._progress.blobs | {_OWN_CHECKPOINT: content}
        self._context.save_checkpoint(state.pack(asdict(replace(self._progress, blobs=blobs))))
