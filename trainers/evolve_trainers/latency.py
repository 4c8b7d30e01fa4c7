"""Timing a network's forward pass, in PyTorch or in ONNX Runtime."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from evolve.core import Job
from evolve.core.config import LatencySettings
from evolve_trainers.devices import Device
from evolve_trainers.export import onnx
from evolve_trainers.export.standardised import Standardised
from evolve_trainers.factory import TrainingFactory

_WARM_UPS = 5
_REPEATS, _FEWEST = 31, 5
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 0.5


def median_ms(run: Callable[[], object]) -> float:
    """Of 31 calls after some to warm up: more if they are very quick, and fewer if slow."""
    began = time.perf_counter()
    for done in range(_WARM_UPS):  # the first two may compile
        if done < 2 or time.perf_counter() - began < _SHORTEST_SECONDS:
            run()
    seconds: list[float] = []
    total = 0.0
    while total < _SHORTEST_SECONDS or len(seconds) < (
        _REPEATS if total < _LONGEST_SECONDS else _FEWEST
    ):
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
        total += seconds[-1]
    return round(1000 * statistics.median(seconds), 4)


def onnx_pass(graph: bytes, example: Tensor, options: LatencySettings) -> Callable[[], object]:
    session, inputs = onnx.Session(graph, options.threads or 1), example.contiguous()
    return lambda: session(inputs)


@torch.no_grad()
def latency_of(factory: TrainingFactory, job: Job) -> float:
    """In milliseconds, while the run's other workers on this machine stand still."""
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
            latency_ms = median_ms(run)
    finally:
        torch.set_num_threads(threads)
    return factory.group.first(latency_ms)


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
