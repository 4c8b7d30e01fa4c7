"""What is said of a failed trial: its cause, where its log is, and how to run it again."""

from __future__ import annotations

import shlex
from pathlib import Path

from evolve.core.tensors import importable
from evolve.core.trial import Trial
from evolve.record.folder import RunFolder
from evolve.settings import Settings

_NO_LOG = "none here"


def log_path(folder: Path, trial: int) -> Path | None:
    """None if the trial printed nothing, or the folder is a copy of a record in a bucket."""
    path = RunFolder(folder).logs / f"trial-{trial}.log"
    return path if path.is_file() else None


def python_objects(settings: Settings) -> list[str]:
    """The keywords of `evolve.rerun` for what the run was given from Python and cannot import."""
    needed = {
        "function": settings.trainer == "function" and settings.sweep.function is None,
        "space": not importable(settings.space),
        "trainer": not importable(settings.trainer or ""),
        "dataset": (settings.dataset or "").startswith("python:"),
        "build": not importable(settings.build or ""),
        "loss": not importable(settings.loss or ""),
        "metrics": not all(map(importable, settings.metrics.values())),
    }
    return [name for name in needed if needed[name]]


def rerun_command(location: str, settings: Settings, trial: int) -> str:
    """A shell command or, where only Python has the run's objects, a call."""
    if objects := python_objects(settings):
        return f"evolve.rerun({location!r}, {trial}, {', '.join(f'{n}=...' for n in objects)})"
    return f"evolve rerun {shlex.quote(location)} {trial}"


def pointers(folder: Path, settings: Settings, trial: int, location: str | None = None) -> str:
    """Two indented lines, to follow a trial's cause. `location` names a run that is in a bucket."""
    return (
        f"  log:    {log_path(folder, trial) or _NO_LOG}\n"
        f"  rerun:  {rerun_command(location or str(folder), settings, trial)}"
    )


def explain_failure(folder: Path, settings: Settings, trial: Trial) -> str:
    """The cause, the end of the log, and last of all what to do next."""
    told = f"Trial {trial.id}: {trial.error}\n{trial.log}".rstrip()
    return f"{told}\n{pointers(folder, settings, trial.id)}"
