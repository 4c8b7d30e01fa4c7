"""A network cut after each of its layers, and any run of the pieces computed alone."""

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
    """Why a network is no chain of layers."""


class _Reached(Exception):
    """Cuts a forward pass short at a stage's last layer."""


class _Output(NamedTuple):
    """The form of what a module gives for one example."""

    shape: torch.Size
    layout: torch.memory_format
    rest: tuple[None, ...] | None
    """What follows the tensor, if it comes in a tuple."""

    def holding(self, tensor: Tensor) -> Any:
        return tensor if self.rest is None else (tensor, *self.rest)


def absent(like: Tensor, device: torch.device) -> Tensor:
    """Stands for another rank's tensor. It takes no memory, and spoils whatever reads it."""
    return torch.full((), math.nan, dtype=like.dtype, device=device).expand(like.shape)


class Segments:
    """Segment `n` ends with layer `n`, and the last is what follows the layers.

    The model's own `forward` runs on every stage, so masks and the like are made as its author
    wrote. Earlier modules are skipped, and the layer before the stage gives what was received.
    """

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        """Watches one forward pass, which changes nothing. It holds for inputs of that shape."""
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
        """The segment of each parameter and buffer."""
        for name, parameter in model.named_parameters(remove_duplicate=False):
            self.homes[name] = uses.first.get(id(parameter), len(self.layers))
            self.sizes[self.homes[name]] += parameter.numel()
        for name, _ in model.named_buffers(remove_duplicate=False):
            self.homes[name] = ended_in.get(model.get_submodule(name.rpartition(".")[0]), 0)

    def __len__(self) -> int:
        return len(self.layers) + 1

    def shape(self, segment: int) -> torch.Size:
        """Of what a segment gives for one example."""
        output = self._outputs[(*self.layers, self._model)[segment]]
        assert output is not None
        return output.shape

    def run(self, span: range, inputs: Tensor, received: Tensor | None = None) -> Tensor:
        """What these segments make of the network's inputs, and of the output of those before."""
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
    """None, unless it is a single tensor with a row for each example."""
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
