"""How long a network takes over one input."""

from __future__ import annotations

import statistics
import time

import torch
from torch import Tensor, nn

from evolve_trainers.devices import Device

_WARM_UPS = 5
_REPEATS = 31


@torch.no_grad()
def measure_latency_ms(model: nn.Module, example: Tensor, device: Device, precision: str) -> float:
    """The median of some forward passes, each waited for, after a few that may compile."""
    model = device.place(model).eval()
    device.wait()
    seconds = []
    for _ in range(_WARM_UPS + _REPEATS):
        began = time.perf_counter()
        with device.autocast(precision):
            output = model(example)
        device.end_step([output])
        device.wait()
        seconds.append(time.perf_counter() - began)
    return round(1000 * statistics.median(seconds[_WARM_UPS:]), 4)
