"""Measure the latency of a model that the user's own loop trains."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core.config import LatencySettings
from evolve.core.tensors import users_fault
from evolve.errors import UsageError
from evolve.plugins import FLOP_COUNTER, load_reference
from evolve.sweeps.example import Arguments
from evolve_trainers.export.conversion import convert
from evolve_trainers.export.deployed import DeployedModule, made_up_arguments
from evolve_trainers.export.timing import Pass, latency_ms, onnx_pass
from evolve_trainers.weights import examples


def built_for_timing(
    build: Callable[..., nn.Module], config: dict[str, Any], example: str, device: str
) -> tuple[nn.Module, Arguments]:
    """Build a config's network on the device, with made-up inputs like the sweep's `example`."""
    with users_fault(f"Building {config}", build), torch.random.fork_rng(devices=[]):
        model = build(config)
        arguments = made_up_arguments(model, example)
        examples.initialise_lazy_layers(model, arguments)
    return model if device == "xla" else model.to(device), arguments


def time_module(
    model: nn.Module, example: Arguments, options: LatencySettings, limit_ms: float | None
) -> float:
    """Measure a forward pass of `options.batch_size` examples, and leave the model as it was."""
    doing = f"Timing the model on a batch of {options.batch_size} (latency.batch_size)"
    with users_fault(doing), examples.forked_generators(model), examples.in_mode(model, False):
        example = _with_batch_size(model, example, options.batch_size)
        is_onnx = options.runtime == "onnx"
        run = _onnx_pass(model, example, options) if is_onnx else _torch_pass(model, example)
        with torch.no_grad():
            return latency_ms(run, options, limit_ms)


def _with_batch_size(model: nn.Module, example: Arguments, count: int) -> Arguments:
    """Repeat or drop the batch's examples, along the axis that FLOPs are counted for."""
    shapes = [tensor.shape for tensor in examples.tensors_in(example) if tensor.dim()]
    with load_reference(FLOP_COUNTER)(model.buffers()) as counter:
        examples.run(model, example)
    rows = counter.count.batch_size(shapes)
    axes = (0,) if shapes[0][0] == rows else (1, 0)  # recurrent layers may have time first

    def resized(tensor: Tensor) -> Tensor:
        axis = next((axis for axis in axes if tensor.shape[axis : axis + 1] == (rows,)), None)
        chosen = torch.arange(count, device=tensor.device) % rows
        return tensor if axis is None else tensor.index_select(axis, chosen)

    resized_example: Arguments = examples.map_tensors(resized, example)
    return examples.on_device_of(model, resized_example)


def _onnx_pass(model: nn.Module, example: Arguments, options: LatencySettings) -> Pass:
    if not all(parameter.is_cpu for parameter in model.parameters()):
        model = copy.deepcopy(model).cpu()
    example = examples.on_device_of(model, example)
    graph = convert(DeployedModule(model, example).eval())
    return onnx_pass(graph, tuple(examples.tensors_in(example)), options)


def _torch_pass(model: nn.Module, example: Arguments) -> Pass:
    device = examples.tensors_in(example)[0].device
    if device.type not in ("cpu", "cuda"):
        raise UsageError(
            f"A sweep cannot time a model on the device {device}. Give --latency-runtime onnx."
        )

    def run() -> None:
        model(*example.positional, **example.named)
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    return run
