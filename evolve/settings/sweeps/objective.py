"""Translates the keywords of `evolve.optimize` into those of `evolve.sweep`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from optuna.study import Study, StudyDirection

from evolve.errors import UsageError, unknown
from evolve.settings.overrides import flat
from evolve.sweeps.config import ASKED

Direction = str | StudyDirection

_STRATEGIES = ("surrogate", "random", "nsga2", "aging", "optuna:tpe", "optuna:gp")
"""The strategies that can search a space whose genes become known while the run goes on."""
_MOST_OBJECTIVES = 4
_AFTERWARDS = "Remove it, and read run.trials or run.best when the run has ended."
_INSTEAD = {
    "n_trials": "Write trials=N.",
    "timeout": 'Write time=SECONDS, or a duration such as time="2h".',
    "n_jobs": "Write workers=N. By default, there is one for each device or core.",
    "storage": 'Write out="FOLDER" to keep the run there, or from_run="URL" to import a study.',
    "study_name": 'Write out="FOLDER".',
    "load_if_exists": "Write resume=True.",
    "sampler": f"Remove it, or write seed=N and strategy= with one of {', '.join(_STRATEGIES)}. "
    "In place of its constraints_func, have the objective call trial.set_constraint.",
    "pruner": "Trials are pruned by successive halving. To delay that, write "
    'early_stopping={"grace": REPORTS}, and to prune none, early_stopping=False.',
    "callbacks": f'{_AFTERWARDS} To end at a score, write sweep={{"target": VALUE}}.',
    "catch": "Remove it. An error fails only its own trial, unless the first give_up_after fail.",
    "gc_after_trial": "Remove it, or write recycle_after=1 to run each trial in a new process.",
    "show_progress_bar": "Remove it. Progress is shown unless quiet=True.",
    "parameters": "The objective asks for its own. To declare them instead, use evolve.sweep.",
    "config": "A sweep file declares parameters, so give its other settings as keywords.",
    "function": "Give the objective as the first argument.",
    "stop": "Have the objective return, or raise optuna.TrialPruned.",
    **dict.fromkeys(
        (
            "build",
            "example",
            "max_flops",
            "max_params",
            "max_latency",
            "latency",
            "latency_runtime",
        ),
        "No network is known before its trial. Use trial.set_constraint, or evolve.sweep.",
    ),
}
"""Maps each keyword that Optuna or a sweep has, and `optimize` lacks, to what to write instead."""
_OWN_OBJECTIVES = ("objectives", "metric", "metrics")


def sweep_keywords(
    direction: Direction | None, directions: Sequence[Direction] | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the keywords that make `evolve.sweep` run an objective. Raises UsageError if unfit."""
    for name in given:
        if name in _INSTEAD:
            raise UsageError(f"evolve.optimize has no {name}=. {_INSTEAD[name]}")
    if isinstance(given.get("from_run"), Study):
        raise UsageError(
            'from_run takes the storage of a study, as in "sqlite:///old.db#NAME". Store one that '
            'is only in memory with optuna.create_study(storage="sqlite:///old.db", '
            "directions=study.directions).add_trials(study.trials)."
        )
    strategy = given.get("strategy") or {"grid": "grid"}.get(str(given.get("method")).lower())
    if strategy is not None and str(strategy).lower() not in _STRATEGIES:
        raise UsageError(
            f"The strategy {strategy!r:.60} needs every parameter before the first trial. Choose "
            f"one of {', '.join(_STRATEGIES)}, or declare the parameters for evolve.sweep."
        )
    named = {"direction": direction, "directions": directions}
    named |= {name: given.get(name) for name in _OWN_OBJECTIVES}
    if len(chosen := [name for name in named if named[name] is not None]) > 1:
        raise UsageError(f"{' and '.join(chosen)} each say what to optimise. Give only one.")
    keywords = {**given, "sweep.parameters": ASKED}
    if not set(chosen).intersection(_OWN_OBJECTIVES):
        listed = ["minimize" if direction is None else direction]
        keywords["objectives"] = _objectives(listed if directions is None else directions)
    if not flat(given).keys() & {"early_stopping.enabled", "early_terminate"}:
        keywords["early_stopping.enabled"] = True  # as in Optuna, `should_prune` works unasked
    return keywords


def _objectives(directions: Sequence[Direction]) -> list[str]:
    """Name one objective `value`, and several `value0`, `value1` and so on."""
    if isinstance(directions, str | StudyDirection) or not 0 < len(directions) <= _MOST_OBJECTIVES:
        raise UsageError(
            f"directions is {directions!r:.80}. Give a list of 1 to {_MOST_OBJECTIVES}, such as "
            '["minimize", "maximize"], and turn any further objectives into constraints.'
        )
    objectives = []
    for position, direction in enumerate(directions):
        word = str(getattr(direction, "name", direction)).lower()
        if word not in ("minimize", "maximize"):
            raise unknown("direction", word, ("minimize", "maximize"))
        objectives.append(f"value{position if len(directions) > 1 else ''}:{word[:3]}")
    return objectives
