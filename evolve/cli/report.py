"""The `evolve report` and `evolve watch` commands, which show runs as HTML."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli import flags
from evolve.cli.output import say
from evolve.cli.saving import check_target, save
from evolve.errors import UsageError
from evolve.reporting.text import printable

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
    """Write one HTML file that shows a run or compares several. The page works offline."""
    target = check_target(out or _DEFAULT, "--out", ".html", ".htm")
    from evolve.reporting.html import is_report, render
    from evolve.runs.groups import open_groups

    if out is None and os.path.exists(target) and not is_report(target):
        raise UsageError(f"{target} exists, and evolve did not write it. Name a file with --out.")
    save(target, render([run for group in open_groups(runs) for run in group.runs]))


def watch(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65535, help="The port. 0 picks a free one.")
    ] = 8642,
) -> None:
    """Serve a run's report on localhost, and update it as trials report."""
    from evolve.reporting.html.server import ReportServer

    with ReportServer(run, port) as server, suppress(KeyboardInterrupt):
        # `say` masks tokens in addresses, and this one is made for the user to open.
        print(f"Watching {printable(run)} at {server.url} until Ctrl-C.", file=sys.stderr)
        say("Only those who have this address, with its token, can read the page.")
        server.serve_forever()
