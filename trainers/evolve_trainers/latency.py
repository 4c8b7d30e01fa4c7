"""Measure the latency of a trial's network, in PyTorch or in ONNX Runtime."""

from __future__ import annotations

import math
from collections.abc import Callable

import psutil
import torch
from torch import Tensor, nn

from evolve.core import Job
from evolve_trainers.devices import Device
from evolve_trainers.export import onnx
from evolve_trainers.export.standardised import Standardised
from evolve_trainers.export.timing import median_ms, onnx_pass
from evolve_trainers.factory import TrainingFactory

_PAUSE_SECONDS = (0.2, 0.5, 1.0, 2.0)
_MOST_SLOWDOWN = 20
"""A latency this many times over the limit is not measured again just for a busy machine."""
_BUSY_PERCENT = 40
"""The load on all cores above which other programs are likely to slow a measurement."""


@torch.no_grad()
def latency_of(factory: TrainingFactory, job: Job) -> float:
    """Measure a forward pass in milliseconds, while the run's other workers here stand still."""
    options, device = factory.settings.latency, factory.device
    model, recipe = factory.network(job.genome, job.seed), factory.recipe(job.genome)
    example = factory.example(factory.bound(factory.task, model), recipe, options.batch_size)
    if factory.group.rank:
        return factory.group.first(0.0)
    if options.runtime == "onnx":
        example = example.cpu()
        graph = onnx.traced(Standardised(model, factory.space.data).eval(), example)
        run = onnx_pass(graph, example, options)
    else:
        run = _torch_pass(
            model, example, device, device.precision(recipe.precision.replace("fastest", "auto"))
        )
    threads = torch.get_num_threads()
    torch.set_num_threads(options.threads or threads)
    try:
        with device.cores.alone():
            latency_ms = _confirmed_ms(run, factory.settings.max_latency or math.inf)
    finally:
        torch.set_num_threads(threads)
    return factory.group.first(latency_ms)


def _confirmed_ms(run: Callable[[], object], limit_ms: float) -> float:
    """Measure the latency of `run` in milliseconds, and measure again if it is over the limit.

    It is repeated once, and then for as long as it improves or other programs are busy.
    """
    best = median_ms(run)
    for pause in _PAUSE_SECONDS if best > limit_ms else ():
        busy = psutil.cpu_percent(pause) > _BUSY_PERCENT
        before, best = best, min(best, median_ms(run))
        near = best < _MOST_SLOWDOWN * limit_ms
        if best <= limit_ms or not (best < 0.9 * before or (busy and near)):
            break
    return best


def _torch_pass(
    model: nn.Module, example: Tensor, device: Device, precision: str
) -> Callable[[], object]:
    model = device.place(model).eval()
    device.wait()

    def run() -> None:
        with device.autocast(precision):
            output = model(example)
        device.end_step([output])
        device.wait()

    return run
