"""Ends the processes that workers and trials have started, however those themselves end.

A process that is killed can clean up nothing, so this file also runs as two small helper processes:

- `python reaper.py supervise COMMAND...` runs a trial's script. See `_supervise`.
- `python reaper.py watch VARIABLE PIPE` outlives a worker. See `guard_worker`.

It imports nothing of evolve, so that they start quickly.
"""

from __future__ import annotations

import ctypes
import functools
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import psutil

SUPERVISOR = (sys.executable, "-P", __file__, "supervise")
"""A command prefix that runs the command so that none of its child processes outlives it."""
_SET_CHILD_SUBREAPER = 36
_PATIENCE_SECONDS = 3.0
"""How long a script's processes get between SIGTERM and SIGKILL."""


def kill_tree(leader: int) -> None:
    """Kill a process group, and those of its leader's descendants that have left it."""
    with suppress(psutil.Error):
        _signal(psutil.Process(leader).children(recursive=True), signal.SIGKILL)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


@functools.cache
def guard_worker() -> None:
    """Have all that this process starts from now on killed when it ends, even by SIGKILL.

    A watcher, which is no descendant of this process, waits for its end. The watcher knows its
    forks because they report to it, and its other descendants by a variable that they inherit.
    """
    variable = f"EVOLVE_WORKER_{os.urandom(8).hex()}"
    (alive_end, alive), (forks_end, forks) = os.pipe(), os.pipe()
    subprocess.run(
        [sys.executable, "-P", __file__, "watch", variable, str(forks_end)],
        stdin=alive_end,
        stdout=subprocess.DEVNULL,
        pass_fds=[forks_end],
        start_new_session=True,
        check=True,
    )
    os.close(alive_end)
    os.close(forks_end)
    os.set_blocking(forks, False)
    os.environ[variable] = "1"
    held, pipe = [alive], os.fstat(forks)

    def report_fork() -> None:
        while held:
            os.close(held.pop())
        with suppress(OSError):
            if os.path.samestat(os.fstat(forks), pipe):  # a daemon closes and reuses descriptors
                os.write(forks, b"%15d\n" % os.getpid())

    os.register_at_fork(after_in_child=report_fork)
    _adopt_orphans()


def _adopt_orphans() -> None:
    """On Linux, keep daemons and other orphans in this process's tree, where they can be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _signal(processes: Iterable[psutil.Process], number: int) -> bool:
    """Signal each live process, and return whether there was one. Signal 0 only checks."""
    found = False
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                found = True
    return found


def _reap(find: Callable[[], Iterable[psutil.Process]], patience_seconds: float = 0.0) -> None:
    """End processes until `find` gives no more, since one may start another just before it dies."""
    deadline = time.monotonic() + patience_seconds
    alive = _signal(find(), signal.SIGTERM if patience_seconds else signal.SIGKILL)
    while alive:
        time.sleep(0.02)
        alive = _signal(find(), signal.SIGKILL if time.monotonic() > deadline else 0)


def _watch(variable: str, forks: int) -> None:
    """Wait until standard input closes, and then kill the worker's forks and other descendants."""
    known: list[psutil.Process] = []

    def note_forks() -> None:
        known[:] = [process for process in known if process.is_running()]
        while select.select([forks], [], [], 0)[0] and (pids := os.read(forks, 4096)):
            for pid in pids.split():
                with suppress(psutil.Error):
                    known.append(psutil.Process(int(pid)))

    def descendants() -> Iterator[psutil.Process]:
        note_forks()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process in known or variable in process.environ():
                    yield process

    while 0 not in select.select([0, forks], [], [])[0]:
        note_forks()
    _reap(descendants)


def _supervise(command: list[str]) -> int:
    """Run a script, and end its whole tree when it exits or when standard input closes.

    Return the script's exit code, or 128 plus the number of the signal that ended it.
    """
    _adopt_orphans()
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: None)  # the worker gets it too, and decides
    try:
        script = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (script.wait, lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    over.wait()
    _reap(lambda: psutil.Process().children(recursive=True), _PATIENCE_SECONDS)
    code = script.wait()
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    if sys.argv[1] == "supervise":
        sys.exit(_supervise(sys.argv[2:]))
    if os.fork() == 0:
        _watch(sys.argv[2], int(sys.argv[3]))
