"""The `evolve doctor` command, which checks the installation."""

from __future__ import annotations

import typer

from evolve.cli.output import say
from evolve.reporting.text import printable


def doctor() -> None:
    """Check this machine's devices, extras and versions, and say how to fix any problem."""
    from evolve.doctor import examine

    problems = 0
    for title, findings in examine():
        print(title)
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            print(printable(f"  {finding.state:7}  {finding.subject:{width}}  {finding.detail}"))
            if finding.fix:
                print(printable(f"  {'':7}  {'':{width}}  $ {finding.fix}"))
            problems += finding.state == "problem"
        print(flush=True)
    if problems:
        say(f"{problems} problem{'s' * (problems > 1)} found.")
        raise typer.Exit(1)
    say("No problem found.")
