"""A base for users' own neural spaces, which then need only genes and `build`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import nn

from evolve.core import DataInfo, Genome, NeuralSpace
from evolve.core.memo import BoundedCache
from evolve.core.transfer import Copy, Span, Transfer
from evolve.settings import Settings
from evolve_spaces.flops import FlopCounter
from evolve_spaces.parts.matching import centred
from evolve_spaces.tracing import Trace, Tracer


def count_cost(model: nn.Module, shape: tuple[int, ...]) -> dict[str, int]:
    """Count the `params` of a model on the meta device, and its `flops` for one input."""
    with FlopCounter() as counter:
        model.eval()(torch.empty(1, *shape, device="meta"))
    params = sum(parameter.numel() for parameter in model.parameters())
    return counter.count.cost() | {"params": params}


class Tensors(NamedTuple):
    """The shapes in a model's `state_dict`, and which of them are parameters."""

    shapes: dict[str, torch.Size]
    parameters: frozenset[str]

    @classmethod
    def of(cls, model: nn.Module) -> Tensors:
        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        return cls(shapes, frozenset(name for name, _ in model.named_parameters()))


def transfer_by_name(old: Tensors, new: Tensors, resize: bool = True) -> Transfer:
    """Plan to copy each donor tensor in `old` to the child tensor of the same name in `new`.

    If the shapes differ, the tensor is skipped or, with `resize`, gives its leading channels and
    its kernel's centre.
    """
    copies = {
        name: Copy(name, tuple(map(_overlap, range(len(shape)), shape, before)))
        for name, shape in new.shapes.items()
        if shape
        and len(before := old.shapes.get(name, ())) == len(shape)
        and (resize or before == shape)
    }
    copied = sum(copy.size for name, copy in copies.items() if name in new.parameters)
    total = sum(new.shapes[name].numel() for name in new.parameters)
    return Transfer(copies, coverage=copied / max(total, 1))


class _Measurement(NamedTuple):
    cost: dict[str, int]
    tensors: Tensors


class ModuleSpace(NeuralSpace):
    """A base class for a space of torch modules, whose subclass gives `genes` and `build`.

    It counts cost with a forward pass on the meta device, and inherits weights by tracing child and
    donor. To choose yourself which slices a child takes, override `transfer`.
    """

    def __init__(self, settings: Settings, data: DataInfo) -> None:
        super().__init__(settings, data)
        self._measured: dict[str, _Measurement] = BoundedCache(20_000)
        self._tracer = Tracer()

    def example(self) -> torch.Tensor:
        """Return a batch of one all-zero input, of the data's shape and type."""
        dtype = getattr(torch, self.data.tensor_dtype or "float32")
        return torch.zeros(1, *self.data.input_shape, dtype=dtype)

    def trace(self, genome: Genome) -> Trace:
        """Build the genome's network, and record one forward pass over the example input."""
        return self._tracer.trace(lambda: self.build(genome), self.example())

    def _measurement(self, genome: Genome) -> _Measurement:
        architecture = {n: v for n, v in genome.items() if not n.startswith("train.")}
        key = json.dumps(architecture, sort_keys=True)
        if key not in self._measured:
            traced = self.trace(genome)
            self._measured[key] = _Measurement(traced.cost(), Tensors.of(traced.model))
        return self._measured[key]

    def cost(self, genome: Genome) -> Mapping[str, float]:
        return self._measurement(genome).cost

    def traced_on(self) -> torch.Tensor | None:
        if type(self).transfer is not ModuleSpace.transfer:
            return None
        batch, generator = torch.cat([self.example()] * 8), torch.Generator().manual_seed(0)
        return batch.normal_(generator=generator) if batch.is_floating_point() else batch

    def transfer(self, donor: Genome, child: Genome) -> Transfer:
        return transfer_by_name(self._measurement(donor).tensors, self._measurement(child).tensors)


def _overlap(axis: int, child: int, donor: int) -> tuple[Span, ...]:
    return (Span(0, 0, min(child, donor)),) if axis < 2 else centred(child, donor)
