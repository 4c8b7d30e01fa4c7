"""A user's Python function as a trainer."""

from __future__ import annotations

import os
import shlex
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from evolve.core.job import BlobError, Context, Job, Outcome, Placement, Workload
from evolve.errors import EvolveError, UsageError
from evolve.files.secrets import HIDDEN, arguments_without_secrets
from evolve.plugins import load_reference
from evolve.sweeps import inheritance, orphans, state
from evolve.sweeps.caller import Caller, importing, lost_on_import, recorded_variables
from evolve.sweeps.capture import Capture
from evolve.sweeps.command import Workspace
from evolve.sweeps.config import SweepSettings
from evolve.sweeps.inside.evolve_channel import scalars
from evolve.sweeps.metrics import Metrics
from evolve.sweeps.numbers import as_number
from evolve.sweeps.parameters import config_of, varied
from evolve.sweeps.reporting import running
from evolve.sweeps.signature import count_arguments, suits_wandb
from evolve.sweeps.space import CHECKPOINT, SweepSpace, continued, donor_weights
from evolve.sweeps.usage import Usage

CALL_AGAIN = "To continue, call evolve.sweep again as before, with out=RUN and resume=True."


class SweepTrial:
    """A swept function's second argument."""

    def __init__(self, job: Job, context: Context, capture: Capture) -> None:
        self.id: int = job.trial
        self.seed: int = job.seed
        """The same for every attempt at this trial."""
        self.device: str = context.device
        """For `.to(...)`: `cpu`, `cuda` or `xla`."""
        self.epochs: float | None = job.budget.epochs if job.budget else None
        """How long to train, if the strategy gives budgets."""
        self._job, self._context, self._capture = job, context, capture
        self._saved: bytes | None = None
        self._asked = False
        self._models = inheritance.Models(partial(donor_weights, job, context))

    @property
    def folder(self) -> Path:
        """A folder for this trial's own files."""
        return self._context.folder

    @property
    def should_stop(self) -> bool:
        """Whether to return now. The trial is then recorded as pruned."""
        return self._context.should_stop

    def report(self, metrics: Mapping[str, Any] | None = None, /, **more: Any) -> bool:
        """Add a point to the trial's curves, and return `should_stop`. Tensors are welcome."""
        return self._capture.log(scalars({**(metrics or {}), **more}))

    def inherit(self, model: Any, example: Any) -> float:
        """Start a fresh model from a donor's weights, as `evolve.inherit` does."""
        share = self._models.inherit(model, example)
        self._capture.metrics.note_inheritance(self._models.summary)
        return share

    def save(self, checkpoint: Any) -> None:
        """Keep nested dicts, lists, numbers, text, bytes, arrays and tensors, for `load`."""
        self._saved = state.pack(checkpoint)
        # A retry of a round starts from the parent again, or it would train a second one.
        if self._job.keep != "state":
            _ = self._context.checkpoint_due  # asking earns a preempted worker time to save
            self._context.save_checkpoint(self._saved)

    def load(self) -> Any:
        """What this trial last saved, in any attempt, or else what its parent did. Or None."""
        self._asked = True
        inherited = start.blobs.get(CHECKPOINT) if (start := continued(self._job)) else None
        for blob in (self._job.checkpoint, inherited):
            if self._saved is None and blob is not None:
                with suppress(BlobError):  # the record notes it
                    self._saved = self._context.load_blob(blob)
        return None if self._saved is None else state.unpack(self._saved)

    def _finish(self) -> None:
        if continued(self._job) and not (self._asked or self._models.summary):
            self._capture.metrics.warnings.append(
                "The function never calls trial.load, so children start from scratch."
            )
        if self._saved is not None and not self.should_stop:
            self._context.save_blob(CHECKPOINT, self._saved, state.SUFFIX)
        for name, content in () if self.should_stop else self._models.blobs():
            self._context.save_blob(name, content, inheritance.SUFFIX)


class FunctionTrainer:
    """Calls `function(config)`, `function(config, trial)` or, as W&B does, `function()`.

    On `evolve resume` it is made without a function, and imports the one that the record names.
    """

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self.function = function
        self._caller: Caller | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A worker must not import the function's module before it has the caller's arguments."""
        return {"function": None, "_caller": self.function and Caller(self.function)}

    def prepare(self, workload: Workload, placement: Placement) -> None:
        sweep: SweepSettings = workload.settings.sweep
        self._parameters = sweep.declared()
        self._secrets: Mapping[str, str] = {}
        if isinstance(workload.space, SweepSpace):
            workload.space.check_secrets()
            self._secrets = workload.space.variables
        self._warnings: list[str] = []
        if threading.current_thread() is threading.main_thread():  # not an inline worker
            orphans.guard()
            with suppress(OSError):
                os.chdir(sweep.cwd or ".")
        self._accelerator = None
        if placement.stream != "cpu":
            self._accelerator = load_reference("evolve_trainers.functions:Accelerator")(placement)
        self._call = self.function or self._load(sweep)
        self._arguments = count_arguments(self._call)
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
                function = self._caller.restore()
                self._warnings += self._caller.warnings
            else:
                sys.argv = list(sweep.argv or sys.argv)
                if any(HIDDEN in word for word in sys.argv):
                    self._warnings.append(
                        "An argument that looked like a secret was not recorded, so the function "
                        f"sees {shlex.join(sys.argv)}. {CALL_AGAIN}"
                    )
                function = _import(sweep.function, sweep.folder)
                self._warnings += [
                    f"{w} {CALL_AGAIN}" for w in lost_on_import(sweep.variables or {})
                ]
        finally:
            importing.reset(token)
        return function

    def train(self, job: Job, context: Context) -> Outcome:
        config = config_of(self._parameters, job.genome)
        if "${" in str(config):
            config = Workspace.at(context.folder, self._secrets).fill(config)
        metrics = Metrics(context, config, job)
        metrics.warnings += self._warnings
        usage = Usage(config, varied(self._parameters))
        capture = Capture(metrics, usage, context.folder.parent if self._for_wandb else None)
        trial = SweepTrial(job, context, capture)
        if self._accelerator is not None:
            self._accelerator.begin_trial(job, context)
        returned = None
        surroundings: AbstractContextManager[None] = nullcontext()
        if self._for_wandb:
            from evolve.sweeps.agent import as_agent

            surroundings = as_agent(job, context, config, capture)
        try:
            with running(trial), surroundings, _keeping_streams():
                returned = self._call(*(config, trial)[: self._arguments])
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
        return metrics.outcome(usage.unread, self._accelerator and self._accelerator.facts())


@contextmanager
def _keeping_streams() -> Iterator[None]:
    """A function may close standard output, or leave a file of its own in its place."""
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
    """The settings by which a later `evolve resume` finds the function, if it can."""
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
