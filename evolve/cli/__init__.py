"""The `evolve` command. Each command imports what it needs when run, so `--help` is instant."""

from __future__ import annotations

import io
import signal
import sys
from typing import Annotated

import typer

from evolve.cli import (
    doctor,
    export,
    inspect,
    leaderboard,
    plot,
    publish,
    repeat,
    report,
    rerun,
    retrain,
    search,
    steering,
    sweep,
)
from evolve.errors import EvolveError
from evolve.files.secrets import without_secrets
from evolve.reporting.text import printable
from evolve.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    search.search,
    sweep.sweep,
    search.resume,
    steering.status,
    steering.stop,
    steering.enqueue,
    leaderboard.leaderboard,
    inspect.inspect,
    rerun.rerun,
    repeat.repeat,
    retrain.retrain,
    export.export,
    export.predict,
    report.report,
    report.watch,
    plot.plot,
    publish.publish,
    doctor.doctor,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"evolve {__version__}")
        raise typer.Exit


@app.callback()
def _evolve(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the best trade-offs between a network's accuracy and its cost."""


def main() -> None:
    """Run the command line. Exit with 1 if the run failed, 2 for bad usage, 130 if interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error already does
    try:
        app(prog_name="evolve")
    except EvolveError as error:
        print(f"Error: {printable(without_secrets(str(error)))}", file=sys.stderr)
        sys.exit(error.exit_code)
