"""Count the multiply-accumulates of a forward pass, which evolve reports as `flops`.

Matrix products, convolutions, attention and recurrent layers count. Norms, activations, look-ups
and other elementwise work count as zero. If any other operator uses weights, the count is unknown.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry
from torch.utils.weak import WeakIdKeyDictionary

_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_EXPORTS = {Tensor.data_ptr, Tensor.numpy, Tensor.__array__}
"""Methods that hand a tensor to code that torch cannot see, such as a Triton kernel."""
_VECTOR_PRODUCTS = {"mv": 0, "dot": 0, "vdot": 0, "addmv": 1}
"""Vector products that torch has no FLOP formula for, each with the index of one argument.

The product takes one multiplication for each entry of that argument.
"""
_FREE = (
    *(
        "norm",
        "embedding",
        "index",
        "gather",
        "scatter",
        "take",
        "where",
        "masked",
        "_like",
        "new_",
    ),
    *("cat", "stack", "repeat", "copy", "view", "split", "pad", "flip", "roll", "tril", "triu"),
    *("relu", "glu", "softmax", "dropout", "pool", "upsample", "grid_sampler", "fake_quant"),
    *("loss", "bucketize", "searchsorted", "fill", "scalar", "equal", "lerp", "moving_avg_obs"),
)
"""Parts of the names of torch's operators that count as zero even when they use weights."""


@dataclass(frozen=True)
class Count:
    """The FLOPs that a series of operators performed, and the sequence shapes that they saw."""

    flops: int = 0
    unknown: str | None = None
    """The name of an operator that used weights and has no formula, which voids `flops`."""
    sequences: frozenset[tuple[int, int]] = frozenset()
    """The steps and the batch size of each input to a recurrent or attention layer."""

    def __add__(self, other: Count) -> Count:
        unknown = self.unknown or other.unknown
        return Count(self.flops + other.flops, unknown, self.sequences | other.sequences)

    def cost(self, inputs: Sequence[Sequence[int]] = ()) -> dict[str, int]:
        """Return `flops` for each example in inputs of these shapes, or nothing if unknown."""
        return {} if self.unknown else {"flops": self.flops // self.batch_size(inputs)}

    def batch_size(self, inputs: Sequence[Sequence[int]]) -> int:
        """Find the batch size from the inputs' shapes, allowing for inputs that have time first."""
        length, *others = next((shape for shape in inputs if shape), [1])
        if all(batch != length for _, batch in self.sequences):
            for steps, batch in sorted(self.sequences):
                if steps == -length or (steps == length and batch in (*others[:1], 1)):
                    return batch
        return max(length, 1)


class FlopCounter:
    """A context manager that keeps a `count` of the work done inside it, alike on every device.

    Parameters are known to be weights. Give a model's buffers as `weights` too.
    """

    def __init__(self, weights: Iterable[Tensor] = ()) -> None:
        self._count = Count()
        self._weights = WeakIdKeyDictionary(dict.fromkeys(weights))
        self._modes, self._in_layer = ExitStack(), False
        self._exported: set[int] = set()
        """The ids of the weights that were handed to code outside torch."""

    @property
    def count(self) -> Count:
        """Return the FLOPs counted so far."""
        return self._count + Count(unknown="code outside torch" if self._exported else None)

    def __enter__(self) -> Self:
        self._modes.enter_context(_Functions(self._on_function))
        self._modes.enter_context(_Operators(self._on_operator))
        return self

    def __exit__(self, *_: object) -> None:
        self._modes.close()

    def _is_weight(self, value: object) -> bool:
        if isinstance(value, Tensor):
            return isinstance(value, nn.Parameter) or value in self._weights
        return isinstance(value, torch.ScriptObject)  # a quantised layer's packed weights

    def _on_function(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run a torch function, and count its FLOPs if it is a whole attention or recurrent layer.

        Such layers are counted here because each device runs them with different operators.
        """
        if function is functional.multi_head_attention_forward and args[0].dim() == 3:
            self._count += Count(sequences=frozenset([(args[0].shape[0], args[0].shape[1])]))
        elif function in _EXPORTS and self._is_weight(args[0]) and args[0].dim() > 1:
            self._exported.add(id(args[0]))
        elif function in _RECURRENT:  # on a GPU, `flatten_parameters` only compares addresses
            self._exported.difference_update(map(id, tree_leaves(args)))
        if (count := _layer_count(function, args, kwargs)) is None:
            return function(*args, **kwargs)
        self._count, self._in_layer = self._count + count, True
        try:
            return function(*args, **kwargs)
        finally:
            self._in_layer = False

    def _on_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if self._in_layer:
            return result
        if not hasattr(operator, "overloadpacket"):  # flex_attention, say, which takes functions
            self._count += Count(unknown=str(operator))
            return result
        flops = _operator_flops(operator, args, kwargs, result)
        self._count += Count(flops or 0)
        given = tree_leaves((args, kwargs))
        weights = [self._is_weight(a) for a in given if isinstance(a, Tensor | torch.ScriptObject)]
        if derives_weight(operator.overloadpacket.__name__, weights):
            self._weights.update({t: True for t in tree_leaves(result) if isinstance(t, Tensor)})
        elif flops is None and _does_uncounted_work(operator, any(weights)):
            self._count += Count(unknown=str(operator.overloadpacket))
        return result


def derives_weight(name: str, weights: Sequence[bool]) -> bool:
    """Say whether the result of the call `name` is itself a weight, as a transposed weight is.

    `weights` says which of the call's tensor arguments are weights.
    """
    return bool(weights) and all(weights) and not re.search("^new|_like$", name)


def _layer_count(function: Any, args: Any, kwargs: dict[str, Any]) -> Count | None:
    if function is functional.scaled_dot_product_attention:
        given = dict(zip(("query", "key", "value"), args, strict=False)) | kwargs
        return Count(_attention_flops(given["query"], given["key"], given["value"]))
    if function is torch.bilinear and len(args) > 2:
        return Count(math.prod(args[0].shape[:-1]) * args[2].numel())
    if function not in _RECURRENT:
        return None
    x, packed = args[0], isinstance(args[3], list | tuple)
    if packed:  # marked by a negative number of steps, since the rows mix steps and examples
        weights, steps, batch = args[3], -len(x), int(args[1][0])
    else:
        weights, (steps, batch) = args[2], x.shape[1::-1] if args[8] else x.shape[:2]
    each_step = sum(weight.numel() for weight in weights if weight.dim() == 2)
    return Count(math.prod(x.shape[:-1]) * each_step, sequences=frozenset([(steps, batch)]))


def _operator_flops(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int | None:
    name = operator.overloadpacket.__name__
    if name.startswith("_scaled_dot_product"):
        return _attention_flops(*args[:3])
    if name in _VECTOR_PRODUCTS:
        return int(args[_VECTOR_PRODUCTS[name]].numel())
    if formula := flop_registry.get(operator.overloadpacket):
        return int(formula(*args, **kwargs, out_val=result)) // 2
    return None


def _attention_flops(query: Tensor, key: Tensor, value: Tensor) -> int:
    return math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])


def _does_uncounted_work(operator: Any, uses_weights: bool) -> bool:
    """Say whether it would be wrong to count an operator that has no formula as zero."""
    name = operator.overloadpacket.__name__
    if not uses_weights or "c10d" in operator.namespace:
        return "attention" in name or "attn" in name
    elementwise = operator.is_view or torch.Tag.pointwise in operator.tags
    return operator.namespace != "aten" or not (elementwise or any(p in name for p in _FREE))


class _Functions(TorchFunctionMode):
    def __init__(self, handle: Callable[[Any, Any, dict[str, Any]], Any]) -> None:
        super().__init__()
        self._handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(func, args, kwargs or {})


class _Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, handle: Callable[[Any, Any, dict[str, Any]], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handle = handle

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(func, args, kwargs or {})
