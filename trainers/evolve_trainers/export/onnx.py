"""Write and read a model as one ONNX file, with its description in the metadata."""

from __future__ import annotations

import importlib
import io
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from evolve.errors import UsageError, missing_extra
from evolve.sweeps.example import Arguments
from evolve.sweeps.packing import arguments_for, made_up_batch
from evolve_trainers.export.card import ModelCard
from evolve_trainers.weights.examples import run, tensors_in

CARD_KEY = "evolve"


def need(module: str) -> Any:
    """Import one of the `onnx` extra's modules, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra("onnx", "ONNX") from None


def write_onnx(model: nn.Module, card: ModelCard, path: Path) -> None:
    """Export the model to an ONNX file that takes `inputs` of any batch size.

    The output is called `logits`, or for a user's own task `outputs`.
    """
    if form := card.data.input_form:
        arguments = arguments_for(model, form, made_up_batch(form, card.data.tensor_dtype, 2))
        names = _output_names(run(model, arguments))
        return convert_with_any_batch(model, arguments, card, path, output_names=names)
    dtype = getattr(torch, card.data.tensor_dtype or "float32")
    example = torch.zeros(2, *card.data.input_shape, dtype=dtype)
    if card.inputs == "text":
        example = model.network.encode(["a", "a b c"])  # type: ignore[operator, union-attr]
    names = ["logits"]
    if card.inputs == "tensors":
        names = _output_names(run(model, Arguments((example,), {})))
    options = {"input_names": ["inputs"], "output_names": names}
    return convert(model, (example,), card, path, dynamic_shapes=({0: "batch"},), **options)


def _output_names(output: Any, name: str = "outputs") -> list[str]:
    """Name each tensor of a model's output by its path, such as `outputs.0` or `outputs.mean`."""
    if not isinstance(output, Mapping | tuple | list):
        return [name] * isinstance(output, Tensor)
    parts = output.items() if isinstance(output, Mapping) else enumerate(output)
    return [found for key, part in parts for found in _output_names(part, f"{name}.{key}")]


def convert_with_any_batch(
    model: nn.Module, arguments: Arguments, card: BaseModel, path: Path, **options: Any
) -> None:
    """Write a graph whose inputs are named as the arguments of `forward`, with any batch size."""
    shapes = torch.export.ShapesCollection()
    for tensor in tensors_in(arguments):
        shapes[tensor] = {0: torch.export.Dim.AUTO} if tensor.dim() else {}
    positional, named = arguments
    dynamic = shapes.dynamic_shapes(model, positional, named)
    convert(model, positional, card, path, kwargs=named, dynamic_shapes=dynamic, **options)


def convert(
    model: nn.Module, inputs: tuple[Any, ...], card: BaseModel, path: Path, **options: Any
) -> None:
    """Write the model as an ONNX file with its card. `options` go to `torch.onnx.export`."""
    program = _program(model, inputs, **options)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props[CARD_KEY] = card.model_dump_json()
    path.write_bytes(program.model_proto.SerializeToString())


def _program(model: nn.Module, inputs: tuple[Any, ...], **options: Any) -> Any:
    chatty = logging.getLogger("torch.onnx")
    level = chatty.level
    chatty.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(model, inputs, dynamo=True, verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"torch cannot turn this network into ONNX: {reason}. Use --format safetensors."
        ) from None
    finally:
        chatty.setLevel(level)


def traced(model: nn.Module, example: Tensor) -> bytes:
    """Trace the model into an ONNX graph for timing, ten times as fast as `convert` would."""
    need("onnx")
    file: Any = io.BytesIO()
    options: dict[str, Any] = {"input_names": ["inputs"], "dynamic_axes": {"inputs": {0: "batch"}}}
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (example,), file, dynamo=False, **options)
    except torch.onnx.errors.UnsupportedOperatorError:  # the tracer supports fewer operators
        program = _program(model, (example,), input_names=["inputs"])
        return bytes(program.model_proto.SerializeToString())
    return bytes(file.getvalue())


class Session:
    """Runs an ONNX graph on the CPU. Calling it with inputs returns the graph's first output."""

    def __init__(self, graph: bytes, threads: int = 0) -> None:
        """Load a graph. With 0 threads it uses every core."""
        runtime = need("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self._session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"inputs": inputs.contiguous().numpy()})[0])

    def card(self) -> str:
        return str(self._session.get_modelmeta().custom_metadata_map[CARD_KEY])


def read_onnx(path: Path) -> tuple[ModelCard, Session]:
    need("onnxruntime")
    try:
        session = Session(path.read_bytes())
        stored = session.card()
    except Exception:  # onnxruntime's errors share no narrower base
        raise UsageError(
            f"{path} is not an ONNX file from `evolve export`. Export the model again."
        ) from None
    return ModelCard.parse(stored, path), session
