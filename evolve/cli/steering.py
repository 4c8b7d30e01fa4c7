"""The `evolve status`, `stop` and `enqueue` commands, which inspect and steer a run."""

from __future__ import annotations

import json
import shlex
from typing import Annotated, Any

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say, show_json
from evolve.errors import UsageError
from evolve.reporting import text
from evolve.runs import status as reader


def status(
    run: flags.RunArgument,
    format: Annotated[str, flags.flag("FORMAT", "table (the default) or json.")] = "table",
) -> None:
    """Show a run's state, its workers and each running trial's latest metrics."""
    check_format(format, "table", "json")
    now = reader.status(run)
    if format == "json":
        return show_json(now)
    done = sum(now["trials"].values())
    counts = {**now["trials"], "imported": now["imported"], "enqueued": len(now["enqueued"])}
    budget = f" of {now['budget']}" if now["budget"] else ""
    lines = [
        f"{now['state'].capitalize()}: {done}{budget} trials in {text.duration(now['seconds'])}"
        + "".join(f", {count} {name}" for name, count in counts.items() if count)
    ]
    if best := now["best"]:
        scores = {name: best["metrics"][name] for name in now["objectives"]}
        lines.append(f"Best: trial {best['id']}, {_metrics(scores)}")
    busy = {trial["worker"] for trial in now["running"]}
    lines += [_trial(trial, now) for trial in now["running"]]
    lines += [f"{worker}: waiting" for worker in now["workers"] if worker not in busy]
    lines += now["queue"]
    print("\n".join(text.one_line(line, 300) for line in lines))
    if not now["live"]:
        say(f"No controller is running. {_resume(run)}")
    return None


def _trial(trial: dict[str, Any], now: dict[str, Any]) -> str:
    line = f"{trial['worker'] or ('queued' if now['live'] else 'interrupted')}: trial {trial['id']}"
    names = reader.leading_metrics(trial, now)
    if not names:
        return line
    curve, latest = trial["curves"][names[0]], {name: trial["metrics"][name] for name in names}
    return f"{line}, report {len(curve)} {text.sparkline(curve)} {_metrics(latest)}"


def _metrics(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {text.metric(name, v) or 'nan'}" for name, v in values.items())


def _resume(run: str) -> str:
    return f"To continue: evolve resume {shlex.quote(run)}"


def stop(
    run: flags.RunArgument,
    trial: Annotated[int | None, flags.flag("ID", "Stop only this trial.")] = None,
) -> None:
    """Stop a run so that it can be resumed later, or stop one of its trials permanently."""
    from evolve.workflows import steering

    live = steering.stop(run, trial)
    if trial is None:
        say(f"{'The run is stopping' if live else 'No controller is running'}. {_resume(run)}")
    else:
        say(f"Trial {trial} {'is stopping' if live else 'will be stopped on the resume'}.")


def enqueue(
    run: flags.RunArgument,
    values: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME=VALUE...", help="Gene values. Omitted genes take the best trial's."
        ),
    ],
) -> None:
    """Queue a trial with these gene values, to be run next."""
    from evolve.files.yaml import parse_yaml
    from evolve.record.folder import RunFolder
    from evolve.workflows import steering

    given = {}
    for assignment in values:
        name, equals, value = assignment.partition("=")
        if not equals or name in given:
            raise UsageError(f"Give {name} one value, as in {name}=0.1.")
        given[name] = parse_yaml(value, assignment).content
    print(json.dumps(steering.enqueue(run, given)))
    live = RunFolder(run).is_locked()
    say("It runs next." if live else f"No controller is running, so it waits. {_resume(run)}")
