"""Running one trial's job again, alone and on this machine, with no change to its run."""

from __future__ import annotations

import codecs
import logging
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from evolve.blobs import BlobStore
from evolve.control.ledger import extend_curves, job_for, judge
from evolve.control.scratch import run_jobs, scratch_setup
from evolve.core.asking import with_answer
from evolve.core.job import Blob, BlobError, Job, Result, Workload
from evolve.core.problem import Problem
from evolve.core.space import NeuralSpace
from evolve.core.trial import Trial
from evolve.errors import UsageError, unknown
from evolve.executors import Executor
from evolve.executors.events import Asked, Event, Finished, Reported, Started
from evolve.executors.logs import trial_log
from evolve.files.secrets import bytes_without_secrets
from evolve.plugins import EXECUTORS, resolve
from evolve.runs.failures import python_objects, rerun_command
from evolve.runs.migrations import migrate_trial
from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.settings.components import adopt_dataset, make_space, space_class
from evolve.settings.overrides import Overrides

_log = logging.getLogger("evolve")

_CHANGEABLE = (
    *("stream", "cpus_per_trial", "trial_timeout", "dataset", "data.mirror", "data.cache_gb"),
    *("sweep.folder", "sweep.function", "sweep.variables", "unlabeled"),
)
"""The settings that a rerun may override, since they do not change what the trial computes."""


def rerun(run: Run, number: int, changes: Overrides, **objects: Any) -> Trial:
    """Run trial `number` again on this machine, and return its new result without storing it.

    Its output goes to standard error. `objects` are the `space`, `dataset` and so on, if the run
    had them from Python.
    """
    before = run.trial(number)
    settings = _settings(run, before, changes)
    given = {*objects, *(["function"] if "trainer" in objects else [])}
    if set(python_objects(settings)) - given:
        raise UsageError(
            "This run was given Python objects that cannot be imported by name. Rerun the trial "
            f"where they are defined, and give them again: "
            f"{rerun_command(run.location, settings, number)}"
        )
    kind = space_class(settings.space, objects.get("space"))
    inline = (settings.executor or kind.executor) == "inline" and settings.stream == "cpu"
    executor: type[Executor] = resolve("executor", "inline" if inline else "local", EXECUTORS)
    hardware = executor.survey(settings)
    workload = _workload(run, settings.model_copy(update={"stream": hardware.stream}), objects)
    problem = Problem(workload.space)
    with scratch_setup(
        workload, objects.get("trainer") or settings.trainer or kind.trainer
    ) as setup:
        job = job_for(migrate_trial(before, settings), dict(enumerate(run.trials)), settings.seed)
        job = _with_donor(replace(job, attempt=0, checkpoint=None), run.store, setup.store)
        job = _with_teacher(job, run.store, setup.store)
        trial = replace(before, metrics=problem.cost(before.genome), curves={}, attempt=0, losses=0)
        trial = replace(trial, distributions=None, details={})
        with trial_log(setup.logs, number).open("w+b") as log, executor(setup, hardware) as workers:
            trial, result = _follow(trial, run_jobs(workers, [job]), log, settings.trial_timeout)
    return replace(judge(trial, result, problem), blobs={})


def _settings(run: Run, trial: Trial, changes: Overrides) -> Settings:
    for name in sorted(changes.values.keys() - set(_CHANGEABLE)):
        raise unknown("setting for a rerun", name, _CHANGEABLE)
    stream = run.settings.stream
    if "," in stream:  # a cluster of several kinds, whose workers are named after theirs
        stream = next((s for s in stream.split(",") if s in (trial.worker or "")), "auto")
    alone: dict[str, Any] = {"workers": 1, "trials_per_device": 1, "stream": stream}
    alone |= {"ray_address": None, "wandb": None}
    return changes.settings(run.settings.model_dump(mode="json") | alone)


def _workload(run: Run, settings: Settings, objects: dict[str, Any]) -> Workload:
    pickled = None
    if "dataset" in objects:
        kind = space_class(settings.space, objects.get("space"))
        settings, pickled = adopt_dataset(settings, kind, objects["dataset"])
    space = make_space(settings, given=objects.get("space"), pickled=pickled, functions=objects)
    if not isinstance(space, NeuralSpace):
        return Workload(settings, space, None)
    if run.data and run.data.fingerprint != space.data.fingerprint:
        raise UsageError(
            f"The data at {settings.dataset} is not what the run in {run.location} was started "
            "on. Point --dataset at the original data."
        )
    space.fetch()
    return Workload(settings, space, space.data, pickled)


def _with_donor(job: Job, kept: BlobStore, scratch: BlobStore) -> Job:
    """Copy the donor's blobs to `scratch`, or return the job without a donor if they are gone."""
    if job.start is None:
        return job
    try:
        _copy(job.start.blobs, kept, scratch)
    except BlobError as error:
        _log.warning(
            "Trial %d started from the weights of trial %d, and now starts from scratch: %s.",
            *(job.trial, job.start.trial, error),
        )
        return replace(job, start=None)
    return job


def _with_teacher(job: Job, kept: BlobStore, scratch: BlobStore) -> Job:
    """Copy the teacher's logits to `scratch`, or return the job without them if they are gone."""
    if job.teacher is None:
        return job
    try:
        logits = {n: blob for n, blob in job.teacher_blobs.items() if n.startswith("logits")}
        _copy(logits, kept, scratch)
    except BlobError as error:
        _log.warning(
            "Trial %d learnt from the logits of trial %d, and now has no teacher: %s.",
            *(job.trial, job.teacher, error),
        )
        return replace(job, teacher_blobs={})
    return job


def _copy(blobs: Mapping[str, Blob], kept: BlobStore, scratch: BlobStore) -> None:
    if not blobs:
        raise BlobError("they were not kept; keep_blobs=all keeps every trial's")
    for blob in blobs.values():
        scratch.write(blob.name, kept.get(blob))


def _follow(
    trial: Trial, moments: Iterator[list[Event]], log: BinaryIO, limit: float | None
) -> tuple[Trial, Result]:
    """Copy the log to standard error and gather the trial's reports, until it has a result."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    began = result = None
    while result is None:
        for event in next(moments):
            match event:
                case Started(worker=worker):
                    began, trial = time.monotonic(), replace(trial, worker=worker)
                case Asked():
                    trial = with_answer(trial, event.name, event.value, event.distribution)
                case Reported(metrics=metrics):
                    extend_curves(trial, metrics)
                case Finished():
                    result = event.result
        print(
            decoder.decode(bytes_without_secrets(log.read())), end="", file=sys.stderr, flush=True
        )
        seconds = 0.0 if began is None else time.monotonic() - began
        if result is None and limit is not None and seconds > limit:
            result = Result("failed", error=f"it passed the trial_timeout of {limit:g} s")
    return replace(trial, seconds=round(seconds, 3)), result
