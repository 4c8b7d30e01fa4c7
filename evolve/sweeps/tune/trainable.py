"""Calls a swept function in the surroundings that Ray Tune would give it."""

from __future__ import annotations

import inspect
import os
import pickle
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext, suppress
from typing import Any

from evolve.core.job import Context
from evolve.errors import UsageError
from evolve.files import pickling
from evolve.sweeps import variables
from evolve.sweeps.config import SweepSettings
from evolve.sweeps.signature import count_arguments
from evolve.sweeps.tune.layout import Layout
from evolve.sweeps.tune.session import Session, flattened

OBJECTS = "tune_objects"
"""The attribute of a swept function in which its space's Python objects travel to workers."""


def check_objects(function: Callable[..., Any], sweep: SweepSettings) -> None:
    """Raise UsageError if the sweep's space holds Python objects that the function lacks."""
    if Layout.read(sweep.tune).objects != len(getattr(function, OBJECTS, ())):
        raise UsageError(
            "This sweep's parameters hold Python objects, which a run does not store. Give the "
            "same parameters= again, beside the function."
        )


class Call:
    """One trial's call of a swept function, which may report as a Tune trainable does.

    `arguments` are the config and the trial, or as many of them as the function could take.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], sweep: SweepSettings
    ) -> None:
        self._function, self._arguments, self._is_tunes = function, arguments, bool(sweep.tune)
        self.facts: dict[str, Any] = {}
        """What the space's `sample_from` functions gave, for the trial's details."""
        if not (self._is_tunes and arguments):
            return
        # Tune starts a process for each trial, so no trial finds a model that another has trained.
        self._function = pickle.loads(pickling.dumps(function))
        layout, objects = Layout.read(sweep.tune), getattr(self._function, OBJECTS, ())
        if objects:
            from evolve.sweeps.tune.sampling import complete_config

            config, drawn = complete_config(layout, arguments[0], objects)
            self.facts = {"sample_from": drawn} if drawn else {}
        else:
            config = layout.config(arguments[0])
        self._arguments = (config, *arguments[1:]) if takes_trial(function) else (config,)

    def run(self, session: Session, context: Context) -> Any:
        """Call the function, and return what it returns, or None if a report ended it."""
        moves = self._is_tunes and len(self._arguments) < 2
        try:
            with _in_trial_folder(context) if moves else nullcontext(), session.serving():
                returned = self._function(*self._arguments)
                if not isinstance(returned, Generator):
                    is_nested = self._is_tunes and isinstance(returned, Mapping)
                    return flattened(returned) if is_nested else returned
                session.report_yielded(returned)
            return None
        finally:
            if self._is_tunes and _a_module_holds_a_model():
                context.recycle()


def takes_trial(function: Callable[..., Any]) -> bool:
    """Return whether a second parameter is for the trial, and not one like `data_dir=None`."""
    if count_arguments(function) < 2:
        return False
    *_, last = inspect.signature(function).bind(None, None).arguments
    parameter = inspect.signature(function).parameters[last]
    is_required = parameter.default is parameter.empty
    return last == "trial" or (is_required and parameter.kind is not parameter.VAR_POSITIONAL)


def _a_module_holds_a_model() -> bool:
    """Return whether the user's modules hold a model, which only a new process would reset."""
    return any(
        hasattr(type(value), "state_dict") or hasattr(type(value), "fit")
        for name, module in variables.users_modules().items()
        for _, value in variables.variables(name, module)
    )


@contextmanager
def _in_trial_folder(context: Context) -> Iterator[None]:
    """Work in the trial's folder, as Tune does, so that trials keep their files apart."""
    os.environ["TUNE_ORIG_WORKING_DIR"] = os.getcwd()
    is_inline = threading.current_thread() is not threading.main_thread()
    if is_inline or os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") == "0":
        yield
        return
    with chdir(context.folder):
        yield
    with suppress(OSError):
        context.folder.rmdir()  # only if it is empty
