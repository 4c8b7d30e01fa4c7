"""Listening to a script's use of the real W&B client, which is kept offline."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from evolve_channel import scalars, send  # type: ignore[import-not-found]


def listen(wandb: Any) -> None:
    """Call once `wandb` has been imported, and before anything is imported from it."""
    wandb.init = _offline(wandb.init)
    wandb.login = lambda *_, **__: True
    _after(wandb.sdk.wandb_run.Run, "log", lambda data, *_, **__: send("log", scalars(data)))
    _after(wandb.sdk.wandb_summary.Summary, "update", lambda d: send("summary", scalars(d)))

    # Defaults that differ from the swept values are usual. They matter only if the script then
    # goes on without reading wandb.config, so both what it sets and what it reads are told.
    unread: set[str] = set()

    def note_settings(settings: Any, *_: Any, **__: Any) -> None:
        settings = wandb.helper.parse_config(settings)
        unread.update(map(str, settings))
        send("settings", scalars(settings))

    def note_read(key: Any = None, *_: Any) -> None:
        if read := [name for name in unread if key in (name, None)]:
            unread.difference_update(read)
            send("read", read)

    wandb.init = _told(wandb.init, lambda *_, config=None, **__: note_settings(config or {}))
    _after(wandb.Config, "update", lambda d, *_, **__: note_settings(d), from_script=True)
    for name in ("__setitem__", "__setattr__"):
        _after(wandb.Config, name, lambda key, val: note_settings({key: val}), from_script=True)
    for name in ("__getitem__", "__getattr__", "get", "items", "as_dict", "_as_dict"):
        _after(wandb.Config, name, note_read, from_script=True)
    _after(wandb.sdk.wandb_config.ConfigStatic, "__init__", lambda *_: note_read())


def _offline(init: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # The argument outranks WANDB_MODE. A disabled run would let defaults replace swept values.
        run = init(*args, **{**kwargs, "mode": "offline"})
        send("hello")
        return run

    return wrapper


def _told(function: Callable[..., Any], tell: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        with contextlib.suppress(Exception):  # listening must never break the script
            tell(*args, **kwargs)
        return result

    return wrapper


def _after(owner: type, name: str, tell: Callable[..., None], from_script: bool = False) -> None:
    """Have `tell` hear the arguments of each call of a method, or of those not made by W&B."""

    def heard(_: Any, *args: Any, **kwargs: Any) -> None:
        caller: Mapping[str, Any] = sys._getframe(2).f_globals
        if not (from_script and caller.get("__name__", "").partition(".")[0] == "wandb"):
            tell(*args, **kwargs)

    if hasattr(owner, name):
        setattr(owner, name, _told(getattr(owner, name), heard))
