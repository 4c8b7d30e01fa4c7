"""Which trial won, and how sure its score is."""

from __future__ import annotations

from evolve.reporting import text
from evolve.runs.choice import examples_scored, interval, standard_error
from evolve.runs.run import Run


def winner_lines(run: Run) -> list[str]:
    """Nothing unless the run seeks a classifier's accuracy."""
    best, data = run.best, run.data
    if best is None or data is None or run.objectives[0].name != "valid_acc":
        return []
    if standard_error(best, data) is None:
        return []
    low, high = interval(best, data)
    costs = "".join(
        f", {o.name} {text.metric(o.name, best.metrics[o.name])}" for o in run.objectives[1:]
    )
    rivals = sum(trial.ranked and trial.metrics["valid_acc"] >= low for trial in run.trials) - 1
    lines = [
        f"The best is trial {best.id}: valid_acc {best.metrics['valid_acc']:.1f}{costs}. Its 95% "
        f"interval is {low:.1f} to {high:.1f}, from {examples_scored(best, data):,} examples."
    ]
    if (top := run.front[0]) is not best:
        lines.append(
            f"Trial {top.id} scored {top.metrics['valid_acc']:.1f} and costs more, but these "
            "examples cannot tell the two apart."
        )
    elif rivals:
        lines.append(
            f"{rivals} other trial(s) scored within that, so some of its lead may be luck."
        )
    return lines
