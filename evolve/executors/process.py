"""Starts and ends a worker's processes, and holds the main function that they run."""

from __future__ import annotations

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from evolve.errors import UsageError, describe_exit
from evolve.executors.base import Setup
from evolve.executors.handle import Piped
from evolve.executors.placement import ProcessPlan, Rendezvous
from evolve.executors.reaper import kill_tree
from evolve.executors.worker import Worker
from evolve.files import pickling

# A fresh interpreter, not multiprocessing's spawn: that would run a user's script again, and could
# not set the environment before the libraries that read it are imported.
_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]);"
    "from evolve.executors.process import main; main(int(sys.argv[2]))"
)


def pack(setup: Setup) -> bytes:
    """Pickle the setup, with any code of it that was defined in a script or a notebook."""
    try:
        return pickling.dumps(setup)
    except Exception as error:
        raise UsageError(
            f"The space or trainer cannot be sent to a worker: {error}. Create what cannot "
            "be pickled inside the trainer, or use executor='inline'."
        ) from error


class WorkerProcesses(Piped):
    """A local worker: one process per rank, each in its own session that Ctrl-C does not reach."""

    def __init__(
        self,
        plans: Sequence[ProcessPlan],
        load_setup: Callable[[], Setup],
        log: Path,
        paths: Sequence[str] = (),
    ) -> None:
        """Start the processes. Each calls `load_setup`, and uses any `paths` as sys.path."""
        self.connections = []
        self._rendezvous = Rendezvous() if len(plans) > 1 else None
        # A split that is drawn from a set of ids must come out alike in every worker.
        shared = {"PYTHONHASHSEED": "0", **os.environ}
        shared |= self._rendezvous.environment if self._rendezvous else {}
        self._processes: list[subprocess.Popen[bytes]] = []
        search = json.dumps([os.path.abspath(path) for path in paths or sys.path])
        for plan in plans:
            ours, theirs = Pipe()
            with theirs, log.open("ab") as output:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-u", "-c", _BOOT, search, str(theirs.fileno())],
                    env=shared | plan.environment,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self.connections.append(ours)
            self._processes.append(process)
            # From a thread, since a large setup would block until the worker has booted.
            greeting = pickle.dumps((plan.placement, load_setup))
            threading.Thread(target=_feed, args=(process, greeting), daemon=True).start()

    def kill(self) -> None:
        """Kill the processes and all that they started, leaving the connections to be read."""
        for process in self._processes:
            if process.returncode is None:
                kill_tree(process.pid)

    def end(self) -> str:
        self.kill()
        codes = [process.wait() for process in self._processes]
        for connection in self.connections:
            connection.close()
        if self._rendezvous is not None:
            self._rendezvous.close()
        return describe_exit(next((c for c in codes if c != -signal.SIGKILL), -signal.SIGKILL))


def _feed(process: subprocess.Popen[bytes], greeting: bytes) -> None:
    assert process.stdin is not None
    with suppress(OSError), process.stdin:
        process.stdin.write(greeting)


def main(descriptor: int) -> None:
    """Run a worker process. It kills itself when its connection to the controller closes."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    # A forked helper that kept the connection open would hide this process's death.
    os.register_at_fork(after_in_child=connection.close)
    placement, load_setup = pickle.load(sys.stdin.buffer)
    worker = Worker(connection, placement, on_hangup=lambda: kill_tree(os.getpid()))
    signal.signal(signal.SIGTERM, lambda *_: worker.leave())
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    worker.serve(load_setup)
