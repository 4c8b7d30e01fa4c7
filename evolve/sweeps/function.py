"""Runs a user's Python function as the trainer of a sweep."""

from __future__ import annotations

import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from evolve.core.job import Context, Job, Outcome, Placement, Workload
from evolve.errors import EvolveError, UsageError
from evolve.executors.reaper import guard_worker
from evolve.files.secrets import HIDDEN, arguments_without_secrets
from evolve.plugins import load_reference
from evolve.sweeps import inheritance
from evolve.sweeps.caller import Caller, importing, lost_on_import, recorded_variables
from evolve.sweeps.capture import Capture
from evolve.sweeps.command import Workspace
from evolve.sweeps.config import ASKED, SweepSettings, swept_run
from evolve.sweeps.inside.evolve_channel import scalars
from evolve.sweeps.inside.evolve_generators import Generators
from evolve.sweeps.latency import with_latency
from evolve.sweeps.metrics import Metrics
from evolve.sweeps.numbers import as_number
from evolve.sweeps.objective.attempt import run_objective
from evolve.sweeps.outputs import OwnOutputs
from evolve.sweeps.parameters import config_of, varied
from evolve.sweeps.reporting import running
from evolve.sweeps.signature import count_arguments, suits_wandb
from evolve.sweeps.space import SweepSpace
from evolve.sweeps.splits import data_digests
from evolve.sweeps.trial import SweepTrial
from evolve.sweeps.tune.session import Session
from evolve.sweeps.tune.trainable import Call, check_objects
from evolve.sweeps.usage import Usage

CALL_AGAIN = (
    "To continue, call evolve.sweep or evolve.optimize again as before, with out=RUN and "
    "resume=True."
)

_generators_in_use = threading.Lock()
"""Makes trials that inherit take turns, since inline workers share the random generators."""


class FunctionTrainer:
    """Calls `function(config)`, `function(config, trial)` or, as W&B does, `function()`.

    On `evolve resume` it is made without a function, and imports the one that the record names.
    """

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self.function = function
        self._caller: Caller | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the function separately, so that a worker can set `sys.argv` before loading it."""
        return {"function": None, "_caller": self.function and Caller(self.function)}

    def prepare(self, workload: Workload, placement: Placement) -> None:
        sweep: SweepSettings = swept_run(workload.settings).sweep
        self._parameters, self._separate_outputs = sweep.declared(), sweep.separate_outputs
        self._secrets: Mapping[str, str] = {}
        if isinstance(workload.space, SweepSpace):
            workload.space.check_secrets()
            self._secrets = workload.space.variables
        self._warnings: list[str] = []
        if threading.current_thread() is threading.main_thread():  # not an inline worker
            guard_worker()
            with suppress(OSError):
                os.chdir(sweep.cwd or ".")
        self._accelerator = None
        if placement.stream != "cpu":
            self._accelerator = load_reference("evolve_trainers.functions:Accelerator")(placement)
        # Every worker imports the function's module afresh, and that may draw a split.
        with closing(Generators(swept_run(workload.settings).seed % 2**32)) as generators:
            if self.function is None:
                generators.seed()
            self._call = self.function or self._load(sweep)
        check_objects(self._call, sweep)
        self._data = data_digests(self._call)
        code = getattr(getattr(self._call, "func", self._call), "__code__", None)
        self._inherits = code is not None and "inherit" in code.co_names
        self._is_objective = sweep.parameters == ASKED
        self._arguments = 2 if self._is_objective else count_arguments(self._call)
        self._for_wandb = self._arguments < 2 and suits_wandb(self._call)

    def _load(self, sweep: SweepSettings) -> Callable[..., Any]:
        if sweep.cwd not in (None, os.getcwd()):
            self._warnings.append(
                f"The sweep was started in {sweep.cwd}, and this worker cannot run there. "
                "Give the function absolute paths."
            )
        token = importing.set(True)
        try:
            if self._caller is not None:
                function = self._caller.restore(sweep.imports_may_differ)
                self._warnings += self._caller.warnings
            else:
                sys.argv = list(sweep.argv or sys.argv)
                if any(HIDDEN in word for word in sys.argv):
                    self._warnings.append(
                        "An argument that looked like a secret was not recorded, so the function "
                        f"sees {shlex.join(sys.argv)}. {CALL_AGAIN}"
                    )
                function = _import(sweep.function, sweep.folder)
                for lost in lost_on_import(sweep.variables or {}):
                    raise UsageError(
                        f"{lost} {CALL_AGAIN} If that has no effect on the scores, give "
                        "--set sweep.variables=null."
                    )
        finally:
            importing.reset(token)
        return function

    def train(self, job: Job, context: Context) -> Outcome:
        donated = job.start is not None and inheritance.WEIGHTS in job.start.blobs
        run = partial(run_objective, self._run) if self._is_objective else self._run
        with _generators_in_use if self._inherits or donated else nullcontext():
            return with_latency(partial(run, self._call), job, context)

    def _run(self, function: Callable[..., Any], job: Job, context: Context) -> Outcome:
        config = config_of(self._parameters, job.genome)
        if self._separate_outputs:
            own = OwnOutputs(job.trial, lambda: context.folder, Path())
            config = own.config(config, varied(self._parameters))
        if "${" in str(config):
            config = Workspace.at(context.folder, self._secrets).fill(config)
        metrics = Metrics(context, config, job)
        metrics.warnings += self._warnings
        usage = Usage(config, varied(self._parameters))
        capture = Capture(metrics, usage, context.folder.parent if self._for_wandb else None)
        trial = SweepTrial(job, context, capture, self._data)
        if self._accelerator is not None:
            self._accelerator.begin_trial(job, context)
        sweep = swept_run(context.workload.settings).sweep
        call = Call(function, (config, trial)[: self._arguments], sweep)
        returned = None
        surroundings: AbstractContextManager[None] = nullcontext()
        if self._for_wandb:
            from evolve.sweeps.agent import as_agent

            surroundings = as_agent(job, context, config, capture)
        try:
            with running(trial), surroundings, _keeping_streams(), trial._seeded():
                returned = call.run(Session(trial, job, context, sweep.stop), context)
        except Exception as error:
            for warning in self._warnings:  # they may be the cause
                error.add_note(warning)
            raise
        if not self._arguments and not capture.heard:
            raise EvolveError(
                "the function never saw its values. Have it take (config), or call wandb.init."
            )
        has_result = not isinstance(returned, bool | None)  # `report` returns a bool
        try:
            capture.release()
            has_result &= not capture.heard or bool(metrics.missing)  # W&B's agent ignores it
        except EvolveError:
            if not has_result:
                raise
        capture.check_exit_code()
        if has_result:
            metrics.summarise(_final_metrics(returned, metrics.objectives, metrics.counted))
        if not context.should_stop:
            metrics.warnings += usage.warnings()
        trial._finish()
        facts = self._accelerator.facts() if self._accelerator else {}
        return metrics.outcome(usage.unread, facts | call.facts)


@contextmanager
def _keeping_streams() -> Iterator[None]:
    """Put back standard output and error if the function leaves them closed."""
    before = {"stdout": (1, sys.stdout), "stderr": (2, sys.stderr)}
    try:
        yield
    finally:
        for name, (descriptor, stream) in before.items():
            if getattr(getattr(sys, name), "closed", False):
                if getattr(stream, "closed", False):
                    stream = os.fdopen(descriptor, "w", 1, errors="backslashreplace", closefd=False)
                setattr(sys, name, stream)


def _final_metrics(returned: Any, objectives: list[str], counted: set[str]) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        return scalars(returned)
    values = returned if isinstance(returned, tuple | list) else [returned]
    if len(values) < len(objectives):
        objectives = [name for name in objectives if name not in counted]
    final = scalars(dict(zip(objectives, values, strict=False)))
    numbers = [value for value in final.values() if as_number(value) is not None]
    if not len(values) == len(numbers) == len(objectives):
        raise TypeError(
            f"the function returned {returned!r:.80}. Return a dict of metrics, the value of "
            f"{' and '.join(objectives)}, or nothing."
        )
    return final


def _import(reference: str | None, folder: str | None) -> Callable[..., Any]:
    if reference is None:
        raise UsageError(f"This sweep's function is not one that can be imported. {CALL_AGAIN}")
    if folder is not None and folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        function: Callable[..., Any] = load_reference(reference)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"Cannot load the function {reference}: {error}. {CALL_AGAIN}") from None
    return function


def locate(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the settings by which a later `evolve resume` finds the function, if it can."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name, file = getattr(function, "__qualname__", ""), getattr(module, "__file__", None)
    if module is None or file is None or getattr(module, name, None) is not function:
        return {"function": None, "folder": None, "cwd": os.getcwd()}
    path = Path(file).absolute()
    dotted = module.__spec__.name if module.__spec__ else path.stem
    root = path.parents[dotted.count(".") + (path.stem == "__init__")]
    return {
        "function": f"{dotted}:{name}",
        "folder": str(root),
        "cwd": os.getcwd(),
        "argv": arguments_without_secrets(sys.argv),
        "variables": recorded_variables(dotted, module),
    }
