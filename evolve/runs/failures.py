"""Describes a failed trial: its cause, where its log is, and how to run it again."""

from __future__ import annotations

import shlex
from pathlib import Path

from evolve.core.tensors import importable
from evolve.core.trial import Trial
from evolve.record.folder import RunFolder
from evolve.settings import Settings

_NO_LOG = "none here"


def log_path(folder: Path, trial: int) -> Path | None:
    """Return the path of a trial's log, or None if it is empty or not on this machine."""
    path = RunFolder(folder).logs / f"trial-{trial}.log"
    return path if path.is_file() else None


def python_objects(settings: Settings) -> list[str]:
    """Name the `evolve.rerun` keywords for objects that the run cannot import by name."""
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
    """Return the shell command that reruns a trial, or a Python call if it needs objects."""
    if objects := python_objects(settings):
        return f"evolve.rerun({location!r}, {trial}, {', '.join(f'{n}=...' for n in objects)})"
    return f"evolve rerun {shlex.quote(location)} {trial}"


def pointers(folder: Path, settings: Settings, trial: int, location: str | None = None) -> str:
    """Format two indented lines with a failed trial's log path and its rerun command."""
    return (
        f"  log:    {log_path(folder, trial) or _NO_LOG}\n"
        f"  rerun:  {rerun_command(location or str(folder), settings, trial)}"
    )


def explain_failure(folder: Path, settings: Settings, trial: Trial) -> str:
    """Format a failed trial's error, the end of its log, its log path and its rerun command."""
    told = f"Trial {trial.id}: {trial.error}\n{trial.log}".rstrip()
    return f"{told}\n{pointers(folder, settings, trial.id)}"
