"""Wrap a network so that it has the inputs and outputs of its ONNX file.

A latency in ONNX Runtime, an int8 score and an export all start from these wrappers, and so they
describe the same graph.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from evolve.core import DataInfo
from evolve.sweeps.example import Arguments, dataclass_fields, restore
from evolve.sweeps.packing import arguments_for, made_up_batch
from evolve_trainers.export.standardised import Standardised
from evolve_trainers.weights.examples import as_arguments, map_tensors, run, tensors_in

Inputs = tuple[Tensor, ...]
"""One batch of a graph's inputs, in the graph's order."""
TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Deployed(nn.Module):
    """The base of wrappers whose `forward` takes named tensors and returns a tuple of them."""

    is_classifier: ClassVar[bool] = True
    input_names: tuple[str, ...]
    output_names: tuple[str, ...] = ("logits",)

    def examples(self) -> tuple[Inputs, Inputs]:
        """Make two batches of inputs, which differ in the size of every axis that may vary."""
        raise NotImplementedError

    def inputs_from(self, batch: Tensor) -> Inputs:
        """Convert a batch, as the training loop gives it to the network, to the graph's inputs."""
        raise NotImplementedError

    def timed_inputs(self, count: int) -> Inputs:
        """Make the batch of `count` examples on which the graph's latency is measured."""
        return with_rows(self.examples()[0], count)

    def output_from(self, outputs: list[Tensor]) -> Any:
        """Convert the graph's outputs to what the network itself returns."""
        return outputs[0]


class DeployedImages(Deployed):
    """An image classifier that takes pixels from 0 to 1, and standardises them itself."""

    input_names = ("inputs",)

    def __init__(self, network: nn.Module, data: DataInfo) -> None:
        super().__init__()
        self.model, self._shape = Standardised(network, data), data.input_shape

    def forward(self, images: Tensor) -> Inputs:
        return (self.model(images),)

    def examples(self) -> tuple[Inputs, Inputs]:
        images = torch.randn(3, *self._shape, generator=torch.Generator().manual_seed(0))
        return self.inputs_from(images[:2]), self.inputs_from(images)

    def inputs_from(self, batch: Tensor) -> Inputs:
        mean, std = self.model.mean, self.model.std
        return ((batch.float() * std + mean if len(mean) else batch).contiguous(),)


class DeployedTexts(Deployed):
    """A text classifier that takes what a Hugging Face tokenizer gives."""

    def __init__(self, network: Any, data: DataInfo) -> None:
        super().__init__()
        self.network: Any = network
        self.input_names = TEXT_INPUTS[:2] if data.pairs is False else TEXT_INPUTS

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor | None = None) -> Inputs:
        segments = torch.zeros_like(ids) if segments is None else segments
        return (self.network(torch.stack([ids.masked_fill(mask == 0, -1), segments], dim=2)),)

    def examples(self) -> tuple[Inputs, Inputs]:
        # Both have padding, or the model might be traced as if there could be none.
        encoded = self.network.encode(["a", "the film was very good", "not bad"])
        return self.inputs_from(encoded[:2, :-1]), self.inputs_from(encoded)

    def inputs_from(self, batch: Tensor) -> Inputs:
        ids, segments = batch.long().unbind(2)
        inputs = ids.clamp(min=0), (ids >= 0).long(), segments.clamp(min=0)
        return inputs[: len(self.input_names)]

    def timed_inputs(self, count: int) -> Inputs:
        return self.inputs_from(longest_texts(self.network, count))


class DeployedModule(Deployed):
    """A user's own module, with an input for each tensor in the arguments of its `forward`."""

    is_classifier = False

    def __init__(self, model: nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.model, self._arguments = model, arguments
        self._output = run(model, arguments)
        self.input_names = tuple(_argument_names(model, arguments))
        self.output_names = tuple(_paths(self._output, "outputs", "."))

    def forward(self, *inputs: Tensor) -> Inputs:
        positional, named = _refilled(self._arguments, inputs)
        return tuple(tensors_in(self.model(*positional, **named)))

    def examples(self) -> tuple[Inputs, Inputs]:
        given = tuple(tensors_in(self._arguments))
        rows = max(batch_size(given), 2)  # torch takes a size of 1 for a constant
        return with_rows(given, rows), with_rows(given, rows + 1)

    def output_from(self, outputs: list[Tensor]) -> Any:
        return _refilled(self._output, outputs)


class DeployedTask(DeployedModule):
    """A user's own module that evolve's loop has trained, on inputs that `data` describes."""

    def __init__(self, model: nn.Module, data: DataInfo) -> None:
        form, dtype = data.input_form, getattr(torch, data.tensor_dtype)
        if form:
            batch = made_up_batch(form, data.tensor_dtype, 2)
        else:
            batch = torch.rand(2, *data.input_shape, generator=torch.Generator().manual_seed(0))
        super().__init__(model, arguments_for(model, form, batch.to(dtype)))
        self._form = form
        self.input_names = self.input_names if form else ("inputs",)

    def inputs_from(self, batch: Tensor) -> Inputs:
        return tuple(tensors_in(arguments_for(self.model, self._form, batch)))


def deployed(network: nn.Module, kind: str, data: DataInfo) -> Deployed:
    """Wrap a network of the built-in trainer, whose inputs are `images`, `text` or `tensors`."""
    wrapper = {"images": DeployedImages, "text": DeployedTexts, "tensors": DeployedTask}[kind]
    wrapped: Deployed = wrapper(network.eval(), data)
    return wrapped.eval()


def made_up_arguments(model: nn.Module, described: str) -> Arguments:
    """Make arguments for the model that have the shapes and types of a sweep's `example`."""
    generator = torch.Generator().manual_seed(0)

    def tensor(dtype: str, shape: list[int]) -> Tensor:
        ones = torch.ones(shape, dtype=getattr(torch, dtype))
        return ones.normal_(generator=generator) if ones.is_floating_point() else ones

    return as_arguments(model, restore(described, tensor))


def longest_texts(network: Any, count: int) -> Tensor:
    """Encode `count` texts that have as many tokens as the text network ever reads."""
    encoded: Tensor = network.encode(["a " * network.max_length] * count)
    return encoded


def batch_size(inputs: Inputs) -> int:
    return next((len(tensor) for tensor in inputs if tensor.dim()), 1)


def with_rows(inputs: Inputs, count: int) -> Inputs:
    """Repeat or drop examples, so that the batch has `count`. Other tensors stay as they are."""
    rows = batch_size(inputs)
    chosen = torch.arange(count) % rows
    return tuple(t[chosen] if t.shape[:1] == (rows,) else t for t in inputs)


def _refilled(nest: Any, tensors: Inputs | list[Tensor]) -> Any:
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), nest)


def _argument_names(model: nn.Module, arguments: Arguments) -> Iterator[str]:
    """Name each tensor by its parameter of `forward`, and by its place in it, as in `batch_ids`."""
    try:
        bound = inspect.signature(model.forward).bind_partial(*arguments.positional).arguments
    except ValueError:  # a TorchScript method has no signature
        bound = {"args": arguments.positional}
    for name, value in (*bound.items(), *arguments.named.items()):
        yield from _paths(value, name, "_")


def _paths(value: Any, name: str, separator: str) -> Iterator[str]:
    """Name each tensor in a nest by its path, such as `outputs.0` or `outputs.mean`."""
    if isinstance(value, Tensor):
        yield name
        return
    parts: Mapping[Any, Any] = value if isinstance(value, Mapping) else dataclass_fields(value)
    for key, part in enumerate(value) if isinstance(value, tuple | list) else parts.items():
        yield from _paths(part, f"{name}{separator}{key}", separator)
