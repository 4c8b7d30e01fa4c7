"""The `evolve leaderboard` command, which lists trials or compares runs."""

from __future__ import annotations

import shlex
import sys
from collections import Counter
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say, show, show_json
from evolve.errors import UsageError

if TYPE_CHECKING:
    from evolve.core.trial import Trial
    from evolve.reporting.table import Column
    from evolve.runs.groups import Group
    from evolve.runs.run import Run


def leaderboard(
    run: flags.RunArgument,
    format: Annotated[
        str, flags.flag("FORMAT", "table (the default), json, csv, latex or markdown.")
    ] = "table",
    all: Annotated[
        bool, typer.Option("--all", help="List every trial by id, and why each failure failed.")
    ] = False,
    schedule: Annotated[
        bool, typer.Option("--schedule", help="List the trials whose training led to the best.")
    ] = False,
    others: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="More runs, to compare with it.")
    ] = None,
    front: Annotated[bool, typer.Option("--front", help="List only the Pareto front.")] = False,
) -> None:
    """List a run's trials, best first, or compare several runs. It works while the run is going."""
    check_format(format, "table", "json", "csv", "latex", "markdown")
    from evolve.reporting.rows import write_leaderboard_csv
    from evolve.reporting.typeset import trial_columns
    from evolve.runs.groups import open_groups, seed_runs
    from evolve.runs.run import Run

    if others or seed_runs(run):
        if all or schedule or front:
            raise UsageError("--all, --schedule and --front list one run's trials. Give one run.")
        return show_comparison(open_groups([run, *(others or ())]), format)
    opened = Run(run)
    rows = opened.leaderboard(all or schedule)
    if schedule:
        rows = [rows[trial.id] for trial in opened.schedule()]
    rows = [row for row in rows if row["pareto"] or not front]
    trials = [opened.trials[row["id"]] for row in rows]
    if format == "json":
        return show_json(rows)
    if format == "csv":
        return write_leaderboard_csv(rows, sys.stdout)
    if format == "table":
        return _show_table(opened, trials, schedule or front)
    bold = {number for number, row in enumerate(rows) if row["pareto"] and not front}
    return _typeset(trial_columns(opened, trials), format, bold)


def show_comparison(groups: Sequence[Group], format: str) -> None:
    """Print a comparison with one row for each run, or for each folder of runs from `--seeds`."""
    from evolve.files.printing import write_csv
    from evolve.reporting.comparison import data_difference, summaries
    from evolve.reporting.table import render
    from evolve.reporting.typeset import summary_columns

    rows = summaries(groups)
    if difference := data_difference([run for group in groups for run in group.runs]):
        say(f"{difference}, so the scores do not compare and no hypervolume is given.")
    if format == "json":
        return show_json(rows)
    if format == "csv":
        flat = [
            {name: row[name] for name in ("run", "strategy", "seeds")}
            | {f"{n}.{q}": v for n, figure in row["figures"].items() for q, v in figure.items()}
            for row in rows
        ]
        return write_csv(list(flat[0]), (list(row.values()) for row in flat), sys.stdout)
    if format == "table":
        show(render(summary_columns(rows)))
    else:
        _typeset(summary_columns(rows), format)
    return say("Medians over the seeds, with quartiles in brackets.")


def _typeset(columns: Sequence[Column], format: str, bold: Container[int] = ()) -> None:
    from evolve.reporting.typeset import latex, markdown

    print({"latex": latex, "markdown": markdown}[format](columns, bold))


def _show_table(run: Run, trials: list[Trial], chosen: bool) -> None:
    from evolve.reporting.table import trial_table
    from evolve.reporting.text import printable
    from evolve.reporting.winner import winner_lines
    from evolve.runs.failures import pointers

    if trials:
        front = {trial.id for trial in run.front}
        show(trial_table(trials, run.objectives, front, run.leaderboard(all=True)))
    for trial in trials:
        if trial.state == "failed":
            where = pointers(run.folder, run.settings, trial.id, run.location)
            print(printable(f"\nTrial {trial.id} failed: {trial.error}\n{where}"), flush=True)
    listed = {trial.id for trial in (run.trials if chosen else trials)}
    hidden = Counter(
        "guide" if trial.guide else run.state(trial)
        for trial in run.trials
        if trial.id not in listed
    )
    counts = ", ".join(f"{count} {state}" for state, count in sorted(hidden.items()))
    more = f" --all adds {counts}." if hidden else ""
    say(f"{len(trials)} trials, {len(run.front)} on the front (*).{more}")
    for line in winner_lines(run):
        say(line)
    if run.interrupted:
        say(f"The run has stopped. Continue it with: evolve resume {shlex.quote(run.location)}")
