"""`evolve leaderboard`."""

from __future__ import annotations

import shlex
import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say, show, show_json

if TYPE_CHECKING:
    from evolve.core.trial import Trial
    from evolve.runs.run import Run


def leaderboard(
    run: flags.RunArgument,
    format: Annotated[str, flags.flag("FORMAT", "table (the default), json or csv.")] = "table",
    all: Annotated[
        bool, typer.Option("--all", help="List every trial by id, and why each failure failed.")
    ] = False,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="List the trials whose training led to the best.")
    ] = False,
) -> None:
    """List a run's trials, best first. It works while the run is going."""
    check_format(format, "table", "json", "csv")
    from evolve.reporting.rows import write_leaderboard_csv
    from evolve.runs.run import Run

    opened = Run(run)
    rows = opened.leaderboard(all or schedule)
    if schedule:
        rows = [rows[trial.id] for trial in opened.schedule()]
    if format == "json":
        show_json(rows)
    elif format == "csv":
        write_leaderboard_csv(rows, sys.stdout)
    else:
        _show_table(opened, [opened.trials[row["id"]] for row in rows], schedule)


def _show_table(run: Run, trials: list[Trial], schedule: bool) -> None:
    from evolve.reporting.table import trial_table
    from evolve.reporting.text import printable
    from evolve.runs.failures import pointers

    if trials:
        front = {trial.id for trial in run.front}
        show(trial_table(trials, run.objectives, front, run.leaderboard(all=True)))
    for trial in trials:
        if trial.state == "failed":
            where = pointers(run.folder, run.settings, trial.id, run.location)
            print(printable(f"\nTrial {trial.id} failed: {trial.error}\n{where}"), flush=True)
    listed = {trial.id for trial in (run.trials if schedule else trials)}
    hidden = Counter(run.state(trial) for trial in run.trials if trial.id not in listed)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(hidden.items()))
    more = f" --all adds {counts}." if hidden else ""
    say(f"{len(trials)} trials, {len(run.front)} on the front (*).{more}")
    if run.interrupted:
        say(f"The run has stopped. Continue it with: evolve resume {shlex.quote(run.location)}")
