"""`evolve report`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli import flags
from evolve.cli.saving import check_target, save
from evolve.errors import UsageError

_DEFAULT = Path("report.html")


def report(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="Run folders or gs://BUCKET/PREFIX/RUN_ID. Several are compared."
        ),
    ],
    out: Annotated[Path | None, flags.flag("FILE.html", f"By default, {_DEFAULT}.")] = None,
) -> None:
    """Write one HTML file that shows a run, or compares several. It needs no network."""
    target = check_target(out or _DEFAULT, "--out", ".html", ".htm")
    from evolve.reporting.html import is_report, render
    from evolve.runs.run import Run

    if out is None and os.path.exists(target) and not is_report(target):
        raise UsageError(f"{target} exists, and evolve did not write it. Name a file with --out.")
    save(target, render([Run(run) for run in runs]))
