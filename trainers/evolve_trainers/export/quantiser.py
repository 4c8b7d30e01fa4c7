"""Rewrite chosen layers of an ONNX graph to compute in int8.

Convolutions are quantised statically, with ranges from a calibration. Matrix products are
quantised dynamically, and embedding tables row by row. ONNX Runtime's own tools write the same
operators, but take seconds for each choice of layers, and a search tries hundreds of those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from evolve_trainers.export.deployed import Inputs
from evolve_trainers.export.onnx import Graph, Session, need

Array = NDArray[Any]
Node = Any

LARGEST_WEIGHT = 64
"""Weights use 7 bits, like ONNX Runtime's `reduce_range`. A CPU without VNNI adds two products in
16 bits, which larger weights would overflow, and it would then give other answers."""
_LARGEST_BIAS = 2**30
_JOINING = ("Add", "Concat", "MaxPool", "AveragePool")
"""The operators without weights that stay in int8 when they lie between int8 convolutions."""
_ABSORBED = ("Relu", "Clip")
"""The activations that the range of a quantised output applies at no cost."""
_LOWEST_INPUT = {("HardSwish",): -3.0, ("Mul", "Sigmoid"): -8.0}
"""By the operators that read a tensor (hard swish, SiLU), the value below which they give 0."""


class _Range(NamedTuple):
    """How a tensor of activations is stored in 8 bits, and the mean of each of its channels."""

    scale: Array
    zero: Array
    means: Array


class Quantiser:
    """Calibrates a graph once, and then makes copies with any choice of its `layers` in int8."""

    def __init__(self, graph: Graph, calibration: Sequence[Inputs], is_classifier: bool) -> None:
        """A classifier's head stays in float, and so does the resizing of its images."""
        self._onnx, self._model, self._nodes = need("onnx"), graph, list(graph.graph.node)
        self._constants = {tensor.name: tensor for tensor in graph.graph.initializer}
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in self._nodes:
            if node.op_type == "Identity" and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]
            for name in node.input:
                self._readers[name].append(node)
        layers = [number for number, node in enumerate(self._nodes) if self._has_weights(node)]
        self._weights = sum(map(self._size, layers))
        heads = self._last(layers) if is_classifier else []
        self.head_inputs: list[str] = [self._nodes[number].input[0] for number in heads]
        """The names of the tensors that a classifier's last layers read."""
        convolutions = [number for number in layers if self._nodes[number].op_type == "Conv"]
        first = convolutions[0] if convolutions and is_classifier else 0
        resizing = [n for n in layers if n < first and self._nodes[n].op_type == "MatMul"]
        # A transformer's few convolutions gain little, and its activations have outliers.
        is_transformer = any(node.op_type == "LayerNormalization" for node in self._nodes)
        kept = {*heads, *resizing, *(convolutions if is_transformer else ())}
        self.layers = [number for number in layers if number not in kept]
        """The numbers of the nodes that can be quantised, in the order in which they run."""
        self._ranges = self._calibrate(calibration) if set(convolutions) - kept else {}
        self._tensors_of = cache(self._quantise_weights)

    def share(self, chosen: Collection[int]) -> float:
        """Give the share of all layers' weights that the `chosen` ones hold."""
        return sum(map(self._size, chosen)) / max(self._weights, 1)

    def graph(self, chosen: Collection[int]) -> Graph:
        """Make a copy of the graph in which the `chosen` layers compute in int8."""
        writer, absorbed = _Writer(self._onnx, self._ranges), set[str]()
        for number, original in enumerate(self._nodes):
            node = self._onnx.NodeProto()
            node.CopyFrom(original)
            if number in chosen:
                writer.constants += self._tensors_of(number)
            if number in chosen and node.op_type != "Conv":
                writer.add_dynamic_layer(node)
                continue
            if number in chosen or (self._joins(node) and writer.has_int8_inputs(node)):
                absorbed.add(self._end(node))
                writer.read_int8(node)
            writer.add(node, in_int8=bool(node.output) and node.output[0] in absorbed)
        old, used = self._model.graph, set(_names_read(writer.nodes))
        used |= {port.name for port in old.output}
        constants = [tensor for tensor in old.initializer if tensor.name in used] + writer.constants
        body = self._onnx.helper.make_graph(
            writer.nodes, old.name, old.input, old.output, constants
        )
        versions = {"ir_version": self._model.ir_version, "opset_imports": self._model.opset_import}
        return self._onnx.helper.make_model(body, functions=self._model.functions, **versions)

    def graph_like(self, other: Quantiser, chosen: Collection[int]) -> Graph:
        """Quantise the layers that were `chosen` in another graph of the same architecture.

        Their nodes' numbers may differ, since an exporter merges constants that are equal.
        """
        pairs = zip(self.layers, other.layers, strict=True)
        return self.graph({own for own, theirs in pairs if theirs in chosen})

    def _has_weights(self, node: Node) -> bool:
        """Tell whether a node is a layer with constant float weights, in a form that is handled."""
        if node.op_type not in ("Conv", "MatMul", "Gemm", "Gather"):
            return False
        weight, options = self._constants.get(_weight_name(node)), _attributes(node)
        if weight is None or weight.data_type != self._onnx.TensorProto.FLOAT:
            return False
        if node.op_type == "Conv":
            return all(name in self._constants for name in node.input[2:])
        plain = options.get("alpha", 1) == options.get("beta", 1) == 1
        return (
            plain and len(weight.dims) == 2 and not (options.get("transA") or options.get("axis"))
        )

    def _size(self, number: int) -> int:
        return int(np.prod(self._constants[_weight_name(self._nodes[number])].dims))

    def _last(self, layers: Sequence[int]) -> list[int]:
        """List the layers whose outputs reach the graph's outputs without passing another."""
        wanted, last = {port.name for port in self._model.graph.output}, []
        for number, node in reversed(list(enumerate(self._nodes))):
            if wanted.isdisjoint(node.output) or node.op_type == "Shape":
                continue
            if number in layers:
                last.append(number)
            else:
                wanted.update(node.input)
        return last[::-1]

    def _end(self, node: Node) -> str:
        """Name the tensor in which an int8 node's result is stored, after any activation."""
        readers = self._readers[node.output[0]]
        absorbs = len(readers) == 1 and readers[0].op_type in _ABSORBED
        return str((readers[0] if absorbs and node.op_type in ("Conv", "Add") else node).output[0])

    def _joins(self, node: Node) -> bool:
        return node.op_type in _JOINING and self._end(node) in self._ranges

    def _calibrate(self, batches: Sequence[Inputs]) -> dict[str, _Range]:
        """Find the range of each tensor that an int8 node may read or write.

        It is the mean of the batches' extremes, so that one outlier does not widen it.
        """
        names: dict[str, None] = {}
        for number, node in enumerate(self._nodes):
            if node.op_type == "Conv" and number in self.layers:
                names |= dict.fromkeys([node.input[0], self._end(node)])
            elif node.op_type in _JOINING and all(name in names for name in node.input):
                names[self._end(node)] = None
        session = Session(with_outputs(self._model, names), torch.get_num_threads())
        seen = [[*map(_statistics, session.outputs(batch))] for batch in batches]
        ranges = {}
        for name, found in zip(names, zip(*seen, strict=True), strict=True):
            low, high, means = (np.mean(values, axis=0) for values in zip(*found, strict=True))
            readers = tuple(sorted(reader.op_type for reader in self._readers[name]))
            low = min(max(low, _LOWEST_INPUT.get(readers, -np.inf)), 0)
            scale = max((max(high, 0) - low) / 255, 1e-12)
            zero = np.array(np.round(-low / scale), np.uint8)
            ranges[name] = _Range(np.array(scale, np.float32), zero, means)
        for node in self._nodes:  # a maximum is taken in int8 only if the range stays the same
            if node.op_type == "MaxPool" and {node.input[0], node.output[0]} <= ranges.keys():
                means = ranges[node.output[0]].means
                ranges[node.output[0]] = ranges[node.input[0]]._replace(means=means)
        return ranges

    def _quantise_weights(self, number: int) -> list[Any]:
        """Make a layer's int8 constants, with a scale for each of its output channels."""
        node, as_array = self._nodes[number], self._onnx.numpy_helper.to_array
        weight = as_array(self._constants[_weight_name(node)])
        if node.op_type == "Conv":
            bias = as_array(self._constants[node.input[2]]) if node.input[2:] else 0.0
            arrays = _convolution(weight, bias, self._ranges[node.input[0]])
        elif node.op_type == "Gather":
            rounded, scale = _rounded(weight)
            arrays = {"weight": rounded, "weight_scale": scale[:, None]}
        else:
            rounded, scale = _rounded(weight if _attributes(node).get("transB") else weight.T)
            zeros = np.zeros(len(scale), np.int8)
            arrays = {"weight": rounded.T, "weight_scale": scale, "weight_zero": zeros}
        make = self._onnx.numpy_helper.from_array
        return [make(array, f"{node.output[0]}:{name}") for name, array in arrays.items()]


class _Writer:
    """Collects the nodes and the new constants of a quantised graph."""

    def __init__(self, onnx: Any, ranges: dict[str, _Range]) -> None:
        self._onnx, self._ranges = onnx, ranges
        self.nodes: list[Node] = []
        self.constants: list[Any] = []
        self._rounded: dict[str, str] = {}
        """For each tensor that has been rounded to int8, the name of its rounded values."""
        self._dynamic: set[str] = set()

    def _emit(self, operator: str, inputs: Sequence[str], *outputs: str, **options: Any) -> str:
        self.nodes.append(self._onnx.helper.make_node(operator, inputs, outputs, **options))
        return outputs[0]

    def _round(self, name: str, source: str, target: str) -> None:
        """Quantise and dequantise a tensor. ONNX Runtime fuses such pairs into int8 operators."""
        scale, zero = f"{name}:scale", f"{name}:zero"
        make, known = self._onnx.numpy_helper.from_array, self._ranges[name]
        self.constants += [make(known.scale, scale), make(known.zero, zero)]
        stored = self._emit("QuantizeLinear", [source, scale, zero], f"{name}:int8")
        self._rounded[name] = self._emit("DequantizeLinear", [stored, scale, zero], target)

    def add(self, node: Node, in_int8: bool) -> None:
        self.nodes.append(node)
        if in_int8:
            name = node.output[0]
            node.output[0] = f"{name}:float"
            self._round(name, node.output[0], name)

    def has_int8_inputs(self, node: Node) -> bool:
        """Tell whether all inputs exist in int8, and at least one was computed in int8."""
        found = [self._rounded.get(name) for name in node.input]
        return all(found) and any(one == name for one, name in zip(found, node.input, strict=True))

    def read_int8(self, node: Node) -> None:
        """Make a convolution or a joining node read rounded activations and int8 weights."""
        is_convolution, own = node.op_type == "Conv", node.output[0]
        for place, name in enumerate(node.input[:1] if is_convolution else node.input):
            if name not in self._rounded:
                self._round(name, name, f"{name}:rounded")
            node.input[place] = self._rounded[name]
        if is_convolution:
            del node.input[1:]
            for name in (f"{own}:weight", f"{own}:bias"):
                stored = [name, f"{name}_scale", f"{name}_zero"]
                node.input.append(self._emit("DequantizeLinear", stored, f"{name}_float", axis=0))

    def add_dynamic_layer(self, node: Node) -> None:
        """Add an embedding, or a matrix product whose input's range is found as it runs."""
        own, real = node.output[0], self._onnx.TensorProto.FLOAT
        weight, scale, biases = f"{own}:weight", f"{own}:weight_scale", node.input[2:]
        if node.op_type == "Gather":
            whole = self._emit("Gather", [weight, node.input[1]], f"{own}:whole")
            scale = self._emit("Gather", [scale, node.input[1]], f"{own}:scales")
        else:
            read = [f"{node.input[0]}:dynamic{part}" for part in ("", "_scale", "_zero")]
            if node.input[0] not in self._dynamic:
                self._dynamic.add(node.input[0])
                self._emit("DynamicQuantizeLinear", node.input[:1], *read)
            factors = [read[0], weight, read[2], f"{weight}_zero"]
            whole = self._emit("MatMulInteger", factors, f"{own}:whole")
            scale = self._emit("Mul", [read[1], scale], f"{own}:scales")
        unscaled = self._emit("Cast", [whole], f"{own}:unscaled", to=real)
        product = self._emit("Mul", [unscaled, scale], f"{own}:product" if biases else own)
        if biases:
            self._emit("Add", [product, *biases], own)


def with_outputs(graph: Graph, names: Iterable[str]) -> Graph:
    """Copy a graph, with the float tensors of these names as its only outputs."""
    onnx = need("onnx")
    copy = onnx.ModelProto()
    copy.CopyFrom(graph)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return copy


def is_dynamic(graph: Graph) -> bool:
    """Tell whether the graph's answer for one example depends on the others in its batch."""
    return any(node.op_type == "DynamicQuantizeLinear" for node in graph.graph.node)


def _statistics(maps: torch.Tensor) -> tuple[float, float, Array]:
    low, high = torch.aminmax(maps)
    return float(low), float(high), maps.flatten(2).mean(dim=(0, 2)).numpy()


def _rounded(weight: Array, least_scale: Array | float = 0.0) -> tuple[Array, Array]:
    """Round weights to int8, and return them with the scale of each slice along the first axis."""
    rows = weight.reshape(len(weight), -1)
    scale = np.maximum(np.abs(rows).max(axis=1) / LARGEST_WEIGHT, least_scale).clip(min=1e-12)
    scale = scale.astype(np.float32)
    return np.rint(rows / scale[:, None]).astype(np.int8).reshape(weight.shape), scale


def _convolution(weight: Array, bias: Array | float, read: _Range) -> dict[str, Array]:
    """Quantise a convolution. Its bias cancels the mean rounding error (Nagel et al., 2019)."""
    rounded, scale = _rounded(weight, np.abs(bias) / (read.scale * _LARGEST_BIAS))
    kernels = (len(weight), weight.shape[1], -1)
    errors = weight.reshape(kernels).sum(2) - rounded.reshape(kernels).sum(2) * scale[:, None]
    means = read.means.reshape(-1, 1, weight.shape[1])  # a row for each group
    bias = bias + (errors.reshape(len(means), -1, weight.shape[1]) * means).sum(axis=2).ravel()
    return {
        "weight": rounded,
        "weight_scale": scale,
        "weight_zero": np.zeros(len(scale), np.int8),
        "bias": np.rint(bias / (scale * read.scale)).astype(np.int32),
        "bias_scale": scale * read.scale,
        "bias_zero": np.zeros(len(scale), np.int32),
    }


def _weight_name(node: Node) -> str:
    return str(node.input[0 if node.op_type == "Gather" else 1])


def _attributes(node: Node) -> dict[str, Any]:
    return {one.name: need("onnx").helper.get_attribute_value(one) for one in node.attribute}


def _names_read(nodes: Iterable[Node]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:  # the bodies of If and Loop
            yield from _names_read(attribute.g.node)
