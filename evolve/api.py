"""The Python API. It mirrors the command line."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evolve.control import retraining
from evolve.record.run import Run
from evolve.reporting.terminal import progress_display
from evolve.settings.given import Given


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


def load(run: str | os.PathLike[str]) -> Run:
    """Open a run folder or gs://BUCKET/PREFIX/RUN_ID, finished or not, for reading."""
    return Run(os.fspath(run))
