"""A training step that is captured as a graph, if replaying it does what running it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evolve.errors import RunError
from evolve_trainers.devices import Device, Graph
from evolve_trainers.training.engine import Engine

Inputs = Sequence[Sequence[Tensor]]
"""What each pass of a step was fetched, on the device."""
Live = dict[str, list[Tensor]]

_WARM_UP_STEPS = 2
_CHECKED_STEPS = 2
_TOLERANCE = 0.05
"""Of what a step changes. A GPU's backward pass adds up in an order that varies from run to run."""
_LOSS_TOLERANCE = 1e-3


class _Unfit(Exception):
    """Why a step cannot be replayed."""


class Stepper:
    """Takes a few steps eagerly, captures the next, checks the first replays, and then replays.

    The checked steps run both ways from one state and keep the eager result. So giving up costs
    no training, and the weights are eager training's either way.
    """

    def __init__(self, step: Callable[[Inputs], None], engine: Engine, loss: Tensor) -> None:
        """`step` changes only what the engine has `live`, and adds to `loss`."""
        self._step, self._engine, self._loss = step, engine, loss
        self._device: Device = engine.device
        self._seeded = self._device.seeding()
        self._capturing = self._device.capture is not None and engine.recipe.capture != "never"
        self.reason: str | None = None
        """Why the step is not captured, though the device has graphs."""
        self.replays = 0
        self._begin_again()
        if self._capturing and (engine.parallel or engine.compiled):
            self._give_up("torch.compile has it" if engine.compiled else "it spans processes")

    @property
    def settled(self) -> bool:
        """Whether capturing and checking are over, so that the next step takes its usual time."""
        return not self._capturing or self._taken >= _WARM_UP_STEPS + _CHECKED_STEPS

    def review(self) -> None:
        """Between epochs: capture anew if the model's Python state has changed, as by freezing."""
        if self._graph is not None and _changed(self._attributes, self._engine.model):
            self._begin_again()

    def __call__(self, inputs: Inputs, seed: int) -> None:
        self._taken += 1
        if not self._capturing or self._taken < _WARM_UP_STEPS:
            self._eager(inputs, seed)
        elif self._taken == _WARM_UP_STEPS:
            self._watched(inputs, seed)
        elif _shapes(inputs) != _shapes(self._inputs):
            self._give_up("its batches differ in shape")
            self._eager(inputs, seed)
        elif self._taken <= _WARM_UP_STEPS + _CHECKED_STEPS:
            self._checked(inputs, seed)
        else:
            self._replay(inputs, seed)
            self.replays += 1

    def _begin_again(self) -> None:
        self._graph: Graph | None = None
        self._inputs: Inputs = ()
        self._attributes: dict[str, object] = {}
        self._taken = 0

    def _give_up(self, reason: str) -> None:
        if self._engine.recipe.capture == "always":
            raise RunError(f"the step cannot be captured: {reason}; use --set train.capture=auto")
        self._begin_again()
        self._capturing, self.reason, self.replays = False, reason, 0

    def _eager(self, inputs: Inputs, seed: int) -> None:
        with self._seeded(seed):
            self._step(inputs)

    def _watched(self, inputs: Inputs, seed: int) -> None:
        """An eager step that looks for obstacles, since a failed capture may spoil the process."""
        self._attributes = _attributes(self._engine.model)
        with self._seeded(seed), _HostUse(self._device.torch) as use:
            self._step(inputs)
        self._inputs = [[tensor.clone() for tensor in fetched] for fetched in inputs]
        if use.first is not None:
            self._give_up(f"the host takes part in it, by {use.first}")
        elif name := _changed(self._attributes, self._engine.model):
            self._give_up(f"the model sets {name} as it runs")

    def _replay(self, inputs: Inputs, seed: int) -> None:
        assert self._graph is not None
        for static, tensor in zip(tree_leaves(self._inputs), tree_leaves(inputs), strict=True):
            static.copy_(tensor)
        self._graph.replay(seed)

    def _checked(self, inputs: Inputs, seed: int) -> None:
        assert self._device.capture is not None
        live = self._engine.live() | {"loss": [self._loss]}
        try:
            if self._graph is None:
                with _undone(live):
                    self._graph = self._device.capture(lambda: self._step(self._inputs))
            with _undone(live):
                self._replay(inputs, seed)
                replayed = _copied(live)
            with _undone(live) as before:
                self._eager(inputs, seed)
                eager = _copied(live)
                _compare(replayed, eager, before)
        except Exception as error:  # one that is the model's own fault comes again at once
            first_line = str(error).strip().partition("\n")[0][:200]
            reason = first_line if isinstance(error, _Unfit) else f"capturing raised {first_line!r}"
        else:
            return _put(live, eager)
        self._engine.discard_update()
        self._give_up(reason)
        return self._eager(inputs, seed)


class _HostUse(TorchDispatchMode):
    """Notes the first operator that needs values on the host, or that does not run on `device`."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._type = device.type
        self.first: str | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        # Empty tensors stand for nothing, and attention returns its seed as scalars on the host.
        made = [t for t in tree_leaves(result) if isinstance(t, Tensor) and t.numel()][:1]
        reads = torch.Tag.data_dependent_output in func.tags
        shapes = torch.Tag.dynamic_output_shape in func.tags
        if func is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on values
            shapes = any(index.dtype == torch.bool for index in given[1:])
        elsewhere = any(t.device.type != self._type for t in [*made, *(t for t in given if t.ndim)])
        if self.first is None and (reads or shapes or elsewhere):
            self.first = str(func.overloadpacket)
        return result


def _attributes(model: nn.Module) -> dict[str, object]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in (vars(module) | module._buffers).items()
    }


def _changed(before: dict[str, object], model: nn.Module) -> str | None:
    """The name of an attribute that is no longer what it was."""
    for name, value in _attributes(model).items():
        old = before.get(name)
        if value is not old and not (
            isinstance(old, int | float | str) and repr(old) == repr(value)
        ):
            return name
    return None


def _shapes(inputs: Inputs) -> list[torch.Size]:
    return [tensor.shape for fetched in inputs for tensor in fetched]


def _copied(live: Live) -> Live:
    return {kind: [tensor.detach().clone() for tensor in live[kind]] for kind in live}


@torch.no_grad()
def _put(live: Live, values: Live) -> None:
    for kind, tensors in live.items():
        if tensors:
            torch._foreach_copy_(tensors, values[kind])


@contextmanager
def _undone(live: Live) -> Iterator[Live]:
    before = _copied(live)
    try:
        yield before
    finally:
        _put(live, before)


def _compare(replayed: Live, eager: Live, before: Live) -> None:
    def flat(side: Live, kind: str) -> Tensor:
        # Counters are left out, as their whole steps would drown all else.
        parts = [t.flatten().float() for t in side[kind] if t.is_floating_point() and t.ndim]
        return torch.cat(parts).nan_to_num(1e9, 1e9, -1e9) if parts else torch.zeros(1)

    for kind in reversed(eager):
        expected = flat(eager, kind)
        allowed = _LOSS_TOLERANCE if kind == "loss" else _TOLERANCE
        if flat(replayed, kind).dist(expected) > allowed * flat(before, kind).dist(expected):
            raise _Unfit(f"a replayed step and an eager one differ in the {kind}")
