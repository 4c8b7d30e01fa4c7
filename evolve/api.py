"""The Python API. It mirrors the command line."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evolve.control import rerun as rerunning
from evolve.control import retraining
from evolve.core.trial import Trial
from evolve.record.run import Run
from evolve.reporting.terminal import progress_display
from evolve.settings.given import Given
from evolve.sweeps.function import FunctionTrainer


def search(
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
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

    Raises UsageError for bad settings, RunError if the run fails, and KeyboardInterrupt after
    Ctrl-C or SIGTERM, once the run has been left ready to resume.
    """
    given = Given()
    if isinstance(config, Mapping):
        given.add(config)
    elif config is not None:
        given.add_file(Path(config))
    return retraining.search(
        given.add(settings), resume, lambda: [] if quiet else [progress_display()]
    )


def rerun(
    run: str | os.PathLike[str],
    trial: int,
    *,
    function: Callable[..., Any] | None = None,
    **settings: Any,
) -> Trial:
    """Run one trial again, as `evolve rerun` does, and return it as it ends this time.

    Give the swept `function`, or the `space`, `trainer` or `dataset`, if the run had it as an
    object. A trial that fails is returned like any other, with its `error`.
    """
    names = [n for n in ("space", "trainer", "dataset") if n in settings]
    objects = {n: settings.pop(n) for n in names if not isinstance(settings[n], str | os.PathLike)}
    if function is not None:
        objects["trainer"] = FunctionTrainer(function)
    return rerunning.rerun(load(run), trial, Given().add(settings), **objects)


def load(run: str | os.PathLike[str]) -> Run:
    """Open a run folder or gs://BUCKET/PREFIX/RUN_ID, finished or not, for reading."""
    return Run(os.fspath(run))
