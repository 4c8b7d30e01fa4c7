"""Refusing, before a run starts, a model that a pipeline would compute wrongly."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from evolve.core import NeuralSpace
from evolve.errors import UsageError
from evolve_trainers.parallel.pipeline.segments import Inseparable, Segments, absent


def check_models(space: NeuralSpace) -> None:
    """Raise UsageError if one of the space's models cannot be cut into pipeline stages."""
    for genome in space.openers():
        model: Any = space.build(genome).eval()
        if space.inputs == "text":
            example = model.encode(["a", "a b c"])
        else:
            example = torch.rand(2, space.data.channels, space.data.height, space.data.width)
        try:
            check_chain(model, example)
        except Inseparable as reason:
            raise UsageError(
                f"--parallel pipeline cannot cut {genome['model']} into stages: {reason}. "
                "Use --parallel deepspeed, or another model."
            ) from None


@torch.no_grad()
def check_chain(model: nn.Module, example: Tensor) -> None:
    """Raise Inseparable unless running each segment with only its own weights gives the output.

    The model cannot be used afterwards.
    """
    segments, expected = Segments(model, example), model(example)
    weights = [(segments.homes[name], p, p.data) for name, p in model.named_parameters()]
    output = None
    for segment in range(len(segments)):
        for home, parameter, value in weights:
            parameter.data = value if home == segment else absent(value, value.device)
        output = segments.run(range(segment, segment + 1), example, output)
    if output is None or not torch.allclose(output, expected, rtol=1e-3, atol=1e-4):
        raise Inseparable("its layers share weights, or read more than the layer before")
