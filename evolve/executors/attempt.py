"""Calls the trainer on one job, and turns its return value or exception into a result."""

from __future__ import annotations

import json
import traceback
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from evolve.core.job import Outcome, Preempted, Result
from evolve.errors import EvolveError
from evolve.executors.context import JobContext, as_numbers
from evolve.executors.logs import tail
from evolve.files.secrets import without_secrets

_OUT_OF_MEMORY = "out of memory"
_MEMORY_SIGNS = ("memoryerror", _OUT_OF_MEMORY, "can't allocate memory", "resource_exhausted")
_DEVICE_SIGNS = ("AcceleratorError", "CUDA error", "CUDNN_STATUS", "CUBLAS_STATUS")


def run_attempt(
    trainer: Any, context: JobContext, log: Path, output: AbstractContextManager[None]
) -> Result | None:
    """Run the trainer on a job. Return the result without blobs, or None if it was preempted."""
    try:
        with output, _threads(context.job.resources.threads):
            outcome = _train(trainer, context)
        stopped = context.should_stop and not outcome.ran_to_end
        return Result("pruned" if stopped else "complete", outcome)
    except Preempted:
        return None
    except (Exception, SystemExit) as error:
        with suppress(OSError), log.open("a", errors="backslashreplace") as file:
            traceback.print_exc(file=file)
        return Result("failed", error=_cause(error), log=tail(log))


def spoils_the_process(result: Result) -> bool:
    """Return whether the job hit a memory or device error, after which its worker is replaced."""
    error = result.error or ""
    return error.startswith(_OUT_OF_MEMORY) or any(sign in error for sign in _DEVICE_SIGNS)


def with_blobs(result: Result, context: JobContext) -> Result:
    """Complete a result with the blobs that the job stored, and whether it loaded its donor's."""
    job, outcome = context.job, result.outcome
    if context.blob_errors:
        outcome = replace(outcome, details={**outcome.details, "blob_errors": context.blob_errors})
    origins = {job.checkpoint, *job.start.blobs.values()} if job.start else set()
    inherited = bool(origins & context.loaded)
    return replace(result, outcome=outcome, blobs=context.saved, started_from_donor=inherited)


def _threads(count: int | None) -> AbstractContextManager[Any]:
    return nullcontext() if count is None else threadpool_limits(count)


def _train(trainer: Any, context: JobContext) -> Outcome:
    job = context.job
    if job.rehearsal:
        rehearse = getattr(trainer, "rehearse", None)
        return Outcome({"seconds": rehearse(job, context)} if rehearse else {})
    returned = getattr(trainer, "train", trainer)(job, context)
    if returned is None or isinstance(returned, Mapping):
        returned = Outcome(returned or {})
    if not isinstance(returned, Outcome):
        raise TypeError(f"the trainer returned {returned!r:.80}, not a dict of metrics")
    details = json.loads(json.dumps(returned.details, default=str))
    return replace(returned, metrics=as_numbers(returned.metrics), details=details)


def _cause(error: BaseException) -> str:
    # Half of a surrogate pair, as from a file name, could be neither stored nor shown.
    message = without_secrets(str(error)).strip()[:1000].encode(errors="backslashreplace").decode()
    if isinstance(error, EvolveError):
        return message
    cause = f"{type(error).__name__}: {message}".rstrip(": ")
    if isinstance(error, MemoryError) or any(sign in cause.lower() for sign in _MEMORY_SIGNS):
        return f"{_OUT_OF_MEMORY}; try a smaller --batch-size or fewer --workers ({cause})"
    return cause
