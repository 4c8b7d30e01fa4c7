"""Converts what `evolve status` says of a run to the data that the HTML report shows."""

from __future__ import annotations

import shlex
from typing import Any

from evolve.blobs import is_url
from evolve.reporting.html.values import number, text
from evolve.runs.run import Run
from evolve.runs.status import leading_metrics, status_of


def activity(run: Run) -> dict[str, Any]:
    """Give the run's state, counts and time, and each running trial's latest values."""
    now = status_of(run)
    can_stop = now["live"] and not is_url(run.location)
    return {
        **{name: now[name] for name in ("state", "live", "seconds", "budget", "imported")},
        **now["trials"],
        "finished": sum(now["trials"].values()),
        "enqueued": len(now["enqueued"]),
        "workers": list(map(text, now["workers"])),
        "running": [_running(trial, leading_metrics(trial, now)) for trial in now["running"]],
        "stop": text(f"evolve stop {shlex.quote(run.full_location)}") if can_stop else None,
    }


def _running(trial: dict[str, Any], metrics: list[str]) -> dict[str, Any]:
    """Describe a running trial. A latest value of None is one that was not finite."""
    return {
        "id": trial["id"],
        "worker": trial["worker"] and text(trial["worker"]),
        "reports": len(trial["curves"][metrics[0]]) if metrics else 0,
        "latest": [(text(name), number(trial["metrics"][name])) for name in metrics],
    }
