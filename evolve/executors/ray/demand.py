"""Works out the Ray resources that workers need, and how many workers a cluster can hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve.executors.config import ExecutorSettings
from evolve.executors.node import CHIPS
from evolve.executors.placement import (
    ProcessPlan,
    check_parallel,
    cpu_environment,
    rank_environment,
    thread_environment,
)

_PRECISION = 10_000
"""Ray counts a resource in this many parts."""


@dataclass(frozen=True)
class Request:
    """The Ray resources and environment that one kind of worker needs."""

    stream: str
    ranks: int
    resources: Mapping[str, float]
    """The amount of each Ray resource that one rank needs."""
    sharers: int
    environment: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.ranks} × " * (self.ranks > 1) + describe(self.resources)

    def room(self, nodes: Iterable[Mapping[str, float]]) -> int:
        """Count how many such workers fit on otherwise idle nodes with these resources."""

        def fit(name: str, held: float) -> int:
            if name == "GPU" and self.sharers > 1:  # a share cannot span two GPUs
                return int(held) * self.sharers
            return math.floor(held / self.resources[name] + 1e-9)

        room = sum(min(fit(name, node.get(name, 0)) for name in self.resources) for node in nodes)
        return room // self.ranks

    def plans(self, nodes: Sequence[str], gpus: Sequence[Sequence[str]]) -> list[ProcessPlan]:
        """Return a process plan for each rank, given the node and GPUs that Ray assigned it."""
        threads, plans = int(self.resources["CPU"]), []
        for rank, node in enumerate(nodes):
            environment = {**self.environment, **thread_environment(threads)}
            if self.stream == "gpu":
                nearby = [own for place, own in zip(nodes, gpus, strict=True) if place == node]
                environment["CUDA_VISIBLE_DEVICES"] = ",".join(g for own in nearby for g in own)
            placement = Placement(self.stream, threads, rank, self.ranks, self.sharers)
            plans.append(ProcessPlan(placement, environment | rank_environment(rank, nodes)))
        return plans


def request_for(settings: ExecutorSettings, stream: str, accelerated: bool) -> Request:
    """Work out a worker's Ray resources. Unless `accelerated`, the tpu stream uses the CPU."""
    check_parallel(settings, stream)
    ranks, sharers = settings.ranks, 1
    devices = settings.devices_per_trial // ranks
    cpus = max((settings.cpus_per_trial or settings.devices_per_trial) // ranks, 1)
    resources: dict[str, float] = {**settings.ray.resources, "CPU": cpus}
    environment = {}
    if not accelerated:
        environment = cpu_environment(stream, settings.devices_per_trial)
    elif stream == "gpu":
        sharers = settings.ray.workers_per_gpu
        if sharers > 1 and settings.devices_per_trial > 1:
            raise UsageError(
                "On Ray, trials that have several GPUs cannot share them. Leave "
                "ray.workers_per_gpu at 1, and give no more --workers than the GPUs can hold."
            )
        resources["GPU"] = devices * _PRECISION // sharers / _PRECISION
    else:
        if devices not in (1, 2, 4, 8):
            raise UsageError(
                f"Ray cannot give a trial {devices} TPU chips. Use --devices-per-trial 1, 2, 4 "
                "or 8, and no more than one host has."
            )
        resources[settings.ray.tpu_resource] = devices
        environment = {"PJRT_DEVICE": "TPU", CHIPS: str(devices)}
    return Request(stream, ranks, resources, sharers, environment)


def share_out(workers: int, room: Mapping[str, int]) -> dict[str, int]:
    """Divide `workers` evenly among the kinds of device, preferring those with room left."""
    shares = dict.fromkeys(room, 0)
    for _ in range(workers):
        shares[min(room, key=lambda s: (shares[s] >= room[s], shares[s]))] += 1
    return shares


def describe(resources: Mapping[str, float]) -> str:
    """Format Ray resources for the user, as in "4 CPU + 1 GPU"."""
    return " + ".join(f"{amount:g} {name}" for name, amount in sorted(resources.items()))
