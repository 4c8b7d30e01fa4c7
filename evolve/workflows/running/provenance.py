"""Records the command, hardware and library versions of a run, so that it can be repeated."""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sys
from functools import cache
from importlib.metadata import distributions
from typing import Any

import psutil

from evolve.files.secrets import arguments_without_secrets
from evolve.record.study import Record
from evolve.version import __version__
from evolve.workflows.planning.plan import Plan


def provenance(plan: Plan) -> dict[str, Any]:
    """Return this process's command, git commit, hardware and library versions."""
    program, *arguments = sys.argv or [""]
    program = "evolve" if program.endswith(("/evolve", "/evolve/__main__.py")) else program
    return {
        "command": shlex.join(arguments_without_secrets([program, *arguments])),
        "cwd": os.getcwd(),
        "git": _git(plan.settings.sweep.folder or os.getcwd()),
        "hardware": {
            "devices": plan.hardware.label,
            "platform": platform.platform(),
            "cpus": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
        },
        "versions": {**_libraries(), "python": platform.python_version(), "evolve": __version__},
    }


def note_provenance(record: Record, plan: Plan) -> None:
    """Add this process's provenance to the record, unless it equals the last one there."""
    known, now = record.fact("provenance") or [], provenance(plan)
    if known[-1:] != [now]:
        record.set_fact("provenance", [*known, now])


@cache
def _libraries() -> dict[str, str]:
    # Reversed, so that of two with one name it is the one that Python imports.
    found = [distribution.metadata for distribution in distributions()][::-1]
    return dict(sorted({m["Name"].lower(): m["Version"] for m in found if "Name" in m}.items()))


def _git(folder: str) -> dict[str, Any] | None:
    """Return the folder's git commit and whether tracked files have changed, or None."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        said = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = said.stdout.decode(errors="replace").splitlines()
    return {"commit": lines[0].split()[-1], "dirty": any(line[0] != "#" for line in lines)}
