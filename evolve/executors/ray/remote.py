"""The controller's connection to a worker on Ray."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from evolve.executors.handle import Handle
from evolve.executors.logs import append_output
from evolve.executors.messages import Broken, Gone
from evolve.executors.node import NodeSetup
from evolve.executors.ray.bundle import CodeBundle
from evolve.executors.ray.demand import Request
from evolve.executors.ray.host import Host, Site
from evolve.executors.relay import Batch
from evolve.version import __version__

_LAST_OUTPUT_SECONDS = 10.0
_SAME_EVERYWHERE = "Install the same version of evolve on every node."
_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
"""The resources that an actor must ask for by an option of their own."""
_Actor: Any = ray.remote(Host)


def upload(node_setup: NodeSetup, bundle: CodeBundle) -> list[Any]:
    """Put the setup and code in Ray's object store, so that each node fetches them only once."""
    return [ray.put(node_setup), ray.put(bundle)]


class RemoteWorker(Handle):
    """The controller's handle on a Ray worker, which has one `Host` actor for each rank."""

    def __init__(self, name: str, request: Request, uploads: Sequence[Any], logs: Path) -> None:
        """Create the actors. `uploads` comes from `upload`, and output is copied to `logs`."""
        self._name, self._request, self._uploads, self._logs = name, request, uploads, logs
        self._sites: dict[int, Site] = {}
        self._launched = False
        self._numbers = itertools.count()
        self._cause: str | None = None
        custom = dict(request.resources)
        options = {option: custom.pop(own) for own, option in _OPTIONS.items() if own in custom}
        shared = {**options, "resources": custom, "max_concurrency": 2, "max_restarts": 0}
        self._group = None
        strategies: list[Any] = ["DEFAULT"]
        if request.ranks > 1:
            # All or none, or two half-placed workers could wait for each other's devices for ever.
            self._group = placement_group([dict(request.resources)] * request.ranks, "PACK")
            strategies = [
                PlacementGroupSchedulingStrategy(self._group, n) for n in range(request.ranks)
            ]
        self._hosts = [
            _Actor.options(**shared, scheduling_strategy=strategy).remote()
            for strategy in strategies
        ]
        self._calls = {rank: host.locate.remote() for rank, host in enumerate(self._hosts)}

    @property
    def ranks(self) -> int:
        return self._request.ranks

    @property
    def nodes(self) -> set[str]:
        """The ids of the worker's nodes. It is empty until every rank has been placed."""
        return {site.node for site in self._sites.values()} if self._launched else set()

    def send(self, message: object) -> None:
        number = next(self._numbers)
        for host in self._hosts:
            host.send.remote(number, message)

    @classmethod
    def listen(cls, handles: Sequence[Self], timeout: float) -> list[tuple[Self, int, object]]:
        owners = {call: (h, rank) for h in handles for rank, call in h._calls.items()}
        calls = list(owners)
        if timeout > 0:
            ray.wait(calls, timeout=timeout)
        ready, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
        return [
            (handle, rank, message)
            for handle, rank in map(owners.__getitem__, ready)
            for message in handle._take(rank)
        ]

    def end(self) -> str:
        deadline = time.monotonic() + _LAST_OUTPUT_SECONDS
        while self._launched and self._calls and (left := deadline - time.monotonic()) > 0:
            for rank in self._calls:
                self._hosts[rank].stop.remote()
            self.listen([self], left)
        for host in self._hosts:
            ray.kill(host)
        if self._group is not None:
            remove_placement_group(self._group)
        return self._cause or "was ended"

    def _take(self, rank: int) -> list[object]:
        """Return the messages from a rank's finished actor call, and start its next call."""
        try:
            answer: Site | Batch = ray.get(self._calls.pop(rank))
        except RayError as error:
            return [self._explain(error)]
        if isinstance(answer, Site):
            return self._place(rank, answer)
        append_output(self._logs, answer.output)
        if answer.cause is None:
            self._calls[rank] = self._hosts[rank].receive.remote()
        self._cause = self._cause or answer.cause
        return [message for _, message in answer.messages]

    def _place(self, index: int, site: Site) -> list[object]:
        if site.version != __version__:
            versions = f"A node has evolve {site.version}, and the controller {__version__}."
            return [Broken(f"{versions} {_SAME_EVERYWHERE}", usage=True)]
        self._sites[index] = site
        if len(self._sites) == self.ranks:
            # A node's ranks are neighbours, as collectives expect.
            order = sorted(self._sites, key=lambda n: (self._sites[n].node, n))
            self._hosts = [self._hosts[n] for n in order]
            sites = [self._sites[n] for n in order]
            meeting = sites[0].meeting if self.ranks > 1 else {}
            plans = self._request.plans([s.node for s in sites], [s.gpus for s in sites])
            for rank, (host, plan) in enumerate(zip(self._hosts, plans, strict=True)):
                plan = replace(plan, environment=plan.environment | meeting)
                self._calls[rank] = host.launch.remote(self._name, plan, *self._uploads)
            self._launched = True
        return []

    def _explain(self, error: RayError) -> Broken | Gone:
        if getattr(error, "actor_init_failed", False):
            return Broken(f"A node cannot run a worker. {_SAME_EVERYWHERE}\n{error}", usage=True)
        if isinstance(error, RuntimeEnvSetupError | RayTaskError):
            self._cause = self._cause or f"failed on its node ({error})"
            return Gone()
        if isinstance(error, OutOfMemoryError):
            self._cause = self._cause or "was killed by Ray, as its node ran out of memory"
            return Gone()
        # A trial can kill its own process but not its actor, so this does not use up a retry.
        self._cause = self._cause or "was lost with its node"
        return Gone(preempted=self._launched)
