"""Run an ONNX graph in ONNX Runtime, and read the file of an exported model."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor

from evolve.errors import UsageError, missing_extra
from evolve_trainers.export.card import ModelCard

CARD_KEY = "evolve"
Graph: TypeAlias = Any
"""An `onnx.ModelProto`. That package is optional, and is imported only when it is needed."""


def need(module: str) -> Any:
    """Import one of the `onnx` extra's modules, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing_extra("onnx", "ONNX") from None


class Session:
    """Runs an ONNX graph on the CPU. Calling it with inputs returns the graph's first output."""

    def __init__(self, graph: Graph | bytes, threads: int = 0) -> None:
        """Load a graph, or a file's content. With 0 threads it uses every core."""
        runtime = need("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        content = graph if isinstance(graph, bytes) else graph.SerializeToString()
        self._session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.input_names: list[str] = [port.name for port in self._session.get_inputs()]

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.outputs(inputs)[0]

    def outputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Run the graph on its inputs, given in order, and return all its outputs."""
        return list(map(torch.from_numpy, self.bound(inputs)()))

    def bound(self, inputs: Sequence[Tensor]) -> Callable[[], list[Any]]:
        """Make a function that runs the graph on these inputs, and converts nothing as it runs."""
        arrays = (tensor.contiguous().numpy() for tensor in inputs)
        return partial(self._session.run, None, dict(zip(self.input_names, arrays, strict=True)))

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)


def read_onnx(path: Path) -> tuple[ModelCard, Session]:
    need("onnxruntime")
    try:
        session = Session(path.read_bytes())
        stored = session.metadata[CARD_KEY]
    except Exception:  # onnxruntime's errors share no narrower base
        raise UsageError(
            f"{path} is not an ONNX file from `evolve export`. Export the model again."
        ) from None
    return ModelCard.parse(stored, path), session
