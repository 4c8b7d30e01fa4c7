"""Tries a user's model, loss and metrics on their data, before a run is created."""

from __future__ import annotations

import numbers
import warnings
from typing import Any, cast

import numpy as np
import psutil
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from evolve.core.tensors import Function, TensorSpace, definition, users_fault
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve.sweeps.packing import unpack
from evolve_trainers.data import tensors
from evolve_trainers.tasks.tensors import packed_output, unpacked_output
from evolve_trainers.weights.examples import map_tensors, tensors_in

_RUN = 3
"""The number of examples that the check runs through a network. It is small for a CPU's sake."""
_SCORED = 29
"""The rows that the loss and metrics are checked on, made by repeating the network's outputs.

Hardly any other axis has this length, so the batch's axis can be recognised.
"""


def check_task(space: TensorSpace, content: bytes | None) -> None:
    """Try the user's model, loss and metrics on their data, and raise UsageError for a fault."""
    loss, scorers = space.loss, space.scorers
    if isinstance(loss, nn.Module) and any(p.requires_grad for p in loss.parameters()):
        raise UsageError("The loss has parameters, which would not learn. Put them in the model.")
    pairs = tensors.load(cast(Settings, space.settings), content)
    valid = pairs.folds[0].valid
    rows = valid[np.linspace(0, len(valid) - 1, _SCORED).astype(int)]
    for genome in space.probes():
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            output = _output(space, space.build(genome), pairs.inputs[rows[:_RUN]])
            packed = packed_output(output, _RUN).float()[np.arange(_SCORED) % _RUN]
            outputs = unpacked_output(output, packed)
            targets = unpack(space.data.target_form, pairs.targets[rows])
            _check_loss(loss, _call("The loss", loss, outputs, targets))
        for name, scorer in scorers.items():
            what = f"The metric {name}"
            if not _is_number(
                value := _call(what, scorer, map_tensors(Tensor.detach, outputs), targets)
            ):
                raise UsageError(
                    f"{what} returned {_shown(value)}. Return one number.{definition(scorer)}"
                )
        if (size := packed[0].nbytes * len(valid)) > psutil.virtual_memory().total / 4:
            raise UsageError(
                f"The validation outputs take {size / 1e9:,.0f} GB, and the metrics get them all "
                "at once. Give a smaller val split."
            )


def _output(space: TensorSpace, model: nn.Module, inputs: Tensor) -> Any:
    """Run the model in training mode, and check that the loop can use what it returns."""
    shapes = _shapes(unpack(space.data.input_form, inputs))
    with users_fault(f"Training the model on inputs of shape {shapes}", space.builder):
        output = model.train()(inputs)
    where, parts = definition(model) or definition(space.builder), tensors_in(output)
    if not any(map(Tensor.dim, parts)) or any(p.dim() and len(p) != _RUN for p in parts):
        raise UsageError(
            f"For {_RUN} examples the model returned {_shown(output)}. Return one tensor, or a "
            f"tuple or mapping of them, each with a row for each example.{where}"
        )
    if not any(part.requires_grad for part in parts):
        raise UsageError(f"The model's output depends on no parameter that learns.{where}")
    return output


def _call(what: str, function: Function, outputs: Any, targets: Any) -> Any:
    """Call a loss or metric, and refuse shapes that broadcast against each other."""
    shapes = f"outputs of shape {_shapes(outputs)} and targets of shape {_shapes(targets)}"
    aligned = _Aligned()  # type: ignore[no-untyped-call]
    with users_fault(f"{what}, given {shapes},", function), warnings.catch_warnings(), aligned:
        warnings.filterwarnings("error", "Using a target size")  # torch's losses then broadcast
        return function(outputs, targets)


def _check_loss(loss: Function, value: Any) -> None:
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise UsageError(
            f"The loss returned {_shown(value)}. Return the batch's mean, as a tensor with one "
            f"element.{definition(loss)}"
        )
    if not value.requires_grad:
        raise UsageError(
            f"The loss has no gradient. Compute it from the output with torch.{definition(loss)}"
        )


class _Aligned(TorchDispatchMode):
    """Raises an error if an operator broadcasts shapes such as [n, 1] and [n] to [n, n]."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        batches = [a for a in args if isinstance(a, Tensor) and a.shape[:1] == (_SCORED,)]
        if torch.Tag.pointwise in func.tags and len({batch.dim() for batch in batches}) > 1:
            most = max(batch.shape.count(_SCORED) for batch in batches)
            if isinstance(result, Tensor) and result.shape.count(_SCORED) > most:
                shapes = " and ".join(str(list(batch.shape)) for batch in batches)
                raise ValueError(
                    f"the shapes {shapes} broadcast to {list(result.shape)}, which pairs every "
                    "example with every other. Give both the same number of axes."
                )
        return result


def _is_number(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1
    return isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and not value.ndim)


def _shapes(value: Any) -> Any:
    return list(value.shape) if isinstance(value, np.ndarray) else map_tensors(_shape, value)


def _shape(tensor: Tensor) -> list[int]:
    return list(tensor.shape)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray) or tensors_in(value):
        return f"a {type(value).__name__} of shape {_shapes(value)}"
    return "None" if value is None else f"a {type(value).__name__}"
