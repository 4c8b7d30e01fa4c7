"""Starting any module from the weights of another, with as much of its function as can be kept."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from evolve.core.trial import DIFFERENCE
from evolve_trainers.weights.alignment import NEW, Entries, pair_tensors
from evolve_trainers.weights.examples import as_arguments, run
from evolve_trainers.weights.files import on_host
from evolve_trainers.weights.importance import ranked
from evolve_trainers.weights.layout import Layout, by_shapes, tensors_of

_SILENT = 1e-6
"""Scales the end of a new branch. At exactly 0, a ReLU after it would pass no gradient back."""
_SPREAD = 0.05
"""Of new channels under a layer norm, which must differ from each other to learn anything."""


class Inherited(NamedTuple):
    share: float
    """Of the child's parameters, how many came from the donor."""
    untraced: str | None
    """Why tensors were matched by name and shape alone."""
    difference: float | None = None
    """How far the child's outputs are from the donor's, if that has been measured."""

    def facts(self) -> dict[str, Any]:
        """Describe the transfer for the trial's details."""
        how = "traced" if self.untraced is None else "names"
        facts = {"transfer": how, "untraced": self.untraced, DIFFERENCE: self.difference}
        return {name: value for name, value in facts.items() if value is not None}


@torch.no_grad()
def transfer(
    model: nn.Module, layout: Layout, weights: Mapping[str, Tensor], donor: Layout, example: Any
) -> Inherited:
    """Change a freshly built model in place. It draws no random numbers."""
    tensors = tensors_of(model)
    why = layout.untraced or donor.untraced
    sizes = {name: tuple(axis.size for axis in axes) for name, axes in donor.axes.items()}
    if sizes != {name: tensor.shape for name, tensor in weights.items()}:
        why = why or "the donor's tensors changed after it was traced"
    if why:
        layout, donor = by_shapes(tensors, why), by_shapes(dict(weights), why)
    pairs = pair_tensors(layout, donor)
    indices = _indices(layout, donor, weights, pairs)
    taken: dict[int, int] = {}
    for name, index in indices.items():
        if id(tensor := tensors[name]) not in taken:  # tied weights have several names
            filled = _filled(on_host(tensor), weights[pairs[name]], index, name, layout)
            _keep_scale(filled, index, name, layout, donor.head_sizes.get(pairs[name]))
            tensor.copy_(filled)
            taken[id(tensor)] = math.prod(int((axis != NEW).sum()) for axis in index)
    parameters = [p for p in model.parameters() if not nn.parameter.is_lazy(p)]
    share = sum(taken.get(id(p), 0) for p in parameters) / max(sum(map(torch.numel, parameters)), 1)
    if share and not why:
        new = {name for name, tensor in tensors.items() if id(tensor) not in taken}
        _start_new_layers(model, layout, new, example)
    return Inherited(share, why)


def _indices(
    layout: Layout, donor: Layout, weights: Mapping[str, Tensor], pairs: Mapping[str, str]
) -> dict[str, list[Tensor]]:
    def of_all(entries: Entries) -> dict[str, list[Tensor]]:
        return {
            name: list(map(entries, layout.axes[name], donor.axes[source]))
            for name, source in pairs.items()
            if weights[source].numel()
        }

    indices = of_all(unranked := Entries(pairs, {}))
    orders = ranked(donor, weights, unranked.narrowed)
    return of_all(Entries(pairs, orders)) if orders else indices


def _filled(
    fresh: Tensor, donor: Tensor, index: Sequence[Tensor], name: str, layout: Layout
) -> Tensor:
    """New outputs keep their fresh weights, and old outputs read new inputs with zeros."""
    old, copied, shapes = [axis != NEW for axis in index], donor.to(fresh.dtype), []
    for dim, axis in enumerate(index):
        copied = copied.index_select(dim, axis.clamp(min=0))
        shapes.append([-1 if other == dim else 1 for other in range(fresh.dim())])
    reading = layout.reading[name]
    for dim in reading:
        copied = copied * old[dim].view(shapes[dim])
    for dim in (dim for dim in range(fresh.dim()) if dim not in reading and not old[dim].all()):
        start = fresh
        if dim in layout.normalised.get(name, ()) and old[dim].any() and fresh.is_floating_point():
            # A channel that equals the mean of the others leaves that mean as it was.
            kept = copied.index_select(dim, old[dim].nonzero().flatten())
            scale = _SPREAD * kept.norm() / fresh.norm().clamp(min=1e-12)
            start = kept.mean(dim, keepdim=True) + scale * fresh
        copied = copied.where(old[dim].view(shapes[dim]), start)
    return copied


def _keep_scale(
    tensor: Tensor, index: Sequence[Tensor], name: str, layout: Layout, head_size: int | None
) -> None:
    """Make up for what divides by a width: a layer norm's variance, and attention's logits."""
    if name in layout.layer_scales:
        tensor *= (index[-1] != NEW).float().mean().sqrt()
    for keys in {keys.entries[0]: keys for keys in layout.keys if keys.tensor == name}.values():
        entries = torch.tensor(keys.entries)
        old = index[keys.axis][entries] != NEW
        if head_size and keys.head_size > head_size and not old.all():
            rows = tensor.movedim(keys.axis, 0)
            rows[entries[old]] *= math.sqrt(keys.head_size / head_size)
            rows[entries[~old]] = 0


def _start_new_layers(model: nn.Module, layout: Layout, new: set[str], example: Any) -> None:
    """A new branch adds nothing, and a new layer on an old path passes its input on."""
    tensors, aside, silent = tensors_of(model), set[str](), set[str]()
    for branches in layout.junctions:
        if branch := next((b for b in branches if b.tensors and b.tensors <= new), None):
            aside |= branch.tensors
            silent |= branch.last
    for name in silent:
        tensors[name].mul_(_SILENT)
    norms, modules = [], dict(model.named_modules(remove_duplicate=False))
    for path, layer in layout.layers.items():
        module, passing = (
            modules.get(path),
            {k for k, n in layer.tensors.items() if n in new - aside},
        )
        if "bias" in passing:
            tensors[layer.tensors["bias"]].zero_()
        if "weight" not in passing:
            continue
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            norms.append(module)
        elif isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            outputs, inputs = module.weight.shape[:2]
            if outputs >= inputs or not layer.first:  # or it would be blind to some of the data
                _pass_on(module.weight, getattr(module, "groups", 1))
    if norms:
        with ExitStack() as hooks:
            for norm in norms:
                hooks.enter_context(norm.register_forward_pre_hook(_restore_moments))
            run(model, as_arguments(model, example))


def _pass_on(weight: Tensor, groups: int) -> None:
    rows = weight.unflatten(0, (groups, -1))[:, : weight.shape[1]].zero_()
    centre = rows[(..., *((size - 1) // 2 for size in weight.shape[2:]))]
    centre.copy_(torch.eye(*centre.shape[1:]))


def _restore_moments(norm: Any, inputs: tuple[Tensor, ...]) -> None:
    """In training a norm uses its batch's moments, so its scale and bias must put them back."""
    values = inputs[0].transpose(0, 1).flatten(1).float()
    mean, variance = values.mean(1), values.var(1, correction=0)
    variance = variance.where(variance > norm.eps, 1.0)  # the example says nothing of these
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
    norm.bias.copy_(mean)
    norm.weight.copy_((variance + norm.eps).sqrt())
