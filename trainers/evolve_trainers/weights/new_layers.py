"""Start the layers that a child has and its donor lacks, so that they change nothing at first."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from evolve_trainers.weights.examples import as_arguments, run
from evolve_trainers.weights.layout import Channels, Layout, tensors_of

_SILENT = 1e-6
"""The factor on a new branch's last weights. At exactly 0, a ReLU would block its gradient."""
_PASSING_GATES = {
    "LSTM": ([4.0, -4.0, 0.0, 4.0], 1.1),
    "GRU": ([0.0, -4.0, 0.0], 1.08),
    "RNN_TANH": ([0.0], 1.15),
    "RNN_RELU": ([0.0], 1.0),
}
"""The gate biases and input gain that make each kind of recurrent layer copy its input.

The biases open or close each gate to within 2%, and leave it a gradient. The gain makes up for that
and for the flattening of tanh.
"""


def start_new_layers(model: nn.Module, layout: Layout, new: set[str], example: Any) -> None:
    """Make a new branch add nothing, and a new layer on an old path pass its input on.

    `new` names the tensors that took nothing from the donor.
    """
    tensors, aside, silent = tensors_of(model), set[str](), set[str]()
    for branches in layout.junctions:
        if branch := next((b for b in branches if b.tensors and b.tensors <= new), None):
            aside |= branch.tensors
            silent |= branch.last
    for name in silent:
        tensors[name].mul_(_SILENT)
    norms, modules, on_path = [], dict(model.named_modules(remove_duplicate=False)), new - aside
    for path, layer in layout.layers.items():
        module = modules.get(path)
        passing = {key: name for key, name in layer.tensors.items() if name in on_path}
        weight = next(
            (n for k, n in passing.items() if k == "weight" or n in layout.weight_norms), ""
        )
        if "bias" in passing:
            tensors[passing["bias"]].zero_()
        if isinstance(module, nn.RNNBase):
            _pass_through_gates(
                module, {key: tensors[n] for key, n in passing.items()}, layer.first
            )
        elif weight and isinstance(module, _BatchNorm) and module.track_running_stats:
            norms.append(module)
        elif weight and isinstance(module, nn.Linear | _ConvNd):
            _pass_on(module, tensors[weight], layout.axes[weight][2:], layer.first)
            if norm := layout.weight_norms.get(weight):
                tensors[norm.length].copy_(torch.norm_except_dim(tensors[weight], 2, norm.dim))
    if norms:
        with ExitStack() as hooks:
            for each in norms:
                hooks.enter_context(each.register_forward_pre_hook(_restore_moments))
            run(model, as_arguments(model, example))


def _pass_on(layer: Any, weight: Tensor, kernel: list[Channels], first: bool) -> None:
    """Make a layer the identity. A strided transposed convolution repeats each position."""
    blocks, repeats = weight.unflatten(0, (getattr(layer, "groups", 1), -1)), [1] * len(kernel)
    if getattr(layer, "transposed", False):
        blocks, repeats = blocks.transpose(1, 2), layer.stride
    outputs, inputs = blocks.shape[1:3]
    if first and outputs < inputs:  # it would be blind to some of the data
        return
    taps = []
    for axis, count in zip(kernel, repeats, strict=True):
        tap = (axis.size - 1) // 2 if axis.origin is None else axis.origin // axis.dilation
        tap = min(max(tap, 0), axis.size - 1)
        taps.append(slice(tap, tap + count))
    rows = blocks[:, :inputs].zero_()
    identity = torch.eye(*rows.shape[1:3])
    rows[(..., *taps)] = identity.view(*identity.shape, *[1] * len(taps)).to(rows)


def _pass_through_gates(rnn: nn.RNNBase, new: dict[str, Tensor], first: bool) -> None:
    """Make each new level of a recurrent module nearly pass its input on, and forget the past."""
    (biases, gain), size = _PASSING_GATES[rnn.mode], rnn.hidden_size
    for level in range(first, rnn.num_layers) if rnn.bias and not rnn.proj_size else ():
        for direction, suffix in enumerate(["", "_reverse"][: 1 + rnn.bidirectional]):
            names = [f"{kind}_l{level}{suffix}" for kind in ("weight_ih", "weight_hh")]
            names += [f"{kind}_l{level}{suffix}" for kind in ("bias_ih", "bias_hh")]
            if f"weight_ih_l{level}" in new and all(name in new for name in names):
                weight, _, bias, _ = [new[name].zero_() for name in names]
                bias.copy_(torch.tensor(biases).repeat_interleave(size))
                values = weight.split(size)[2 if len(biases) > 1 else 0]
                values.diagonal(direction * size).fill_(gain)


def _restore_moments(norm: Any, inputs: tuple[Tensor, ...]) -> None:
    """Make a batch norm the identity on its input, in training as well as in evaluation."""
    values = inputs[0].transpose(0, 1).flatten(1).float()
    mean, variance = values.mean(1), values.var(1, correction=0)
    variance = variance.where(variance > norm.eps, 1.0)  # the example says nothing of these
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
    norm.bias.copy_(mean)
    norm.weight.copy_((variance + norm.eps).sqrt())
