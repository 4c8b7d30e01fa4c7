"""A model as one ONNX file, with its card in the metadata."""

from __future__ import annotations

import importlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from evolve.errors import UsageError, missing_extra
from evolve_trainers.export.card import ModelCard

CARD_KEY = "evolve"


def need(module: str) -> Any:
    """One of the `onnx` extra's modules."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra("onnx", "ONNX") from None


def write_onnx(model: nn.Module, card: ModelCard, path: Path) -> None:
    """The graph has the input `inputs`, of any batch size, and gives `logits` or `outputs`."""
    dtype = getattr(torch, card.data.tensor_dtype or "float32")
    example = torch.zeros(2, *card.data.input_shape, dtype=dtype)
    if card.inputs == "text":
        example = model.network.encode(["a", "a b c"])  # type: ignore[operator, union-attr]
    names = {"input_names": ["inputs"]}
    names["output_names"] = ["outputs" if card.inputs == "tensors" else "logits"]
    convert(model, (example,), card, path, dynamic_shapes=({0: "batch"},), **names)


def convert(
    model: nn.Module, inputs: tuple[Any, ...], card: BaseModel, path: Path, **options: Any
) -> None:
    """`options` are those of `torch.onnx.export`."""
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
    """The graph to time. Tracing takes a tenth as long as `convert`, and gives the same work."""
    need("onnx")
    file: Any = io.BytesIO()
    options: dict[str, Any] = {"input_names": ["inputs"], "dynamic_axes": {"inputs": {0: "batch"}}}
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (example,), file, dynamo=False, **options)
    except torch.onnx.errors.UnsupportedOperatorError:  # the tracer knows fewer
        program = _program(model, (example,), input_names=["inputs"])
        return bytes(program.model_proto.SerializeToString())
    return bytes(file.getvalue())


class Session:
    """A graph in ONNX Runtime on the CPU, as a function from inputs to its first output."""

    def __init__(self, graph: bytes, threads: int = 0) -> None:
        """By default it takes every core."""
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
