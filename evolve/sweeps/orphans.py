"""Ending what a worker's trials have started, however the worker ends.

A killed worker can end nothing, and a process that calls setsid is in no group that could be
killed for it. So a small process, which is no descendant of the worker, waits for its end. It knows
the worker's forks because they report to it, and other descendants by a variable that they inherit.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import select
import subprocess
import sys

import psutil

_SET_CHILD_SUBREAPER = 36


@functools.cache
def guard() -> None:
    """Call in a worker's process, before its first trial."""
    variable = f"EVOLVE_WORKER_{os.urandom(8).hex()}"
    (alive_end, alive), (forks_end, forks) = os.pipe(), os.pipe()
    subprocess.run(
        [sys.executable, "-P", __file__, variable, str(forks_end)],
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
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(forks), pipe):  # a daemon closes and reuses descriptors
                os.write(forks, b"%15d\n" % os.getpid())

    os.register_at_fork(after_in_child=report_fork)
    if sys.platform == "linux":  # orphans then stay in the worker's tree, and are killed with it
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _watch(variable: str, forks: int) -> None:
    known: list[psutil.Process] = []

    def note_forks() -> None:
        known[:] = [process for process in known if process.is_running()]
        while select.select([forks], [], [], 0)[0] and (pids := os.read(forks, 4096)):
            for pid in pids.split():
                with contextlib.suppress(psutil.Error):
                    known.append(psutil.Process(int(pid)))

    while 0 not in select.select([0, forks], [], [])[0]:
        note_forks()
    found = True
    while found:  # one may have started another just before it was killed
        note_forks()
        found = False
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process in known or variable in process.environ()
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    found = True


if __name__ == "__main__" and os.fork() == 0:
    _watch(sys.argv[1], int(sys.argv[2]))
