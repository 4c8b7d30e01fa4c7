"""Starts and stops the process that sends a run to W&B, and parses the project's name."""

from __future__ import annotations

import importlib.util
import json
import logging
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from evolve.control.observer import Observer, Opening
from evolve.core.history import History
from evolve.errors import RunError, UsageError, missing_extra
from evolve.executors.reaper import kill_tree
from evolve.runs.run import Run

_log = logging.getLogger("evolve")

Order = Literal["follow", "finish", "stop", "publish"]
"""A command to the sender: follow a search, flush a finished or stopped one, or send it all."""

_BRIEF_SECONDS = 10.0
"""How long a search waits for W&B at its end, if it was stopped or W&B never answered."""
_FINISH_SECONDS = 30.0
"""How long a finished search waits for W&B's servers, if they have answered before."""
_SILENCE_SECONDS = 120.0
"""How long to wait for the sender without a sign of progress, before giving up."""
_OF_ANOTHER_RUN = (
    *("RUN_ID", "NAME", "NOTES", "RESUME", "RESUME_FROM", "FORK_FROM", "SERVICE", "LAUNCH"),
    *("SWEEP_ID", "SWEEP_PARAM_PATH", "CONFIG_PATHS"),
)
_NAME = r"[^/\\#?%:\x00-\x1f]{1,128}"


@dataclass(frozen=True)
class Project:
    entity: str | None
    """The W&B user or team, or None for the account's default."""
    name: str

    @classmethod
    def parse(cls, text: str) -> Project:
        """Parse a W&B project that is written as `PROJECT` or `ENTITY/PROJECT`."""
        found = re.fullmatch(f"(?:({_NAME})/)?({_NAME})", text.strip())
        if not found:
            raise UsageError(
                f"--wandb cannot be {text!r:.200}. Write PROJECT or ENTITY/PROJECT, each of up to "
                "128 characters and without any of / \\ # ? % :"
            )
        return cls(found[1], found[2])


def _check(project: str) -> None:
    Project.parse(project)
    spec = importlib.util.find_spec("wandb")
    if spec is None or spec.origin is None:  # no origin: just a folder named `wandb`
        raise missing_extra("wandb", "--wandb")


class _Sender:
    """A handle on the process that sends a run to W&B, which exits if this process does."""

    def __init__(self, run: str, project: str, order: Order, say: Callable[[str], None]) -> None:
        self._command = shlex.join(["evolve", "publish", run, "--wandb", project])
        self._problem: str | None = None
        self._say = say
        self._online = self._reached = self._done = False
        self._heard_at = time.monotonic()
        unwanted = {f"WANDB_{name}" for name in _OF_ANOTHER_RUN}
        inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.sender", run, project, order],
            env={"WANDB_ERROR_REPORTING": "false", **inherited, "PYTHONPATH": paths},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # W&B's own messages may quote credentials
            bufsize=0,
            start_new_session=True,
        )
        self._listener = threading.Thread(target=self._listen, args=[order], daemon=True)
        self._listener.start()

    def wait(self, order: Order) -> bool:
        """Send a last order, wait until it is done or times out, and return whether it was done."""
        assert self._process.stdin is not None
        began = self._heard_at = time.monotonic()
        try:
            with suppress(OSError):
                self._process.stdin.write(f"{order}\n".encode())
            while self._listener.is_alive() and time.monotonic() < self._deadline(order, began):
                self._listener.join(0.25)
        finally:
            kill_tree(self._process.pid)
            self._listener.join()
            with self._process:  # which closes the pipes and waits
                pass
        return self._done

    def unsent(self) -> str:
        """Return a message that says why W&B lacks part of the run, and how to send the rest."""
        cause = self._problem or "it did not answer in time"
        return f"W&B lacks part of the run: {cause}.\nTo send the rest: {self._command}"

    def _deadline(self, order: Order, began: float) -> float:
        if order == "stop":
            return began + _BRIEF_SECONDS
        if order == "finish" and self._online:
            return began + (_FINISH_SECONDS if self._reached else _BRIEF_SECONDS)
        return self._heard_at + _SILENCE_SECONDS

    def _listen(self, order: Order) -> None:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            self._heard_at = time.monotonic()
            match json.loads(line):
                case {"online": online}:
                    self._online = online
                case {"say": text}:
                    self._reached = True  # nothing is said before W&B has answered
                    self._say(text)
                case {"problem": problem}:
                    if problem and not self._problem and order == "follow":
                        self._say(f"The search goes on, but W&B fails for now: {problem}.")
                    self._problem = problem
                case {"done": True}:
                    self._done = True


class _Follower(Observer):
    def __init__(self, project: str) -> None:
        self._project = project
        self._sender: _Sender | None = None
        self._ended = False

    def open(self, opening: Opening, history: History) -> None:
        try:
            self._sender = _Sender(str(opening.folder), self._project, "follow", _log.warning)
        except OSError as error:
            _log.warning("The search goes on, but nothing can be sent to W&B: %s", error)

    def ended(self, reason: str) -> None:
        self._ended = True

    def close(self) -> None:
        if self._sender and not self._sender.wait("finish" if self._ended else "stop"):
            _log.warning("%s", self._sender.unsent())


def follower(project: str) -> Observer:
    """Return an observer that sends a running search to W&B. Only this call can raise."""
    _check(project)
    return _Follower(project)


def renew(run: Run, project: str) -> None:
    """Send W&B what was added to a run after its search ended. A failure is only logged."""
    try:
        sender = _Sender(run.location, project, "finish", lambda text: None)
    except OSError as error:
        _log.warning("Nothing more can be sent to W&B: %s", error)
        return
    if not sender.wait("finish"):
        _log.warning("%s", sender.unsent())


def publish(run: Run, project: str, say: Callable[[str], None] = _log.warning) -> None:
    """Send the trials that W&B lacks, and the leaderboard as the run's folder now gives it.

    It continues the W&B runs of a search that was followed or published before. Raises RunError
    if W&B fails, or makes no progress for two minutes.
    """
    _check(project)
    sender = _Sender(run.location, project, "publish", say)
    if not sender.wait("publish"):
        raise RunError(sender.unsent())
