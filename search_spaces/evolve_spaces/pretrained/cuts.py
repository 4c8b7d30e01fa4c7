"""Find the blocks after which a timm model can be cut, and the cost of each shorter model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from timm.models import group_modules
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from evolve_spaces.flops import FlopCounter
from evolve_spaces.pretrained.network import pooled


def block_names(model: Any) -> list[str]:
    """List the names of a timm model's blocks in order, as its `group_matcher` groups them."""
    if not hasattr(model, "group_matcher") or not hasattr(model, "forward_features"):
        return []
    groups = group_modules(model, model.group_matcher(coarse=False))
    classifier = model.get_classifier()
    heads = set(classifier if isinstance(classifier, tuple) else [classifier])
    found: list[str] = []
    for names in [groups[number] for number in sorted(groups)][1:]:  # the first is the stem
        # A group may also hold a stage's downsampling, or the layers that close the model.
        parts = (_largest_part(model, name, set(names), heads) for name in reversed(names))
        found += itertools.islice(filter(None, parts), 1)
    return found


def _largest_part(model: Any, layer: str, group: set[str], heads: set[nn.Module]) -> str | None:
    """Name the largest module of several layers that holds `layer` and lies within `group`."""
    for name in itertools.accumulate(layer.split("."), "{}.{}".format):
        block = model.get_submodule(name)
        inside = {inner for inner, m in block.named_modules(prefix=name) if _has_weights(m)}
        if inside <= group:
            return name if len(inside) > 1 and heads.isdisjoint(block.modules()) else None
    return None


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(recurse=False), None) is not None


class _ShapesOnly(TorchFunctionMode):
    """Skips norms and activations, which count no FLOPs and are slow on the meta device."""

    _SKIPPED = frozenset(
        getattr(functional, name)
        for name in ("batch_norm", "layer_norm", "relu", "silu", "gelu", "hardswish", "hardsigmoid")
    )

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return args[0] if function in self._SKIPPED else function(*args, **(kwargs or {}))


def count_costs(
    model: nn.Module, blocks: Sequence[str], resolution: int, classes: int
) -> list[dict[str, int]]:
    """Count the cost of the model when cut after each block, and then that of the whole."""
    ends: dict[nn.Module, tuple[int, int]] = {}

    def note(block: nn.Module, _: object, output: Any) -> None:
        ends[block] = counter.count.flops, pooled(output, model).shape[1]

    with ExitStack() as stack:
        counter = stack.enter_context(FlopCounter())
        stack.enter_context(_ShapesOnly())
        stack.enter_context(torch.no_grad())
        for name in blocks:
            stack.enter_context(model.get_submodule(name).register_forward_hook(note))
        model.eval()(torch.empty(1, 3, resolution, resolution, device="meta"))
    if counter.count.unknown:
        raise NotImplementedError(f"evolve cannot count the FLOPs of {counter.count.unknown}")
    total, params = 0, {}
    for parameter in model.parameters():
        params[parameter] = total = total + parameter.numel()
    costs = []
    for block in map(model.get_submodule, blocks):
        (flops, width), kept = ends[block], max(params[p] for p in block.parameters())
        costs.append({"flops": flops + width * classes, "params": kept + (width + 1) * classes})
    return [*costs, {"flops": counter.count.flops, "params": total}]
