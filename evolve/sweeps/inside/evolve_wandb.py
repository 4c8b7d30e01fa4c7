"""Listening to a script's use of the real W&B client, which is kept offline."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from evolve.sweeps.inside.evolve_channel import scalars
else:
    from evolve_channel import scalars


def listen(wandb: Any, send: Callable[..., None], put: Callable[..., object] = setattr) -> None:
    """Call once `wandb` has been imported. Each change to it is made through `put`."""

    def after(owner: type, name: str, tell: Callable[..., None], from_script: bool = False) -> None:
        if hasattr(owner, name):
            put(owner, name, _heard(getattr(owner, name), tell, from_script))

    put(wandb, "init", _offline(wandb.init, send))
    put(wandb, "login", lambda *_, **__: True)
    after(wandb.sdk.wandb_run.Run, "log", lambda data, *_, **__: send("log", scalars(data)))
    after(wandb.sdk.wandb_summary.Summary, "update", lambda d: send("summary", scalars(d)))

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

    put(wandb, "init", _told(wandb.init, lambda *_, config=None, **__: note_settings(config or {})))
    after(wandb.Config, "update", lambda d, *_, **__: note_settings(d), from_script=True)
    for name in ("__setitem__", "__setattr__"):
        after(wandb.Config, name, lambda key, val: note_settings({key: val}), from_script=True)
    for name in ("__getitem__", "__getattr__", "get", "items", "as_dict", "_as_dict"):
        after(wandb.Config, name, note_read, from_script=True)
    after(wandb.sdk.wandb_config.ConfigStatic, "__init__", lambda *_: note_read())


def _offline(init: Callable[..., Any], send: Callable[..., None]) -> Callable[..., Any]:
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


def _heard(method: Any, tell: Callable[..., None], from_script: bool) -> Callable[..., Any]:
    """The method, with `tell` hearing the arguments of each call, or of those not made by W&B."""

    def heard(_: Any, *args: Any, **kwargs: Any) -> None:
        caller: Mapping[str, Any] = sys._getframe(2).f_globals
        if not (from_script and caller.get("__name__", "").partition(".")[0] == "wandb"):
            tell(*args, **kwargs)

    return _told(method, heard)
