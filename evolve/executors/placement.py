"""Divides a machine's cores and devices among workers, and connects each worker's ranks."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve.executors.base import Hardware
from evolve.executors.config import ExecutorSettings
from evolve.executors.devices import usable_cores

_log = logging.getLogger("evolve")

_MAX_DEFAULT_CPU_WORKERS = 16
"""The most CPU workers by default, since each holds torch and a copy of the data."""
_CHIP_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}
"""The shapes in which libtpu hands out a part of a host's chips."""


@dataclass(frozen=True)
class ProcessPlan:
    """The placement and environment variables with which to start one worker process."""

    placement: Placement
    environment: dict[str, str]


def plan_processes(settings: ExecutorSettings, hardware: Hardware) -> dict[str, list[ProcessPlan]]:
    """Divide the machine among workers. Return each worker's process plans by its name."""
    stream, ranks, cores = hardware.stream, settings.ranks, usable_cores()
    check_parallel(settings, stream)
    groups = _device_groups(hardware, settings.devices_per_trial)
    least = max(settings.devices_per_trial, hardware.cores_per_worker)
    fitting = cores // (settings.cpus_per_trial or least)
    default = len(groups) or min(fitting, _MAX_DEFAULT_CPU_WORKERS)
    workers = min(settings.workers or max(default, 1), settings.trials or 1 << 30)
    threads = max((settings.cpus_per_trial or cores // workers) // ranks, 1)
    if stream == "tpu" and groups and workers > len(groups):
        raise UsageError(
            f"--workers {workers} needs more than the {len(hardware.devices)} TPU chips, since a "
            f"chip serves one process. Use --workers {len(groups)} or fewer."
        )
    if workers * ranks * threads > cores and not groups:
        _log.warning(
            "%d workers with %d thread(s) each will compete for %d core(s).",
            *(workers, ranks * threads, cores),
        )
    plans = {}
    for number in range(workers):
        environment = thread_environment(threads)
        sharers = workers
        if groups:
            place = number % len(groups)
            environment |= _device_environment(hardware, groups[place])
            sharers = len(range(place, workers, len(groups)))
        else:
            environment |= cpu_environment(stream, settings.devices_per_trial)
        plans[f"{stream}-{number}"] = [
            ProcessPlan(
                Placement(stream, threads, rank, ranks, sharers),
                environment | rank_environment(rank, ["here"] * ranks),
            )
            for rank in range(ranks)
        ]
    return plans


def check_parallel(settings: ExecutorSettings, stream: str) -> None:
    """Refuse several processes for one trial on XLA, where one process drives all the chips."""
    if stream == "tpu" and settings.ranks > 1:
        raise UsageError(
            f"--parallel {settings.parallel} does not run on the tpu stream. Use --parallel spmd."
        )


def thread_environment(threads: int) -> dict[str, str]:
    """Return environment variables that limit numerical libraries and XLA to `threads`."""
    variables = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NPROC")
    # OpenMP's idle threads spin for long, which on a busy machine slows training several times.
    spins = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "2000")}
    return dict.fromkeys(variables, str(threads)) | spins


def cpu_environment(stream: str, devices: int) -> dict[str, str]:
    """Return environment variables for a CPU-only process. XLA simulates `devices` devices."""
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    if stream != "tpu":
        return hidden
    return hidden | {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": str(devices)}


def rank_environment(rank: int, nodes: Sequence[str]) -> dict[str, str]:
    """Return torchrun's environment variables for a rank, given each rank's node, if several."""
    if len(nodes) == 1:
        return {}
    return {
        "RANK": str(rank),
        "WORLD_SIZE": str(len(nodes)),
        "LOCAL_RANK": str(nodes[:rank].count(nodes[rank])),
        "LOCAL_WORLD_SIZE": str(nodes.count(nodes[rank])),
    }


def _device_groups(hardware: Hardware, size: int) -> list[tuple[str, ...]]:
    devices = hardware.devices
    if devices and size > len(devices):
        raise UsageError(
            f"--devices-per-trial {size} is more than this machine has: {hardware.label}. "
            "Lower it, or use a cluster with --ray-address."
        )
    return [devices[start : start + size] for start in range(0, len(devices) - size + 1, size)]


def _device_environment(hardware: Hardware, group: tuple[str, ...]) -> dict[str, str]:
    if hardware.stream == "gpu":
        if len(group) > 1 and any(device.startswith("MIG-") for device in group):
            raise UsageError(
                "A trial cannot span MIG slices, since a process sees only one. Use "
                "--devices-per-trial 1, or name whole GPUs in CUDA_VISIBLE_DEVICES."
            )
        # Every rank sees the whole group: NCCL needs its peers' GPUs for direct transfers.
        return {"CUDA_VISIBLE_DEVICES": ",".join(group)}
    return tpu_environment(group, hardware.devices)


def tpu_environment(group: tuple[str, ...], chips: tuple[str, ...]) -> dict[str, str]:
    """Return environment variables that confine a process to `group` of its host's `chips`."""
    if len(group) > 1 and group == chips:
        return {"PJRT_DEVICE": "TPU"}
    if len(group) not in _CHIP_BOUNDS:
        raise UsageError(
            f"A trial cannot have {len(group)} of this machine's TPU chips. Use "
            f"--devices-per-trial 1, 2 or 4, or {len(chips)} for all of them."
        )
    return {
        "PJRT_DEVICE": "TPU",
        "TPU_VISIBLE_CHIPS": ",".join(group),
        "TPU_CHIPS_PER_HOST_BOUNDS": _CHIP_BOUNDS[len(group)],
        "TPU_HOST_BOUNDS": "1,1,1",
    }


class Rendezvous:
    """Reserves a TCP port for rank 0 of a distributed trial to listen on, until closed."""

    def __init__(self, address: str = "127.0.0.1") -> None:
        # Bound but not listening: the system gives the port to nobody else in the seconds that
        # torch takes to load, yet torch's store, which also sets SO_REUSEADDR, can listen on it.
        self._socket = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((address, 0))
        port = self._socket.getsockname()[1]
        self.environment = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}

    def close(self) -> None:
        """Release the reserved port."""
        self._socket.close()


def interface_towards(address: str) -> str | None:
    """Return the name of the network interface through which this machine reaches `address`."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))  # which picks a route, and sends nothing
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, held in interfaces if own in {a.address for a in held}), None)
