"""A user's Python function as a trainer."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from evolve.core.job import BlobError, Context, Job, Outcome, Placement, Workload
from evolve.errors import EvolveError, UsageError
from evolve.plugins import load_reference
from evolve.sweeps import state
from evolve.sweeps.capture import Capture
from evolve.sweeps.command import Berth
from evolve.sweeps.inside.evolve_channel import scalars
from evolve.sweeps.metrics import Metrics
from evolve.sweeps.parameters import config_of
from evolve.sweeps.reporting import reporter
from evolve.sweeps.space import CHECKPOINT

importing: ContextVar[bool] = ContextVar("importing", default=False)
"""Whether a worker is importing the function's module, which must not start a sweep again."""
CALL_AGAIN = "To continue, call evolve.sweep again as before, with out=RUN and resume=True."


class SweepTrial:
    """A swept function's second argument."""

    def __init__(self, job: Job, context: Context, metrics: Metrics) -> None:
        self.id: int = job.trial
        self.seed: int = job.seed
        """The same for every attempt at this trial."""
        self.device: str = context.device
        """For `.to(...)`: `cpu`, `cuda` or `xla`."""
        self._job, self._context, self._metrics = job, context, metrics
        self._saved: bytes | None = None
        self._asked = False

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
        return self._metrics.log(scalars({**(metrics or {}), **more}))

    def save(self, checkpoint: Any) -> None:
        """Keep nested dicts, lists, numbers, text, bytes, arrays and tensors, for `load`."""
        self._saved = state.pack(checkpoint)
        # Under pbt a retry starts from the parent again, or it would train a second round.
        if self._context.workload.settings.strategy != "pbt":
            _ = self._context.checkpoint_due  # asking earns a preempted worker time to save
            self._context.save_checkpoint(self._saved)

    def load(self) -> Any:
        """What this trial last saved, in any attempt, or else what its parent did. Or None."""
        self._asked = True
        inherited = self._job.start.blobs.get(CHECKPOINT) if self._job.start else None
        for blob in (self._job.checkpoint, inherited):
            if self._saved is None and blob is not None:
                with suppress(BlobError):  # the record notes it
                    self._saved = self._context.load_blob(blob)
        return None if self._saved is None else state.unpack(self._saved)

    def _finish(self) -> None:
        if self._job.start is not None and not self._asked:
            self._metrics.warnings.append(
                "The function never calls trial.load, so pbt's children start from scratch."
            )
        if self._saved is not None and not self.should_stop:
            self._context.save_blob(CHECKPOINT, self._saved, state.SUFFIX)


class FunctionTrainer:
    """Calls `function(config)`, `function(config, trial)` or, as W&B does, `function()`.

    On `evolve resume` it is made without a function, and imports the one that the record names.
    """

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._function = function

    def prepare(self, workload: Workload, placement: Placement) -> None:
        settings = workload.settings
        self._parameters = settings.sweep.declared(settings.strategy)
        self._accelerator = None
        if placement.stream != "cpu":
            self._accelerator = load_reference("evolve_trainers.functions:Accelerator")(placement)
        self._call = self._function or _import(settings.sweep.function, settings.sweep.folder)
        self._arguments = count_arguments(self._call)
        self._for_wandb = self._arguments < 2 and _suits_wandb(self._call)

    def train(self, job: Job, context: Context) -> Outcome:
        config = config_of(self._parameters, job.genome)
        if "${" in str(config):
            config = Berth.at(context.folder).fill(config)
        metrics = Metrics(context, config, resumed=job.checkpoint is not None)
        trial = SweepTrial(job, context, metrics)
        if self._accelerator is not None:
            self._accelerator.begin_trial(job, context)
        capture, returned = Capture(metrics, set()), None
        surroundings: AbstractContextManager[None] = nullcontext()
        if self._for_wandb:
            from evolve.sweeps.agent import as_agent

            surroundings = as_agent(job, context, config, capture)
        token = reporter.set(trial.report)
        try:
            with surroundings:
                returned = self._call(*(config, trial)[: self._arguments])
        finally:
            reporter.reset(token)
        if not self._arguments and not capture.heard:
            raise EvolveError(
                "the function never saw its values. Have it take (config), or call wandb.init."
            )
        ignored = capture.heard and not metrics.missing  # as W&B's agent ignores it
        if not ignored and not isinstance(returned, bool | None):  # `report` returns a bool
            metrics.summarise(_final_metrics(returned, metrics.objectives))
        trial._finish()
        return metrics.outcome(capture.unread, self._accelerator and self._accelerator.facts())


def count_arguments(function: Callable[..., Any]) -> int:
    """Whether the function takes a config and a trial, only a config, or nothing."""
    signature = inspect.signature(function)
    for count in (2, 1):
        with suppress(TypeError):
            names = list(signature.bind(*[None] * count).arguments)
            last = signature.parameters[names[-1]]
            # In `train(config, epochs=10)`, the second parameter is not meant for us.
            if count == 1 or last.default in (inspect.Parameter.empty, None):
                return count
    if _suits_wandb(function):
        return 0
    raise UsageError(
        f"A swept function takes (config) or (config, trial), and this one takes {signature}. "
        "Bind its other arguments with functools.partial."
    )


def _suits_wandb(function: Callable[..., Any]) -> bool:
    """Whether `wandb.agent` could call it here, which it does without arguments."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return importlib.util.find_spec("wandb") is not None


def _final_metrics(returned: Any, objectives: list[str]) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        return scalars(returned)
    values = returned if isinstance(returned, tuple | list) else [returned]
    final = scalars(dict(zip(objectives, values, strict=False)))
    numbers = [value for value in final.values() if not isinstance(value, str)]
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
    token = importing.set(True)
    try:
        function: Callable[..., Any] = load_reference(reference)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"Cannot load the function {reference}: {error}. {CALL_AGAIN}") from None
    finally:
        importing.reset(token)
    return function


def locate(function: Callable[..., Any]) -> dict[str, str | None]:
    """The settings by which a later `evolve resume` finds the function, if it can."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name, file = getattr(function, "__qualname__", ""), getattr(module, "__file__", None)
    if module is None or file is None or getattr(module, name, None) is not function:
        return {"function": None, "folder": None}
    path = Path(file).absolute()
    dotted = module.__spec__.name if module.__spec__ else path.stem
    root = path.parents[dotted.count(".") + (path.stem == "__init__")]
    return {"function": f"{dotted}:{name}", "folder": str(root)}
