"""The executor that runs workers on a Ray cluster."""

from __future__ import annotations

import logging
import os
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from evolve.errors import UsageError, unknown
from evolve.executors.base import Hardware, Setup
from evolve.executors.config import ExecutorSettings
from evolve.executors.devices import find_hardware, usable_cores
from evolve.executors.events import Event
from evolve.executors.messages import Notice
from evolve.executors.node import node_setup
from evolve.executors.placement import plan_processes
from evolve.executors.pool import Pool
from evolve.executors.process import pack
from evolve.executors.ray import cluster
from evolve.executors.ray.bundle import make_bundle
from evolve.executors.ray.demand import describe, request_for, share_out
from evolve.executors.ray.remote import RemoteWorker, upload

_log = logging.getLogger("evolve")

_REVIEW_SECONDS = 1.0
_STREAMS = ("auto", "cpu", "gpu", "tpu", "gpu,tpu")


class RayExecutor(Pool[RemoteWorker]):
    """Runs trials on Ray, with `workers` workers or by default as many as the nodes can hold."""

    @classmethod
    def survey(cls, settings: ExecutorSettings) -> Hardware:
        stream = ",".join(sorted(part.strip() for part in settings.stream.split(",")))
        if stream not in _STREAMS:
            raise unknown("stream", settings.stream, _STREAMS)
        if (address := cluster.address_of(settings)) is None:
            if "," in stream:
                raise UsageError(f"--stream {stream} needs a cluster. Give --ray-address.")
            return find_hardware(stream)
        cluster.check_address(address)
        if stream == "auto":
            with cluster.connected(address):
                found = {name for node in cluster.living_nodes() for name in node.resources}
            names = {"gpu": "GPU", "tpu": settings.ray.tpu_resource}
            stream = ",".join(kind for kind, name in names.items() if name in found) or "cpu"
        xla_on_cpu = stream == "tpu" and os.environ.get("PJRT_DEVICE", "").upper() == "CPU"
        label = "a Ray cluster" if address == "auto" else f"the Ray cluster at {address}"
        return Hardware(stream, label, accelerated=stream != "cpu" and not xla_on_cpu)

    def __init__(self, setup: Setup, hardware: Hardware) -> None:
        settings = setup.settings
        address = cluster.address_of(settings)
        machine: dict[str, Any] = {}
        if address is None:
            settings, machine = _on_this_machine(settings, hardware)
        self._settings = settings
        self._requests = {
            stream: request_for(settings, stream, hardware.accelerated)
            for stream in hardware.stream.split(",")
        }
        self._asked: Counter[str] = Counter()
        self._shortage = ""
        payload, bundle = pack(setup), make_bundle(setup, address is not None and settings.ray.ship)
        self._resources = ExitStack()
        super().__init__(setup, [])
        try:
            self._resources.enter_context(cluster.connected(address, **machine))
            for_nodes = self._resources.enter_context(node_setup(setup, payload))
            self._uploads = upload(for_nodes, bundle)
            self._began = time.monotonic()
            self._review()
        except BaseException:
            self.close()
            raise

    def wait(self, timeout: float) -> list[Event]:
        if self._replacing and time.monotonic() - self._reviewed > _REVIEW_SECONDS:
            self._review()
        return super().wait(timeout)

    def close(self) -> None:
        with self._resources:
            super().close()

    def _start(self, name: str) -> RemoteWorker:
        request = self._requests[name.partition("-")[0]]
        return RemoteWorker(name, request, self._uploads, self._setup.logs)

    def _review(self) -> None:
        """Move workers off nodes that are shutting down, and add workers for new nodes."""
        self._reviewed = time.monotonic()
        nodes = cluster.living_nodes()
        ending = {node.id for node in nodes if node.draining}
        for slot in self._slots:
            if slot.handle.nodes & ending:
                slot.handle.send(Notice.LEAVE)
        usable = [node.resources for node in nodes if not node.draining]
        room = {stream: request.room(usable) for stream, request in self._requests.items()}
        self._grow(room)
        self._report_shortage(room, usable)

    def _grow(self, room: dict[str, int]) -> None:
        # Request a worker even if it fits nowhere, since that makes an autoscaler add a node.
        left = {stream: max(max(n, 1) - self._asked[stream], 0) for stream, n in room.items()}
        asked, settings = self._asked.total(), self._settings
        wanted = min(settings.workers or asked + sum(left.values()), settings.trials or 1 << 30)
        for stream, count in share_out(wanted - asked, left).items():
            for _ in range(count):
                self._add(f"{stream}-{self._asked[stream]}")
                self._asked[stream] += 1

    def _report_shortage(self, room: dict[str, int], nodes: list[Mapping[str, float]]) -> None:
        patience = self._settings.ray.patience
        overdue = not self._has_started and time.monotonic() - self._began > patience
        if overdue and not any(room.values()):
            names = {name for request in self._requests.values() for name in request.resources}
            kinds = Counter(describe({n: node.get(n, 0) for n in names}) for node in nodes)
            raise UsageError(
                f"No node can hold a worker, which needs "
                f"{' or '.join(map(str, self._requests.values()))}. The cluster has "
                f"{'; '.join(f'{count} × ({kind})' for kind, count in kinds.items())}. Change "
                "--stream, --cpus-per-trial or --devices-per-trial, or if nodes are on their way, "
                f"wait longer than {patience:g} s with --set ray.patience=20m."
            )
        shortage = " ".join(
            f"The cluster has room for {room[stream]} of {count} {stream} worker(s), each needing "
            f"{self._requests[stream]}. The rest start when nodes join."
            for stream, count in self._asked.items()
            if room[stream] < count
        )
        if overdue and not shortage and not any(slot.handle.nodes for slot in self._slots):
            shortage = "No worker has a node yet. `ray status` shows what else is using them."
        if shortage and shortage != self._shortage:
            _log.warning("%s", shortage)
        self._shortage = shortage


def _on_this_machine(
    settings: ExecutorSettings, hardware: Hardware
) -> tuple[ExecutorSettings, dict[str, Any]]:
    """Return settings and resources that make a local Ray place workers like `LocalExecutor`."""
    if (settings.cpus_per_trial or 0) > usable_cores():
        raise UsageError(
            f"--cpus-per-trial {settings.cpus_per_trial} is more than this machine's "
            f"{usable_cores()} core(s). Lower it, or join a cluster with --ray-address."
        )
    workers = list(plan_processes(settings, hardware).values())
    first = workers[0][0].placement
    cpus, devices = first.threads * first.ranks, len(hardware.devices)
    section = settings.ray.model_copy(update={"workers_per_gpu": first.sharers, "resources": {}})
    placed = {"workers": len(workers), "cpus_per_trial": cpus, "ray": section}
    machine = {
        "num_cpus": len(workers) * cpus,
        "num_gpus": devices if hardware.stream == "gpu" else 0,
        "resources": {section.tpu_resource: devices}
        if hardware.stream == "tpu" and devices
        else {},
    }
    return settings.model_copy(update=placed), machine
