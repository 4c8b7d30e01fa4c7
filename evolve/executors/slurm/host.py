"""The program that a job runs. It starts workers for the controller, and relays their messages."""

from __future__ import annotations

import json
import os
import shlex
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path

from evolve.errors import UsageError
from evolve.executors.config import ExecutorSettings
from evolve.executors.devices import find_hardware, usable_cores
from evolve.executors.messages import Broken
from evolve.executors.node import NodeSetup
from evolve.executors.placement import ProcessPlan, plan_processes
from evolve.executors.relay import Batch, RelayedProcesses
from evolve.executors.slurm.link import connect

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]);"
    "from evolve.executors.slurm.host import main; main(*sys.argv[2:])"
)


@dataclass(frozen=True)
class Welcome:
    """The controller's first message to a job, with all that it needs to start workers."""

    settings: ExecutorSettings
    setup: NodeSetup


@dataclass(frozen=True)
class Launch:
    """Tells a job to start a worker. Its last worker must have ended."""

    name: str


class Order(Enum):
    """The controller's messages to a job that have no payload."""

    KILL = auto()
    """Tells a job to kill its worker, and to wait for the next `Launch`."""
    STAY = auto()
    """Tells a job that the controller is still there."""


class Ending(Enum):
    """Why a job is ending, in words that follow "the job". The job itself sends the first two."""

    TIME_LIMIT = "was near its time limit"
    TERMINATED = "was cancelled or preempted"
    VANISHED = "ended without notice"


def job_log(logs: Path, job_id: str) -> Path:
    """Return the file to which a job's script and host print. It exists once the job has run."""
    return logs / f"slurm-{job_id}.log"


def job_script(ticket: Path, number: int, logs: Path) -> str:
    """Return the shell script of job `number`. It holds paths, and nothing secret."""
    paths = json.dumps([os.path.abspath(path) for path in sys.path])
    host = shlex.join([sys.executable, "-P", "-c", _BOOT, paths, str(ticket), str(number)])
    # The shell opens the log, because sbatch's --output gives a meaning to % and backslashes.
    log = f'{shlex.quote(str(logs))}/"{job_log(Path(), "$SLURM_JOB_ID")}"'
    return f"exec >>{log} 2>&1; cd {shlex.quote(os.getcwd())} && exec {host}"


class Host:
    """Runs one worker after another in a job, so that a worker's crash costs no wait in a queue."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._worker: RelayedProcesses | None = None
        self._relaying: threading.Thread | None = None

    def serve(self) -> None:
        """Follow the controller's messages until it hangs up or falls silent."""
        with suppress(EOFError, OSError):
            self._welcome: Welcome = self._connection.recv()
            while True:
                match self._connection.recv():
                    case Launch(name):
                        self._launch(name)
                    case Order.KILL if self._worker:
                        self._worker.kill()
                    case Order():
                        pass
                    case message if self._worker:
                        self._worker.send(message)
        if self._worker and self._relaying:
            self._worker.kill()
            self._relaying.join(5)  # it deletes the worker's temporary logs

    def announce(self, ending: Ending) -> None:
        """Tell the controller that the job is ending. A signal handler may call this."""
        threading.Thread(target=self._send, args=(ending,), daemon=True).start()

    @cached_property
    def _plans(self) -> list[ProcessPlan]:
        """Plan one worker on the cores and devices that Slurm gave this job."""
        settings = self._welcome.settings
        # Where Slurm does not confine a job to its cores, it would seem to have the whole node.
        granted = min(int(os.environ.get("SLURM_CPUS_ON_NODE", 1)), usable_cores())
        own = {"workers": 1, "cpus_per_trial": settings.cpus_per_trial or granted}
        (plans,) = plan_processes(
            settings.model_copy(update=own), find_hardware(settings.stream)
        ).values()
        return plans

    def _launch(self, name: str) -> None:
        try:
            self._worker = RelayedProcesses(name, self._plans, self._welcome.setup)
        except (UsageError, OSError) as error:  # another node may do better
            broken = Broken(f"A worker cannot start on {socket.gethostname()}. {error}", False)
            self._send(Batch([(0, broken)], cause="could not start"))
        else:
            self._relaying = threading.Thread(target=self._relay, args=(self._worker,), daemon=True)
            self._relaying.start()

    def _relay(self, worker: RelayedProcesses) -> None:
        while True:
            self._send(batch := worker.receive())
            if batch.cause is not None:
                return

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # `serve` deals with a hang-up
            self._connection.send(message)


def main(ticket: str, number: str) -> None:
    """Run a job's host. Slurm sends it SIGUSR1 before the time limit, and SIGTERM to end it."""
    try:
        host = Host(connect(Path(ticket), int(number)))
    except OSError as error:
        sys.exit(
            f"The node {socket.gethostname()} cannot reach the controller: {error}. If the "
            "controller is running, a firewall may be in the way: run it on a compute node."
        )
    signal.signal(signal.SIGUSR1, lambda *_: host.announce(Ending.TIME_LIMIT))
    signal.signal(signal.SIGTERM, lambda *_: host.announce(Ending.TERMINATED))
    host.serve()
