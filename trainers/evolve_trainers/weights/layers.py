"""Rules for the layers that are traced whole, since each device runs them with other operators.

Each rule takes the findings and then the torch function's own arguments, with a Value in the place
of each tensor. It returns a Value for each tensor in the function's result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from evolve_trainers.weights.axes import Axis, joined, unknown
from evolve_trainers.weights.layout import WeightNorm
from evolve_trainers.weights.operators import Findings
from evolve_trainers.weights.values import Value, broadcast


def _recurrent(found: Findings, x: Value, *args: Any) -> list[Value]:
    packed = isinstance(args[2], list)
    states, weights, _, depth, _, _, bidirectional = args[packed : packed + 7]
    states = states if isinstance(states, list) else [states]
    directions, each = 1 + bidirectional, len(weights) // depth // (1 + bidirectional)
    outputs = joined("product", [unknown(directions), states[0].axes[-1]])
    last = frozenset[str]()
    for place in range(depth * directions):
        inputs = x.axes[-1] if place < directions else outputs
        made = _step(found, inputs, states, weights[place * each : (place + 1) * each])
        last = made if place % directions == 0 else last | made
    found.note_layer(x, weights[0], None)
    ends = [Value(state.axes, last=last) for state in states]
    return [Value([*x.axes[:-1], outputs], last=last), *ends]


def _cell(found: Findings, x: Value, states: Any, *weights: Value | None) -> list[Value]:
    states = states if isinstance(states, list) else [states]
    last = _step(found, x.axes[-1], states, [weight for weight in weights if weight])
    return [Value([x.axes[0], state.axes[-1]], last=last) for state in states]


def _step(
    found: Findings, inputs: Axis, states: Sequence[Value], weights: Sequence[Value]
) -> frozenset[str]:
    """Couple one recurrent layer's weights, whose rows are a block of units for each gate."""
    hidden, cells = states[0].axes[-1], states[-1].axes[-1]
    rows = joined("product", [unknown(weights[0].axes[0].size // cells.size), cells])
    matrices = [weight for weight in weights if len(weight.axes) == 2]  # a third is a projection
    for weight, columns in zip(matrices, (inputs, hidden, cells), strict=False):
        weight.axes[1].couple(columns)
        found.note_reading(weight, weight.axes[1])
    if len(matrices) == 2:
        hidden.couple(cells)
    for weight in weights:
        weight.axes[0].couple(hidden if weight in matrices[2:] else rows)
    return frozenset[str]().union(*(weight.last for weight in weights))


def _attention(
    found: Findings, query: Value, key: Value, value: Value, *args: Any, **named: Any
) -> list[Value]:
    return [found.attention(query, key, value, args[0] if args else named.get("attn_mask"))]


def _instance_norm(found: Findings, x: Value, **named: Any) -> list[Value]:
    moments = named["running_mean"], named["running_var"]
    return [found.channel_norm(x, named["weight"], named["bias"], *moments)]


def _rms_norm(
    found: Findings, x: Value, _: Any, weight: Value | None = None, eps: Any = None
) -> list[Value]:
    return [found.layer_norm(x, weight, None)]


def _weight_norm(found: Findings, direction: Value, length: Value, dim: int = 0) -> list[Value]:
    broadcast([direction.axes, length.axes])
    if direction.weight and length.weight:
        found.weight_norms[direction.weight] = WeightNorm(length.weight, dim)
        found.scales.add(length.weight)
    return [replace(direction, last=length.last)]


def _pad(found: Findings, x: Value, pad: Sequence[int], *_: Any, **__: Any) -> list[Value]:
    return [found.pad(x, pad)]


RULES: dict[Any, Callable[..., list[Value]]] = {
    **dict.fromkeys([torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu], _recurrent),
    **dict.fromkeys([torch.lstm_cell, torch.gru_cell], _cell),
    **dict.fromkeys([torch.rnn_tanh_cell, torch.rnn_relu_cell], _cell),
    **dict.fromkeys([functional.rms_norm, torch.rms_norm], _rms_norm),
    functional.scaled_dot_product_attention: _attention,
    functional.instance_norm: _instance_norm,
    functional.pad: _pad,
    torch._weight_norm: _weight_norm,
    torch._cudnn_rnn_flatten_weight: lambda *_: [],  # it only moves weights in memory
}
