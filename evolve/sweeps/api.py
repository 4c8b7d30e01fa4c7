"""`evolve.sweep`, and what it shares with the command."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evolve.control import retraining
from evolve.errors import UsageError
from evolve.files.yaml import Document, read_yaml
from evolve.record.folder import RunFolder
from evolve.record.run import Run
from evolve.reporting.terminal import progress_display
from evolve.reporting.text import printable
from evolve.settings.given import Given
from evolve.sweeps import function as functions
from evolve.sweeps.file import KEYS, Sweep, read_sweep, unwrapped
from evolve.sweeps.script import check_runnable
from evolve.sweeps.signature import count_arguments
from evolve.sweeps.space import NAME, SweepSpace

Config = str | os.PathLike[str] | Mapping[str, Any]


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
    `trial` or `evolve.log`, or returns its metrics. One written for `wandb.agent` runs as it is.
    Without a function, the sweep's `program` is run, or the built-in trainer if there is a `space`.

    `config` is a W&B sweep file, or the same as a mapping. Keywords override it. They are its keys
    (`parameters`, `metric`, `method`, which is `bayes` by default) or settings (`trials=50`,
    `workers=4`, `out="runs/a"`). `resume` and `quiet` are as for `evolve.search`, and so are the
    errors.
    """
    if functions.importing.get():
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
        document.content = {"method": "bayes", **document.content, **keys}
    overrides = Given().add(settings)
    if callable(function):
        count_arguments(function)
        trainer = functions.FunctionTrainer(function)
        overrides.add({"trainer": trainer, "sweep": functions.locate(function)})
    elif function is not None:
        raise UsageError(f"evolve.sweep needs a function, not {function!r:.60}.")
    read = read_sweep(document, folder, overrides)
    for warning in read.warnings:
        logging.getLogger("evolve").warning("%s", printable(warning))
    return retraining.search(
        runnable(read, resume), resume, lambda: [] if quiet else [progress_display()]
    )


def runnable(read: Sweep, resume: bool) -> Given:
    """The sweep's settings. What cannot start or cannot act is refused before a run is created."""
    values = read.given.values
    if resume and RunFolder(str(values.get("out"))).holds_run():
        for fault in read.idle:
            logging.getLogger("evolve").warning("%s", printable(fault))
    else:
        read.check_settings()
    if values["space"] == NAME and "trainer" not in values:
        own = Given({name: value for name, value in values.items() if name.startswith("sweep.")})
        check_runnable(SweepSpace(own.settings({})))
    return read.given
