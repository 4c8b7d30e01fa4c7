"""Intercepts a script's calls to the real W&B client, which is kept offline."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from evolve.sweeps.inside.evolve_channel import depth, scalars
else:
    from evolve_channel import depth, scalars

RUN_ID = "EVOLVE_RUN_ID"
RUN_DIR = "EVOLVE_RUN_DIR"
"""Copies of WANDB_RUN_ID and WANDB_DIR, which a script clears to open a run outside the sweep."""
_KEY = "_evolve_key"
_LABELS = ("name", "group", "job_type", "id", "reinit")


def listen(wandb: Any, send: Callable[..., None], put: Callable[..., object] = setattr) -> None:
    """Patch `wandb` to stay offline and report its use to `send`. `put` applies each patch."""

    def after(owner: Any, name: str, tell: Callable[..., None], from_script: bool = False) -> None:
        if hasattr(owner, name):
            put(owner, name, _heard(getattr(owner, name), tell, from_script))

    put(wandb, "init", _offline(wandb, wandb.init, send))
    put(wandb, "login", lambda *_, **__: True)
    _listen_to_runs(wandb, send, after)
    _listen_to_config(wandb, send, after)


def _listen_to_runs(wandb: Any, send: Callable[..., None], after: Callable[..., None]) -> None:
    def log(run: Any, data: Any, *_: Any, **__: Any) -> None:
        send("log", scalars(data), _key(run))

    def summary(run: Any, summary_record: Any) -> None:
        values = {".".join(item.key): item.value for item in summary_record.update}
        send("summary", scalars(values), _key(run))

    def define(run: Any, name: str, *more: Any, summary: str | None = None, **_: Any) -> None:
        if summary := summary or (more[3] if len(more) > 3 else None):
            send("define", {name: summary.lower().split(",")}, _key(run))

    def finish(run: Any, exit_code: int | None = None, *_: Any, **__: Any) -> None:
        # `with wandb.init():` takes any exception for a failure, even that of sys.exit(0).
        error = sys.exc_info()[1]
        clean = isinstance(error, SystemExit) and not error.code
        send("finish", 0 if clean else int(exit_code or 0), _key(run))

    def teardown(exit_code: int | None = None) -> None:
        send("exit", int(exit_code or 0))

    run = wandb.sdk.wandb_run.Run
    after(run, "log", log)
    after(run, "_summary_update_callback", summary)
    after(run, "define_metric", define)
    after(run, "_finish", finish)
    after(wandb, "teardown", teardown)


def _listen_to_config(wandb: Any, send: Callable[..., None], after: Callable[..., None]) -> None:
    """Patch `wandb.config` to report which values the script sets and reads.

    Defaults that differ from the swept values are usual. They matter only if the script then goes
    on without reading wandb.config.
    """
    told: set[str | None] = set()

    def note_settings(settings: Any) -> None:
        told.clear()
        send("settings", scalars(wandb.helper.parse_config(settings)))

    def note_read(_: Any, key: Any = None, *__: Any) -> None:
        if (name := None if key is None else str(key)) not in told:
            told.add(name)
            send("read", name)

    after(wandb, "init", lambda *_, config=None, **__: note_settings(config or {}))
    after(wandb.Config, "update", lambda _, d, *__, **___: note_settings(d), from_script=True)
    for name in ("__setitem__", "__setattr__"):
        after(wandb.Config, name, lambda _, key, val: note_settings({key: val}), from_script=True)
    for name in ("__getitem__", "__getattr__", "get", "items", "as_dict", "_as_dict"):
        after(wandb.Config, name, note_read, from_script=True)
    after(wandb.sdk.wandb_config.ConfigStatic, "__init__", lambda self, *_: note_read(self))


def _key(run: Any) -> str:
    """Return a key that is unique to this W&B run, since a trial's runs may share one id."""
    return str(vars(run).get(_KEY) or run.id)


def _offline(wandb: Any, init: Callable[..., Any], send: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(init)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        settings = kwargs.get("settings")
        settings = settings if isinstance(settings, Mapping) else getattr(settings, "__dict__", {})
        disabled = "disabled" in (kwargs.get("mode"), settings.get("mode")) or (
            not kwargs.get("mode") and os.environ.get("WANDB_MODE") == "disabled"
        )
        if disabled and wandb.run is not None and _key(wandb.run).startswith(f"{os.getpid()}:"):
            # offline mode would reuse the open run
            run = init(*args, **{**kwargs, "mode": "disabled"})
            vars(run)[_KEY] = f"{os.getpid()}:disabled"
            return run
        # The argument outranks WANDB_MODE. A disabled run would let defaults replace swept values.
        forced = {"mode": "offline"}
        if len(args) < 3 and os.path.abspath(kwargs.get("dir") or ".") == os.getcwd():
            forced["dir"] = os.environ.get(RUN_DIR, ".")  # Lightning's logger passes "."
        run = _with_a_free_id(wandb, functools.partial(init, *args, **{**kwargs, **forced}))
        if _KEY not in vars(run):
            vars(run)[_KEY] = f"{os.getpid()}:{os.urandom(4).hex()}"
            run.name = run.name or run.id
            asked = {name: kwargs.get(name) or settings.get(f"run_{name}") for name in _LABELS}
            own = os.environ.get(RUN_ID)
            facts = {
                "id": run.id,
                "disabled": disabled,
                "outside": own not in (asked["id"], os.environ.get("WANDB_RUN_ID")),
                "labelled": any(asked.values()) and asked["id"] != own,
                "reopened": asked["id"] == own,
                "depth": depth(),
                # a launcher's child is the script itself
                "in_child": depth() > 1 and "RANK" not in os.environ,
            }
            send("open", facts, _key(run))
        return run

    return wrapper


def _with_a_free_id(wandb: Any, init: Callable[[], Any]) -> Any:
    """Call `init`, and retry with a new run id if the trial's id is already in use."""
    try:
        return init()
    except Exception as error:
        if "is in use" not in str(error):
            raise
    settings = wandb.setup().settings
    taken, settings.run_id = settings.run_id, f"{settings.run_id}-{os.urandom(4).hex()}"
    try:
        return init()
    finally:
        settings.run_id = taken


def _heard(function: Any, tell: Callable[..., None], from_script: bool) -> Callable[..., Any]:
    """Wrap `function` to pass its arguments to `tell`. `from_script` skips W&B's own calls."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if not (from_script and caller.partition(".")[0] == "wandb"):
            with contextlib.suppress(Exception):  # listening must never break the script
                tell(*args, **kwargs)
        return result

    return wrapper
