"""Catches Ctrl-C and SIGTERM, so that the controller can stop cleanly between two steps."""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger("evolve")


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Catch SIGINT and SIGTERM, and yield a list of those received. Main thread only."""
    caught: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in ((signal.SIGINT, signal.SIGTERM) if on_main else ())
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def warn_of_short_notice(grace: float) -> None:
    """In a Ray job, warn if `ray job stop` would kill the controller before `grace` is over."""
    notice = os.environ.get("RAY_JOB_STOP_WAIT_TIME_S", "3")
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and notice.isdecimal() and int(notice) < grace:
        _log.warning(
            "`ray job stop` would kill this search after %s s, and trials may need %g s to "
            "checkpoint. Submit it with: --runtime-env-json "
            """'{"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "%d"}}'""",
            *(notice, grace, grace + 40),
        )
