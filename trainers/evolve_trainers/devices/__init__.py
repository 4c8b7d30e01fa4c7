"""What differs between the CPU, a GPU and a TPU. The training loop is the same on all."""

from evolve.core.job import Placement
from evolve_trainers.devices.cpu import Device, Graph
from evolve_trainers.devices.cuda import Cuda
from evolve_trainers.devices.xla import Spmd, Xla

__all__ = ["Device", "Graph", "open_device"]


def open_device(placement: Placement, spmd: bool = False) -> Device:
    """Open the CPU, GPU or TPU that `placement` names, before the process uses torch."""
    if placement.stream == "tpu":
        return Spmd(placement) if spmd else Xla(placement)
    return Cuda(placement) if placement.stream == "gpu" else Device(placement)
