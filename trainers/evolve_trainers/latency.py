"""Measure the latency of a trial's network, in PyTorch or in ONNX Runtime."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from evolve.core import Job
from evolve.core.tensors import TensorSpace
from evolve_trainers.devices import Device
from evolve_trainers.export.conversion import convert
from evolve_trainers.export.deployed import Deployed, DeployedTexts, deployed, longest_texts
from evolve_trainers.export.model import rebuild
from evolve_trainers.export.onnx import Graph
from evolve_trainers.export.timing import Pass, latency_ms, onnx_pass
from evolve_trainers.factory import TrainingFactory

_LONG_SECONDS = 10


def is_worth_timing_again(job: Job) -> bool:
    """Tell whether a job trains for so long that a second measurement costs next to nothing.

    A shared machine can be slow for seconds on end, so the lower of two distant ones is safer.
    """
    budget = job.budget
    return budget is not None and budget.epochs > 0 and (budget.seconds or 0) >= _LONG_SECONDS


@torch.no_grad()
def latency_of(factory: TrainingFactory, job: Job) -> float:
    """Measure a forward pass in milliseconds, while the run's other workers here stand still."""
    if factory.group.rank:
        return factory.group.first(0.0)
    options, device = factory.settings.timing, factory.device
    if options.runtime == "onnx":
        _, wrapped = deployed_network(factory, job)
        return factory.group.first(latency_of_graph(factory, convert(wrapped), wrapped))
    model, recipe = factory.network(job.genome, job.seed), factory.recipe(job.genome)
    example = _example(factory, model)
    precision = device.precision(recipe.precision.replace("fastest", "auto"))
    return factory.group.first(_alone(factory, _torch_pass(model, example, device, precision)))


def deployed_network(factory: TrainingFactory, job: Job) -> tuple[nn.Module, Deployed]:
    """Build a job's network on the host as an export would, and return it bare and wrapped."""
    space, model = factory.space, factory.network(job.genome, job.seed)
    if isinstance(space, TensorSpace):  # the loop's own copy takes its inputs packed
        model = rebuild(space.builder, job.genome, model.state_dict())
    return model, deployed(model, space.inputs, space.data)


def latency_of_graph(factory: TrainingFactory, graph: Graph, model: Deployed) -> float:
    """Measure the latency of a model's ONNX graph in milliseconds, with the run's settings."""
    options = factory.settings.timing
    if isinstance(model, DeployedTexts):
        inputs = model.inputs_from(_example(factory, model.network).cpu())
    else:
        inputs = model.timed_inputs(options.batch_size)
    return _alone(factory, onnx_pass(graph, inputs, options))


def _example(factory: TrainingFactory, model: nn.Module) -> Tensor:
    """Make the batch that is timed, as the training loop would give it to the network."""
    settings, count = factory.settings, factory.settings.latency.batch_size
    if factory.space.inputs == "text" and settings.pretrained.timed_text == "longest":
        return factory.device.send(longest_texts(model, count))
    return factory.example(factory.bound(factory.task, model), settings.train, count)


def _alone(factory: TrainingFactory, run: Pass) -> float:
    with factory.device.cores.alone():
        return latency_ms(run, factory.settings.timing, factory.settings.max_latency)


def _torch_pass(model: nn.Module, example: Tensor, device: Device, precision: str) -> Pass:
    model = device.place(model).eval()
    device.wait()

    def run() -> None:
        with device.autocast(precision):
            output = model(example)
        device.end_step([output])
        device.wait()

    return run
