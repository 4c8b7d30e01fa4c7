"""A small process between a worker and its script, so that nothing of the script outlives a trial.

Run as `python supervisor.py COMMAND...`. It ends the script's whole tree when the script exits, and
when its own standard input closes, which also happens if the worker is killed. It exits with the
script's code, or with 128 plus the number of the signal that ended the script.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import psutil

_SET_CHILD_SUBREAPER = 36
_PATIENCE_SECONDS = 3.0
"""How long the script's processes get between SIGTERM and SIGKILL."""


def _signal_all(number: int) -> bool:
    """Signal each living descendant, and say whether there was one. Signal 0 only looks."""
    found = False
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                found = True
    return found


def _end_tree() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    alive = _signal_all(signal.SIGTERM)
    while alive:
        time.sleep(0.02)
        alive = _signal_all(signal.SIGKILL if time.monotonic() > deadline else 0)


def main(command: list[str]) -> int:
    if sys.platform == "linux":  # orphans, such as daemons, then become our children and not init's
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: None)  # the worker gets it too, and decides
    try:
        script = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127

    def wait_for_script() -> None:
        script.wait()
        over.set()

    def wait_for_worker() -> None:
        os.read(0, 1)
        over.set()

    for wait in (wait_for_script, wait_for_worker):
        threading.Thread(target=wait, daemon=True).start()
    over.wait()
    _end_tree()
    code = script.wait()
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
