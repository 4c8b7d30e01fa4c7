"""A model as one ONNX file, with its card in the metadata."""

from __future__ import annotations

import importlib
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from evolve.errors import UsageError, missing_extra
from evolve_trainers.export.card import ModelCard

_CARD_KEY = "evolve"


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
    chatty = logging.getLogger("torch.onnx")
    level = chatty.level
    chatty.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(model, inputs, dynamo=True, verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"torch cannot turn this network into ONNX: {reason}. Use --format safetensors."
        ) from None
    finally:
        chatty.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props[_CARD_KEY] = card.model_dump_json()
    path.write_bytes(program.model_proto.SerializeToString())


def read_onnx(path: Path) -> tuple[ModelCard, Callable[[Tensor], Tensor]]:
    """The file's card, and a function from inputs to logits that onnxruntime computes."""
    runtime = need("onnxruntime")
    try:
        session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
        stored = session.get_modelmeta().custom_metadata_map[_CARD_KEY]
    except Exception:  # onnxruntime's errors share no narrower base
        raise UsageError(
            f"{path} is not an ONNX file from `evolve export`. Export the model again."
        ) from None

    def run(inputs: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"inputs": inputs.contiguous().numpy()})[0])

    return ModelCard.parse(stored, path), run
