"""The Python API. It mirrors the command line."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evolve.core.quantised import Comparison
from evolve.core.tensors import FUNCTIONS
from evolve.core.trial import Trial
from evolve.errors import UsageError
from evolve.files.formats import export_format
from evolve.files.yaml import Document, read_yaml
from evolve.plugins import EXPORT, load_reference
from evolve.reporting.terminal import progress_display
from evolve.reporting.text import printable
from evolve.runs.run import Run
from evolve.settings.overrides import Overrides
from evolve.settings.sweeps.file import KEYS, read_sweep, unwrapped
from evolve.settings.sweeps.objective import Direction, sweep_keywords
from evolve.settings.sweeps.tune import from_tune
from evolve.sweeps import function as functions
from evolve.sweeps.caller import importing
from evolve.sweeps.example import describe
from evolve.sweeps.objective.checks import check_objective
from evolve.sweeps.signature import count_arguments
from evolve.workflows import rerun as rerunning
from evolve.workflows.dispatch import start
from evolve.workflows.planning.sweep import runnable
from evolve.workflows.retraining import retrain as retraining
from evolve.workflows.running.launch import Displays

Config = str | os.PathLike[str] | Mapping[str, Any]


def search(
    config: Config | None = None,
    *,
    resume: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Run a search to its end, as `evolve search` does, and return it.

    `config` is a YAML file or a mapping, and keywords override it: `trials=50`, `epochs=3`,
    `train={"lr": 0.05}`. `space`, `trainer` and `strategy` also take objects: a Space subclass, a
    trainer or function, and a Strategy subclass or an Optuna sampler. With `resume`, the run in
    `out` is continued if it exists. `quiet` hides the progress.

    `build`, `genes`, `dataset`, `loss` and `metrics` search your own model on your own task, as
    docs/guides/own-model.md describes.

    Raises UsageError for bad settings, RunError if the run fails, and KeyboardInterrupt after
    Ctrl-C or SIGTERM, once the run has been left ready to resume.
    """
    given = Overrides()
    if isinstance(config, Mapping):
        given.add(config)
    elif config is not None:
        given.add_file(Path(config))
    return start(given.add(settings), resume, _displays(quiet))


def sweep(
    function: Callable[..., Any] | Config | None = None,
    config: Config | None = None,
    *,
    resume: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Run a sweep to its end, as `evolve sweep` does, and return it.

    `function(config)` or `function(config, trial)` is called for each trial. It reports through
    `trial` or `evolve.log`, or returns its metrics. One written for `wandb.agent` runs as it is,
    and so does a Ray Tune trainable, with its `param_space` as `parameters` and its `stop`.
    Without a function, the sweep's `program` is run, or the built-in trainer if there is a `space`.

    `config` is a W&B sweep file, or the same as a mapping. Keywords override it. They are its keys
    (`parameters`, `metric`, `method`, which is `bayes` by default) or settings (`trials=50`,
    `workers=4`, `out="runs/a"`). `resume` and `quiet` are as for `evolve.search`, and so are the
    errors.

    With `build`, a function from a config to its module, and `example`, a batch of its inputs, each
    config's `flops` and `params` are known before training.
    """
    if importing.get():
        raise UsageError(
            "The swept function's file starts a sweep when it is imported. Put that call under "
            f'if __name__ == "__main__". {functions.CALL_AGAIN}'
        )
    if not callable(function) and config is None:
        function, config = None, function
    if isinstance(config, Mapping | None):
        document, folder = Document("The sweep", dict(config or {})), Path()
    else:
        document, folder = read_yaml(Path(config)), Path(config).parent
    document = unwrapped(document)
    if isinstance(document.content, dict):
        keys = {key: settings.pop(key) for key in KEYS if key in settings}
        function, content, settings = from_tune(function, document.content | keys, settings)
        document.content = {"method": "bayes", **content}
    if (example := settings.pop("example", None)) is not None:
        settings["sweep.example"] = describe(example)
    overrides = Overrides().add(settings)
    if callable(function):
        count_arguments(function)
        trainer = functions.FunctionTrainer(function)
        overrides.add({"trainer": trainer, "sweep": functions.locate(function)})
    elif function is not None:
        raise UsageError(f"evolve.sweep needs a function, not {function!r:.60}.")
    read = read_sweep(document, folder, overrides)
    for warning in read.warnings:
        logging.getLogger("evolve").warning("%s", printable(warning))
    return start(runnable(read, resume), resume, _displays(quiet))


def optimize(
    objective: Callable[..., Any],
    *,
    direction: Direction | None = None,
    directions: Sequence[Direction] | None = None,
    resume: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Search for the best params of an Optuna objective, and return the run.

    `objective(trial)` is the function that `study.optimize` takes, unchanged. `direction` is
    `minimize` (the default) or `maximize`, and `directions` lists up to four. The values are the
    metrics `value`, or `value0`, `value1` and so on, unless `objectives="loss:min"` names them in
    place of a direction. A trial's `genome` holds the params that it asked for.

    The other keywords and the errors are those of `evolve.sweep`: `trials=100`, `workers=4`,
    `out="runs/a"`. `trial.should_prune` follows the `early_stopping` settings, which are on here.
    """
    check_objective(objective)
    keywords = sweep_keywords(direction, directions, settings)
    return sweep(objective, {"parameters": {}}, resume=resume, quiet=quiet, **keywords)


def rerun(
    run: str | os.PathLike[str],
    trial: int,
    *,
    function: Callable[..., Any] | None = None,
    **settings: Any,
) -> Trial:
    """Run one trial again, as `evolve rerun` does, and return it as it ends this time.

    Give the swept `function`, and each setting that the run had as an object, such as `dataset`.
    A trial that fails is returned like any other, with its `error`.
    """
    names = [n for n in ("space", "trainer", "dataset", *FUNCTIONS) if n in settings]
    objects = {n: settings.pop(n) for n in names if not isinstance(settings[n], str | os.PathLike)}
    if function is not None:
        objects["trainer"] = _trainer(function, settings)
    return rerunning.rerun(load(run), trial, Overrides().add(settings), **objects)


def retrain(
    run: Run | str | os.PathLike[str],
    trials: Sequence[int] = (),
    *,
    seeds: int = 1,
    onward: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Retrain the given trials, or the Pareto front, as `evolve retrain` does. Return the new run.

    Pass again any objects of the search that cannot be imported by name, such as `build`, `metrics`
    or a swept `function`.
    """
    if (function := settings.pop("function", None)) is not None:
        settings["trainer"] = _trainer(function, settings)
    request = retraining.Request(trials, seeds, onward)
    return retraining.retrain(_opened(run), Overrides().add(settings), request, _displays(quiet))


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    trial: int | None = None,
    *,
    format: str | None = None,
    build: Callable[..., Any] | str | None = None,
    int8: bool | None = None,
    inputs: Any = None,
) -> Comparison | None:
    """Export the given trial's network, or the best one, to `out`, as `evolve export` does.

    For ONNX, pass the search's `build` again if it cannot be imported by name. With `int8`, the
    result holds `valid_acc`, `latency_ms` and `bytes` from `before` and `after` quantisation. By
    default an ONNX file is in int8 only if the search had `quantize`. To quantise your own model,
    give a batch of real `inputs`, unless the run can import its data set.
    """
    chosen, opened = export_format(Path(out), format), _opened(run)
    comparison: Comparison | None = load_reference(EXPORT)(
        opened, opened.trial(trial), chosen, Path(out), build, int8, inputs
    )
    for warning in comparison.warnings() if comparison else ():
        logging.getLogger("evolve").warning("%s", warning)
    return comparison


def _trainer(function: Callable[..., Any], settings: dict[str, Any]) -> functions.FunctionTrainer:
    """Wrap a swept function that is given again, with any Tune `parameters` among the settings."""
    sweep = {"parameters": settings.pop("parameters", None)}
    return functions.FunctionTrainer(from_tune(function, sweep, {})[0])


def _opened(run: Run | str | os.PathLike[str]) -> Run:
    return run if isinstance(run, Run) else load(run)


def load(run: str | os.PathLike[str]) -> Run:
    """Open a run folder or gs://BUCKET/PREFIX/RUN_ID, finished or not, for reading."""
    return Run(os.fspath(run))


def _displays(quiet: bool) -> Displays:
    return lambda: [] if quiet else [progress_display()]
