"""The actor that runs one rank's process on a node, and relays its messages and output."""

from __future__ import annotations

import signal
import tempfile
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import ray

from evolve.executors.messages import Notice
from evolve.executors.node import NodeSetup
from evolve.executors.placement import ProcessPlan, Rendezvous
from evolve.executors.ray.bundle import CodeBundle
from evolve.executors.relay import Batch, RelayedProcesses
from evolve.version import __version__


@dataclass(frozen=True)
class Site:
    """The node and GPUs that Ray assigned to a rank, and evolve's version there."""

    node: str
    gpus: list[str]
    meeting: dict[str, str]
    """The environment variables with which other ranks connect to this one if it is rank 0."""
    version: str


class Host:
    """A Ray actor that runs one rank in a child process, and relays its messages and output.

    `receive` blocks on one of the actor's threads, while the other serves `send` and `stop`.
    """

    def __init__(self) -> None:
        self._node: str = ray.get_runtime_context().get_node_id()
        self._process: RelayedProcesses | None = None
        self._sending = threading.RLock()  # one signal's handler may interrupt another's
        self._early: dict[int, object] = {}
        self._sent = 0
        # Ray's own handler exits at once, and the trial would go with it before its checkpoint.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._pass_notice_on)

    def locate(self) -> Site:
        """Report the node and GPUs that Ray assigned to this actor, and reserve a port."""
        self._rendezvous = Rendezvous(ray.util.get_node_ip_address())
        gpus = [str(gpu) for gpu in ray.get_gpu_ids()]
        return Site(self._node, gpus, self._rendezvous.environment, __version__)

    def launch(
        self, name: str, plan: ProcessPlan, node_setup: NodeSetup, bundle: CodeBundle
    ) -> Batch:
        """Unpack the user's code, and start the worker process."""
        paths, environment = bundle.unpack(Path(tempfile.gettempdir(), f"evolve-{self._node[:16]}"))
        plan = replace(plan, environment=plan.environment | environment)
        self._process = RelayedProcesses(name, [plan], node_setup, paths)
        self._flush()
        return Batch()

    def send(self, number: int, message: object) -> None:
        """Forward messages to the process in order of `number`, which Ray may not keep."""
        self._early[number] = message
        self._flush()

    def _flush(self) -> None:
        # A node's notice can overtake `launch`, and a number that was dropped would block the rest.
        with self._sending:
            while self._process is not None and self._sent in self._early:
                self._process.send(self._early.pop(self._sent))
                self._sent += 1

    def _pass_notice_on(self, *_: object) -> None:
        if self._process is None:
            raise SystemExit(1)
        with self._sending:
            self._process.send(Notice.LEAVE)

    def receive(self) -> Batch:
        """Wait until the process has sent a message or printed something, and return that."""
        assert self._process is not None
        return self._process.receive()

    def stop(self) -> None:
        """Kill the process. `receive` then gives its last output."""
        if self._process is not None:
            self._process.kill()
