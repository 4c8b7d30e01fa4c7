"""Describes which trial won, and how certain its score is."""

from __future__ import annotations

from evolve.core.trial import is_probe
from evolve.reporting import text
from evolve.runs.choice import SHARES_RIGHT, examples_scored, interval, standard_error
from evolve.runs.run import Run


def winner_lines(run: Run) -> list[str]:
    """Return sentences that name the best trial and its accuracy's 95% interval, if it has one."""
    best, data, metric = run.best, run.data, run.objectives[0].name
    if best is None or data is None or metric not in SHARES_RIGHT:
        return []
    if standard_error(best, data, metric) is None:
        return []
    low, high = interval(best, data, metric)
    costs = "".join(
        f", {o.name} {text.metric(o.name, best.metrics[o.name])}" for o in run.objectives[1:]
    )
    rivals = sum(trial.ranked and trial.metrics[metric] >= low for trial in run.trials) - 1
    lines = [
        f"The best is trial {best.id}: {metric} {best.metrics[metric]:.1f}{costs}. Its 95% "
        f"interval is {low:.1f} to {high:.1f}, from {examples_scored(best, data):,} examples."
    ]
    if note := tie_note(run):
        lines.append(note)
    elif rivals:
        lines.append(
            f"{rivals} other trial(s) scored within that, so some of its lead may be luck."
        )
    return lines


def tie_note(run: Run) -> str | None:
    """Say why the best trial is not the one with the highest score, or give None if it is."""
    if (best := run.best) is None or (top := run.front[0]) is best:
        return None
    is_untrained = is_probe(top) and not is_probe(best)
    drawback = "has not been fine-tuned" if is_untrained else "costs more"
    scored = f"Trial {top.id} scored {top.metrics[run.objectives[0].name]:.1f}"
    return f"{scored} and {drawback}, but these examples cannot tell the two apart."
