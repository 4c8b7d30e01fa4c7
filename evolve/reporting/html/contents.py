"""Gather everything that the page shows, as JSON.

Users' names are never keys: a trial's metrics, genes and curves are lists in the order of the
page's names, so that a metric called `constructor` is like any other to JavaScript.
"""

from __future__ import annotations

import shlex
import socket
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from evolve.blobs import is_url
from evolve.core.objectives import Objective
from evolve.reporting.comparison import (
    CLOCKS,
    band,
    check_same_data,
    listed,
    progress,
    shared_objectives,
)
from evolve.reporting.html.activity import activity
from evolve.reporting.html.extras import PACK_SIZE, packs
from evolve.reporting.html.importance import importance
from evolve.reporting.html.settings import settings_that_apply
from evolve.reporting.html.trials import Columns, causes, trial_entries
from evolve.reporting.html.values import flatten, number, text
from evolve.reporting.hypervolume import Scale, hypervolume_curve
from evolve.reporting.winner import tie_note
from evolve.runs.groups import Group, grouped, short_names
from evolve.runs.run import Run

_MAX_CLASSES = 100


def contents(runs: Sequence[Run], importance: Callable[..., Any] = importance) -> dict[str, Any]:
    """Gather the page's data. Raises UsageError for runs that cannot be compared."""
    runs = list({run.folder.resolve(): run for run in runs}.values())
    objectives = shared_objectives(runs)
    check_same_data(runs)
    trials = [trial for run in runs for trial in run.trials]
    columns = Columns.of(trials, objectives)
    any_complete = any(trial.ranked for trial in trials)
    scale = Scale.of(trials, objectives) if any_complete else None
    names = list(map(text, short_names([run.full_location for run in runs])))
    return {
        "title": names[0] if len(runs) == 1 else f"{len(runs)} runs compared",
        "written": time.strftime("%Y-%m-%d %H:%M %Z"),
        "cautions": _cautions(runs, objectives),
        "maximize": [objective.maximize for objective in objectives],
        "metrics": list(map(text, columns.metrics)),
        "genes": list(map(text, columns.genes)),
        "curves": list(map(text, columns.curves)),
        "packSize": PACK_SIZE,
        "groups": [_group(group, runs, scale) for group in grouped(runs)],
        "runs": [
            {
                "name": name,
                **_facts(run),
                "trials": trial_entries(run, objectives, columns),
                "bestId": run.best.id if run.best and run.objectives == (*objectives,) else None,
                "tieNote": tie_note(run),
                "packs": packs(run),
                "progress": _progress(run, scale),
                "importance": [
                    importance(run.trials, o.name, columns.genes, o.maximize) for o in objectives
                ],
                "failures": causes(run.trials),
            }
            for name, run in zip(names, runs, strict=True)
        ],
    }


def _cautions(runs: Sequence[Run], shared: Sequence[Objective]) -> list[str]:
    cautions = []
    if any(len(run.objectives) > len(shared) for run in runs):
        cautions.append(
            "The runs have different objectives. Fronts and progress here use only those that "
            f"all have: {text(listed(shared))}."
        )
    return cautions


def _group(group: Group, runs: Sequence[Run], scale: Scale | None) -> dict[str, Any]:
    """List a group's runs by position and, for several seeds, their progress by each clock."""
    scored = [run for run in group.runs if run.front]
    bands = None
    if scale and len(scored) > 1:
        found = {clock: band([progress(run, scale, clock) for run in scored]) for clock in CLOCKS}
        bands = {clock: [part.tolist() for part in found[clock]] for clock in CLOCKS}
    return {"name": text(group.name), "runs": list(map(runs.index, group.runs)), "bands": bands}


def _facts(run: Run) -> dict[str, Any]:
    settings, data = run.settings, run.data
    if settings.sweep.parameters is not None:
        what = f"Sweep of {settings.sweep.program or settings.sweep.function or 'a command'}"
    else:
        what = f"{'Retraining' if settings.retrain.of else 'Search'} of {settings.space}"
        what += f" on {data.name}" if data and data.name else ""
    described: dict[str, Any] = {"run id": run.id}
    if data:
        more, shape = len(data.classes) - _MAX_CLASSES, "×".join(map(str, data.input_shape))
        described |= {
            "input": shape if data.channels or data.tensor_dtype else "text",
            "examples": f"{data.train_size:,} to train, {data.valid_size:,} to validate",
        }
        if listed := ", ".join(data.classes[:_MAX_CLASSES]):
            described["classes"] = listed + f" and {more} more" * (more > 0)
    exportable = data is not None and not settings.trainer
    chosen = settings.model_dump(mode="json", exclude_defaults=True)
    return {
        "what": text(what),
        "strategy": text(settings.strategy),
        "status": activity(run),
        "network": data is not None,
        "argument": text(shlex.quote(run.full_location)) if exportable else None,
        "where": text(_where(run)),
        "settings": [*flatten(described), *settings_that_apply(run).items()],
        "chosen": [name for name, _ in flatten(described | chosen)],
    }


def _where(run: Run) -> str:
    """Return a sentence that says on which machine and in which folder to run the commands."""
    machine = f"the machine {socket.gethostname()}"
    if is_url(run.location):
        machine = "a machine that can read the bucket"
    named = (run.settings.space, run.settings.trainer or "")
    own = dict.fromkeys(name.partition(":")[0] for name in named if ":" in name)
    modules = [name for name in own if name != "table" and not name.startswith("evolve.")]
    folder = f"a folder where Python finds {' and '.join(modules)}" if modules else "any folder"
    return f"Run it on {machine}, in {folder}."


def _progress(run: Run, scale: Scale | None) -> list[dict[str, Any]]:
    """List the steps at which the hypervolume grew, and the last step."""
    if scale is None:
        return []
    finished = sorted((t for t in run.trials if t.state != "running"), key=lambda t: t.order)
    spent = accumulate(trial.seconds for trial in finished)
    steps, reached = [], 0.0
    for trial, step, compute in zip(
        finished, hypervolume_curve(finished, scale), spent, strict=True
    ):
        grew, reached = step.hypervolume > reached, step.hypervolume
        if grew or trial is finished[-1]:
            steps.append(
                {
                    "id": trial.id if grew else None,
                    "trials": step.trials,
                    "seconds": step.seconds,
                    "compute": round(compute, 3),
                    "hypervolume": number(step.hypervolume),
                }
            )
    return steps
