"""Sharing a machine's cores and devices among workers."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve.executors.base import Hardware
from evolve.executors.devices import usable_cores
from evolve.settings import Settings

_log = logging.getLogger("evolve")

_MAX_DEFAULT_CPU_WORKERS = 16
"""Beyond this, cores go to threads: each process holds torch and a copy of the data."""


@dataclass(frozen=True)
class Seat:
    """One process's place on the machine."""

    placement: Placement
    environment: dict[str, str]


def plan_seats(settings: Settings, hardware: Hardware) -> dict[str, list[Seat]]:
    """Each worker's name, and a seat for each of its ranks."""
    cores, devices = usable_cores(), hardware.devices
    default = len(devices) or min(cores // (settings.cpus_per_trial or 1), _MAX_DEFAULT_CPU_WORKERS)
    workers = min(settings.workers or max(default, 1), settings.trials or 1 << 30)
    threads = settings.cpus_per_trial or max(cores // workers, 1)
    if hardware.stream == "tpu" and devices and workers > len(devices):
        raise UsageError(
            f"--workers {workers} is more than the {len(devices)} TPU chips, and a chip serves "
            f"one process. Use --workers {len(devices)} or fewer."
        )
    if workers * threads > cores and not devices:
        _log.warning(
            "%d workers with %d thread(s) each will compete for %d core(s).",
            *(workers, threads, cores),
        )
    seats = {}
    for number in range(workers):
        environment = thread_environment(threads)
        sharers = workers
        if devices:
            place = number % len(devices)
            environment |= _device_environment(hardware.stream, devices[place])
            sharers = len(range(place, workers, len(devices)))
        elif hardware.stream == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        placement = Placement(hardware.stream, threads, sharers=sharers)
        seats[f"{hardware.stream}-{number}"] = [Seat(placement, environment)]
    return seats


def thread_environment(threads: int) -> dict[str, str]:
    """Holds each numerical library, XLA's CPU backend (NPROC) among them, to `threads`."""
    variables = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NPROC")
    return dict.fromkeys(variables, str(threads))


def _device_environment(stream: str, device: str) -> dict[str, str]:
    if stream == "gpu":
        return {"CUDA_VISIBLE_DEVICES": device}
    return {
        "PJRT_DEVICE": "TPU",
        "TPU_VISIBLE_CHIPS": device,
        "TPU_CHIPS_PER_HOST_BOUNDS": "1,1,1",
        "TPU_HOST_BOUNDS": "1,1,1",
    }
