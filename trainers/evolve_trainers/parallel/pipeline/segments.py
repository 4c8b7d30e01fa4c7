"""Split a network into segments after each layer, and run any range of them alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evolve.plugins import FLOP_COUNTER, load_reference
from evolve_trainers.freezing.freezer import find_layers


class Inseparable(Exception):
    """Raised when a network cannot be split into a chain of layers, with the reason."""


class _Reached(Exception):
    """Raised to stop a forward pass once a stage's last layer has run."""


class _Output(NamedTuple):
    """The shape and memory layout of a module's output for one example."""

    shape: torch.Size
    layout: torch.memory_format
    rest: tuple[None, ...] | None
    """The Nones after the tensor if the module returns a tuple, or None for a bare tensor."""

    def holding(self, tensor: Tensor) -> Any:
        return tensor if self.rest is None else (tensor, *self.rest)


def absent(like: Tensor, device: torch.device) -> Tensor:
    """Make an all-NaN placeholder, which takes no memory, for a tensor that another rank holds."""
    return torch.full((), math.nan, dtype=like.dtype, device=device).expand(like.shape)


class Segments:
    """Splits a model into segments that can run alone: one for each layer, and one for the head.

    The model's own `forward` runs on every stage, so masks and the like are made as its author
    wrote. Earlier modules are skipped, and the layer before the stage gives what was received.
    """

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        """Find the segments from one forward pass. They are valid for inputs of that shape."""
        self._model, self.layers = model, find_layers(model)
        self._outputs: dict[nn.Module, _Output | None] = {}
        self._ended: list[nn.Module] = []
        uses, ended_in, counter = _Uses(), {}, load_reference(FLOP_COUNTER)()
        flops_so_far = [0] * len(self)

        def note(module: nn.Module, inputs: Any, output: Any) -> None:
            again = module in self._outputs
            self._outputs[module] = None if again else _form(output, len(example))
            self._ended.append(module)
            ended_in[module] = uses.segment
            flops_so_far[uses.segment] = counter.count.flops
            uses.segment += module in self.layers and not again

        with ExitStack() as hooks, _evaluating(model), torch.no_grad(), counter, uses:
            for module in model.modules():
                if next(module.parameters(), None) is not None or list(module.buffers(False)):
                    hooks.enter_context(module.register_forward_hook(note))
            model(example)
        if not self.layers or [m for m in self._ended if m in self.layers] != self.layers:
            raise Inseparable("it does not run a list of layers once each, in order")
        if not all(self._outputs[layer] for layer in self.layers):
            raise Inseparable("its layers hand on more than one tensor")
        self.flops = [end - start for start, end in itertools.pairwise([0, *flops_so_far])]
        self.sizes = [0] * len(self)
        self.homes: dict[str, int] = {}
        """The index of the segment that each parameter and buffer belongs to, by its name."""
        for name, parameter in model.named_parameters(remove_duplicate=False):
            self.homes[name] = uses.first.get(id(parameter), len(self.layers))
            self.sizes[self.homes[name]] += parameter.numel()
        for name, _ in model.named_buffers(remove_duplicate=False):
            self.homes[name] = ended_in.get(model.get_submodule(name.rpartition(".")[0]), 0)

    def __len__(self) -> int:
        return len(self.layers) + 1

    def shape(self, segment: int) -> torch.Size:
        """Return the shape of a segment's output for one example."""
        output = self._outputs[(*self.layers, self._model)[segment]]
        assert output is not None
        return output.shape

    def run(self, span: range, inputs: Tensor, received: Tensor | None = None) -> Tensor:
        """Run only the segments in `span`. `received` is the output of the segment before them."""
        results: list[Tensor] = []

        def stop(module: nn.Module, inputs: Any, output: Any) -> None:
            results.append(output[0] if isinstance(output, tuple) else output)
            raise _Reached

        with ExitStack() as stack, suppress(_Reached):
            if received is not None:
                stack.enter_context(self._skipping(self.layers[span.start - 1], received))
            if span.stop < len(self):
                stack.enter_context(self.layers[span.stop - 1].register_forward_hook(stop))
            results.append(self._model(inputs))
        return results[0]

    @contextmanager
    def _skipping(self, last: nn.Module, received: Tensor) -> Iterator[None]:
        def answer(module: nn.Module, output: _Output, /, *_: Any, **__: Any) -> Any:
            if module is last:  # a copy, since the next module may work in place
                return output.holding(received.clone(memory_format=output.layout))
            return output.holding(received.new_full((len(received), *output.shape), math.nan))

        own = {}
        for module in self._ended[: self._ended.index(last) + 1]:
            if (output := self._outputs[module]) is not None:
                own[module] = vars(module).get("forward")
                vars(module)["forward"] = partial(answer, module, output)
        try:
            yield
        finally:
            for module, forward in own.items():
                del vars(module)["forward"]
                if forward is not None:
                    vars(module)["forward"] = forward


class _Uses(TorchDispatchMode):
    """Notes the segment that first reads each parameter."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.segment = 0
        self.first: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for argument in tree_leaves((args, kwargs)):
            if isinstance(argument, nn.Parameter):
                self.first.setdefault(id(argument), self.segment)
        return result


def _form(output: Any, examples: int) -> _Output | None:
    """Describe a module's output, or return None unless it is one tensor of a row per example."""
    parts: Sequence[Any] = output if type(output) is tuple and output else [output]
    tensor, *rest = parts
    if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
        return None
    if tensor.shape[:1] != (examples,) or any(part is not None for part in rest):
        return None
    last = tensor.is_contiguous(memory_format=torch.channels_last)
    layout = torch.channels_last if last else torch.contiguous_format
    return _Output(tensor.shape[1:], layout, tuple(rest) if parts is output else None)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
