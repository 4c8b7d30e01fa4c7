"""A trial's latency, in PyTorch or in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from evolve.core import Job
from evolve_trainers.devices import Device
from evolve_trainers.export import onnx
from evolve_trainers.export.standardised import Standardised
from evolve_trainers.export.timing import median_ms, onnx_pass
from evolve_trainers.factory import TrainingFactory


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
