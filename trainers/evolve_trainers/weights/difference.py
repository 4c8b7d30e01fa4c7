"""Measure how far a child's outputs are from its donor's.

A child in a user's loop never sees the donor's model, and its own example may be another batch.
So a donor stores a few rows of its example, with its outputs on them, beside its weights.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from evolve.sweeps.example import Arguments
from evolve_trainers.weights import files
from evolve_trainers.weights.examples import (
    as_arguments,
    forked_generators,
    map_tensors,
    run,
    tensors_in,
)
from evolve_trainers.weights.tracing import trace
from evolve_trainers.weights.transfer import Inherited, transfer

_SMALL_EXAMPLE_BYTES = 1 << 18
"""A larger example is cut to its first rows before it is stored."""
_MOST_EXAMPLE_BYTES = 1 << 25
"""An example that cannot be cut to this size is not stored, so the transfer is not measured."""
_MOST_VALUES = 16_384
"""The most values of an output that are compared. A larger output is sampled at random."""


def outputs_of(model: nn.Module, arguments: Arguments) -> dict[str, Tensor]:
    """Sample the model's outputs. Each key gives an output's position and shape."""
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    with forked_generators(model), torch.autocast("cuda" if gpus else "cpu", enabled=False):
        # A model that samples, such as a VAE, draws the same noise as its donor.
        torch.default_generator.manual_seed(0)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(0)
        outputs = tensors_in(run(model, arguments))
    outputs = [output for output in outputs if output.is_floating_point()] or outputs
    return {json.dumps([place, *t.shape]): _sample(t) for place, t in enumerate(outputs)}


def difference(child: dict[str, Tensor], donor: dict[str, Tensor]) -> float | None:
    """Return the norm of the change in the outputs, as a share of the norm of the donor's.

    Outputs whose shape has changed, such as a wider hidden state, are left out. The result is None
    if there are no others. It is 1 if outputs that were finite no longer are.
    """
    if not (shared := sorted(child.keys() & donor.keys())):
        return None
    after, before = (torch.cat([side[key] for key in shared]).double() for side in (child, donor))
    finite = before.isfinite()  # masked logits are infinite
    change = float((after - before)[finite].norm() / before[finite].norm().clamp(min=1e-12))
    return float(f"{change:.3g}") if math.isfinite(change) else 1.0


def transfer_and_measure(
    model: nn.Module, donor: nn.Module, weights: Mapping[str, Tensor], example: Any
) -> Inherited:
    """Start `model` from `weights`, which fit the module `donor`, and compare the two models."""
    arguments = as_arguments(model, example)
    inherited = transfer(
        model, trace(model, arguments), weights, trace(donor, arguments), arguments
    )
    with suppress(Exception):  # the trace has failed too, and says why
        donor.load_state_dict(weights)
        measured = difference(outputs_of(model, arguments), outputs_of(donor, arguments))
        return inherited._replace(difference=measured)
    return inherited


def record_outputs(model: nn.Module, arguments: Arguments) -> str | None:
    """Encode some rows of the example, and the model's outputs on them, as text."""
    for inputs in _storable(arguments):
        with suppress(Exception):  # the user's code may raise anything
            stored = {str(place): files.on_host(t) for place, t in enumerate(tensors_in(inputs))}
            tensors = files.prefixed("inputs", stored)
            tensors |= files.prefixed("outputs", outputs_of(model, inputs))
            return base64.b64encode(safetensors.torch.save(tensors)).decode()
    return None


def difference_from_record(model: nn.Module, arguments: Arguments, record: str) -> float | None:
    """Measure how far the model's outputs are from a donor's stored ones, on the stored inputs.

    Return None if the model cannot take those inputs.
    """
    tensors = safetensors.torch.load(base64.b64decode(record))
    stored = files.section(tensors, "inputs")
    places = iter(range(len(stored)))
    with suppress(Exception):  # the length of a window may be searched, say
        inputs = map_tensors(lambda _: stored[str(next(places))], arguments)
        return difference(outputs_of(model, inputs), files.section(tensors, "outputs"))
    return None


def _storable(arguments: Arguments) -> Iterator[Arguments]:
    """Yield versions of an example that are small enough to store: its first rows, then all."""
    batch = next((len(tensor) for tensor in tensors_in(arguments) if tensor.dim()), 1)
    rows = max(batch * _SMALL_EXAMPLE_BYTES // max(_bytes(arguments), 1), 1)
    first_rows = map_tensors(lambda t: t[:rows] if t.shape[:1] == (batch,) else t, arguments)
    return (each for each in (first_rows, arguments) if _bytes(each) <= _MOST_EXAMPLE_BYTES)


def _bytes(arguments: Arguments) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(arguments))


def _sample(output: Tensor) -> Tensor:
    values = output.flatten()
    if len(values) > _MOST_VALUES:  # at random, since a stride might meet only one channel
        places = torch.randint(
            len(values), [_MOST_VALUES], generator=torch.Generator().manual_seed(0)
        )
        values = values[places.to(values.device)]
    return files.on_host(values.float())
