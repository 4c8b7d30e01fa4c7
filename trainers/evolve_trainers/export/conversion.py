"""Convert a wrapped network to an ONNX graph that takes batches of any size."""

from __future__ import annotations

import io
import logging
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from evolve.errors import UsageError
from evolve_trainers.export.deployed import Deployed, Inputs
from evolve_trainers.export.onnx import Graph, Session, need

_OPSET = 18
_AXES = ("batch", "length")
_converting = threading.Lock()
"""Makes inline workers take turns, since torch's exporters keep process-wide state."""


def convert(model: Deployed) -> Graph:
    """Convert the model by tracing it if that gives the right answers, or else by `torch.export`.

    Tracing is some ten times quicker, which lets a search convert each of its networks.
    """
    need("onnx")
    with _converting, warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        with suppress(Exception):  # the tracer lacks some operators, and torch may drop it
            return _traced(model)
        graph = _exported(model)
        _check_other_batch(model, graph)
        return graph


def _traced(model: Deployed) -> Graph:
    """Trace the model, and raise an exception unless the graph is right for other inputs too."""
    first, second = model.examples()
    with torch.no_grad():
        before, after = (model(*(t.clone() for t in inputs)) for inputs in (first, second))
    names = (*model.input_names, *model.output_names)
    shapes = dict(zip(names, map(_shape, (*first, *before), (*second, *after)), strict=True))
    varying = {
        name: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
        for name, shape in shapes.items()
    }
    if not model.is_classifier:  # a user's code may branch on values, which a trace would freeze
        warnings.simplefilter("error", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        warnings.filterwarnings("ignore", module=r"torch\.")
    file: Any = io.BytesIO()
    with torch.enable_grad():  # or else torch's transformer layers use an opaque fused kernel
        options = {"dynamic_axes": varying, "opset_version": _OPSET, **_names(model)}
        torch.onnx.export(model, first, file, dynamo=False, **options)
    onnx = need("onnx")
    graph = onnx.load_from_string(file.getvalue())
    # The tracer drops unused inputs, and leaves most sizes of the outputs unknown.
    for ports, tensors, named in (
        (graph.graph.input, first, model.input_names),
        (graph.graph.output, before, model.output_names),
    ):
        kinds = (onnx.helper.np_dtype_to_tensor_dtype(t.numpy().dtype) for t in tensors)
        del ports[:]
        ports.extend(map(onnx.helper.make_tensor_value_info, named, kinds, map(shapes.get, named)))
    _check(Session(graph, torch.get_num_threads()).outputs(second), after)
    return graph


def _shape(first: Tensor, second: Tensor) -> list[int | str]:
    """Give the shape that two tensors share, with a name for each axis in which they differ."""
    sizes = enumerate(zip(first.shape, second.shape, strict=True))
    return [one if one == other else _axis_name(axis) for axis, (one, other) in sizes]


def _axis_name(axis: int) -> str:
    return _AXES[axis] if axis < len(_AXES) else f"axis{axis}"


def _check(found: Sequence[Tensor], expected: Inputs) -> None:
    for one, other in zip(found, expected, strict=True):
        allowed = 1e-3 * float(other.double().abs().max()) + 1e-6
        torch.testing.assert_close(one, other, rtol=0, atol=allowed)


class _Listed(nn.Module):
    """Takes a model's inputs as one tuple, since `torch.export` fails on a `forward(*inputs)`."""

    def __init__(self, model: Deployed) -> None:
        super().__init__()
        self.model = model

    def forward(self, tensors: Inputs) -> Any:
        return self.model(*tensors)


def _exported(model: Deployed) -> Graph:
    need("onnxscript")
    first, second = model.examples()
    listed, shapes = _Listed(model), torch.export.ShapesCollection()
    for tensor, other in zip(first, second, strict=True):
        sizes = enumerate(_shape(tensor, other))
        shapes[tensor] = {n: torch.export.Dim.AUTO for n, s in sizes if not n or isinstance(s, str)}
    options = {"dynamic_shapes": shapes.dynamic_shapes(listed, (first,)), **_names(model)}
    chatty = logging.getLogger("torch.onnx")
    level = chatty.level
    chatty.setLevel(logging.ERROR)
    try:
        program: Any = torch.onnx.export(listed, (first,), dynamo=True, verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"torch cannot turn this network into ONNX: {reason}. Use --format safetensors."
        ) from None
    finally:
        chatty.setLevel(level)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    graph = program.model_proto
    sizes = graph.graph.input[0].type.tensor_type.shape.dim
    names = {size.dim_param: _axis_name(axis) for axis, size in enumerate(sizes) if size.dim_param}
    for tensor in (*graph.graph.input, *graph.graph.output, *graph.graph.value_info):
        for size in tensor.type.tensor_type.shape.dim:
            if size.dim_param in names:
                size.dim_param = names[size.dim_param]
    return graph


@torch.no_grad()
def _check_other_batch(model: Deployed, graph: Graph) -> None:
    """Refuse a graph in which torch has frozen the batch size without saying so."""
    inputs = model.examples()[1]
    try:
        expected = model(*(tensor.clone() for tensor in inputs))
        _check(model(*(tensor.clone() for tensor in inputs)), expected)
    except Exception:  # the model itself is random, or takes only one size
        return
    try:
        _check(Session(graph, torch.get_num_threads()).outputs(inputs), expected)
    except Exception as error:  # onnxruntime's errors share no narrower base
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"This network's ONNX graph is wrong for a batch of another size ({reason}). If "
            "`forward` calls len(x), write x.shape[0]. Otherwise use --format safetensors."
        ) from None


def _names(model: Deployed) -> dict[str, Any]:
    return {"input_names": list(model.input_names), "output_names": list(model.output_names)}
