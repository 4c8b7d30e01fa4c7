"""Refuses an Optuna objective that cannot run, before its first trial."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType
from typing import Any

from evolve.errors import UsageError

UNSUPPORTED = {
    **dict.fromkeys(
        ("best_params", "best_trial", "best_trials", "best_value"),
        "Save each trial's files under its trial.number, and read run.best when the run has ended.",
    ),
    **dict.fromkeys(
        ("trials", "get_trials", "trials_dataframe"),
        "Read run.trials when the run has ended. Remove any check for repeated params, since the "
        "search avoids them itself.",
    ),
    **dict.fromkeys(
        ("user_attrs", "set_user_attr"),
        "Bind constants to the objective with functools.partial, and store results with "
        "trial.set_user_attr.",
    ),
    **dict.fromkeys(
        ("enqueue_trial", "add_trial", "add_trials", "ask", "tell", "optimize"),
        "Give evolve.optimize start_from=[{...}], or call evolve.enqueue(RUN, {...}).",
    ),
    "stop": 'Give evolve.optimize sweep={"target": VALUE}, or call evolve.stop(RUN).',
}
"""Maps each member of `trial.study` that needs the other trials to what to write instead."""


def refusal(member: str) -> str:
    """Explain why an objective cannot use this member of `trial.study`."""
    return (
        f"The objective uses trial.study.{member}, but it runs in a worker, whose study has only "
        f"that one trial. {UNSUPPORTED[member]}"
    )


def check_objective(objective: Callable[..., Any]) -> None:
    """Raise UsageError unless `objective` takes a trial, and leaves the study's others alone."""
    if not callable(objective) or isinstance(objective, type):
        raise UsageError(
            f"evolve.optimize needs a function that takes a trial, not {objective!r:.60}. Give "
            "the function that you gave study.optimize, or an instance of a callable class."
        )
    try:
        (signature := inspect.signature(objective)).bind(None)
    except TypeError:
        raise UsageError(
            f"An objective takes (trial), and this one takes {signature}. Bind its other "
            "arguments with functools.partial."
        ) from None
    for code in _code_reached(objective, set()):
        for member in _study_members(code):
            raise UsageError(refusal(member))


def _code_reached(function: Any, seen: set[CodeType]) -> Iterator[CodeType]:
    """Yield the code of a callable, and of the functions of its module that it names."""
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    waiting = [function.__code__] if hasattr(function, "__code__") else []
    while waiting:
        if (code := waiting.pop()) not in seen:
            seen.add(code)
            yield code
            waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            for called in map(function.__globals__.get, code.co_names):
                if inspect.isfunction(called) and called.__globals__ is function.__globals__:
                    yield from _code_reached(called, seen)


def _study_members(code: CodeType) -> Iterator[str]:
    """Yield each unsupported NAME that the code reads as `trial.study.NAME`."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for owner, attribute, member in zip(names, names[1:], names[2:], strict=False):
        # From Python 3.13, one instruction may load two variables.
        variable = owner[-1] if isinstance(owner, tuple) and owner else owner
        if (variable, attribute) == ("trial", "study") and member in UNSUPPORTED:
            yield member
