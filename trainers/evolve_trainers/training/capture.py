"""Capture a training step as a CUDA graph, and check that replaying it gives the same result."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evolve.errors import RunError
from evolve_trainers.devices import Device, Graph
from evolve_trainers.training.engine import Engine
from evolve_trainers.training.feeds import Inputs

Live = dict[str, list[Tensor]]

_WARM_UP_STEPS = 2
_CHECKED_STEPS = 2
_TOLERANCE = 0.05
"""How far a replayed step may differ from an eager one, as a share of the step's change.

Some difference is normal, since a GPU adds up in a varying order.
"""
_LOSS_TOLERANCE = 1e-3
_READING_OPERATORS = re.compile(
    r"_?linalg_(check_errors|svd|eig.*|lstsq|pinv|matrix_exp)|cholesky.*|multinomial|histc|geqrf"
)
"""Operators that wait for a GPU inside themselves, though torch gives them no tag that says so."""


class _Unfit(Exception):
    """Raised when a step cannot be replayed as a graph, with the reason."""


class Stepper:
    """Takes the first steps eagerly, then captures one as a graph, and from then on replays it.

    A user's network is first watched for what a graph cannot repeat, and two steps run both ways
    from one state and keep the eager result. So giving up costs no training.

    A built-in network is captured at its second step, unchecked. The tests replay each of them, and
    the kernels' sums vary from run to run by enough to change how a step's bf16 numbers round.
    """

    def __init__(
        self, step: Callable[[Inputs], None], engine: Engine, loss: Tensor, counters: list[Tensor]
    ) -> None:
        """Wrap `step`, which may change only `loss`, `counters` and `engine.live()`."""
        self._step, self._engine = step, engine
        self._own = {"counters": counters, "loss": [loss]}
        self._device: Device = engine.device
        self._seeded = engine.seeding()
        self._capturing = self._device.capture is not None and engine.recipe.capture != "never"
        self.reason: str | None = None
        """The reason why the step could not be captured as a graph, or None."""
        self.replays = 0
        self.graph: Graph | None = None
        self.validation_graph: Graph | None = None
        """The captured validation pass, which must be freed together with the step's graph."""
        self._inputs: Inputs = ()
        self._state: dict[str, object] = {}
        self._taken = 0
        if self._capturing and not engine.capturable:
            self._give_up("torch.compile has it" if engine.compiled else "it spans processes")

    @property
    def settled(self) -> bool:
        """Whether compiling and capturing are over, so that the next step takes its usual time."""
        checks = self._capturing and not self._engine.built_in
        return self._taken >= _WARM_UP_STEPS + _CHECKED_STEPS * checks

    def review(self) -> None:
        """Drop the captured graph if the model's Python state has changed, as by freezing."""
        if self.graph is not None and _changed(self._state, self._python_state()):
            self.start_over()

    def start_over(self) -> None:
        """Drop both graphs at once, and take an eager step before capturing again.

        In some versions of torch, freeing one graph frees the cuBLAS workspace that others use.
        """
        self.graph, self.validation_graph, self._taken = None, None, 0

    def __call__(self, inputs: Inputs, seed: int) -> None:
        self._taken += 1
        if not self._capturing or self._taken < _WARM_UP_STEPS:
            self._eager(inputs, seed)
        elif self._taken == _WARM_UP_STEPS:
            self._state = self._python_state()
            self._inputs = [[tensor.clone() for tensor in fetched] for fetched in inputs]
            (self._capture if self._engine.built_in else self._watched)(inputs, seed)
        elif inputs and _shapes(inputs) != _shapes(self._inputs):
            self._give_up("its batches differ in shape")
            self._eager(inputs, seed)
        elif self._taken <= _WARM_UP_STEPS + _CHECKED_STEPS and not self._engine.built_in:
            self._capture(inputs, seed)
        else:
            self._replay(inputs, seed)
            self.replays += 1

    def _python_state(self) -> dict[str, object]:
        """Collect the model's Python attributes, which must not change while a step is replayed."""
        if self._engine.built_in:
            return {"frozen": self._engine.freezer.count}
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in self._engine.model.named_modules()
            for name, value in (vars(module) | module._buffers).items()
        }

    def _give_up(self, reason: str) -> None:
        if self._engine.recipe.capture == "always":
            raise RunError(f"the step cannot be captured: {reason}; use --set train.capture=auto")
        self.graph, self._inputs = None, ()
        self._capturing, self.reason, self.replays = False, reason, 0

    def _eager(self, inputs: Inputs, seed: int) -> None:
        with self._seeded(seed):
            self._step(inputs)

    def _watched(self, inputs: Inputs, seed: int) -> None:
        """Take an eager step, and give up capturing if it does something that a graph cannot.

        This is checked first, since a failed capture leaks memory in the process.
        """
        with self._seeded(seed), _HostUse(self._device.torch) as use:
            self._step(inputs)
        if use.first is not None:
            self._give_up(f"the host takes part in it, by {use.first}")
        elif name := _changed(self._state, self._python_state()):
            self._give_up(f"the model sets {name} as it runs")

    def _replay(self, inputs: Inputs, seed: int) -> None:
        assert self.graph is not None
        for statics, fetched in zip(self._inputs, inputs, strict=True):
            for static, tensor in zip(statics, fetched, strict=True):
                static.copy_(tensor)
        self.graph.replay(seed)

    def _capture(self, inputs: Inputs, seed: int) -> None:
        """Take a step by replaying its graph, capturing that first if needed, or else eagerly."""
        assert self._device.capture is not None
        live = self._engine.live() | self._own
        try:
            if self.graph is None:
                with _undone(live):
                    self.graph = self._device.capture(lambda: self._step(self._inputs))
            if not self._engine.built_in:
                return _put(live, self._checked(live, inputs, seed))
        # If the model itself is at fault, the eager step below raises the error again.
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0][:200]
            reason = first_line if isinstance(error, _Unfit) else f"capturing raised {first_line!r}"
        else:
            self.replays += 1
            return self._replay(inputs, seed)
        self._engine.discard_update()
        self._give_up(reason)
        return self._eager(inputs, seed)

    def _checked(self, live: Live, inputs: Inputs, seed: int) -> Live:
        """Run the step both ways and undo it. If they agree, give the eager step's result."""
        with _undone(live):
            self._replay(inputs, seed)
            replayed = _copied(live)
        with _undone(live) as before:
            self._eager(inputs, seed)
            eager = _copied(live)
            _compare(replayed, eager, before)
        return eager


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
        name = func.overloadpacket.__name__
        reads = torch.Tag.data_dependent_output in func.tags or _READING_OPERATORS.fullmatch(name)
        shapes = torch.Tag.dynamic_output_shape in func.tags
        if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            # A mask is turned into a list of places, whose length the host has to read.
            shapes = any(index is not None and index.dtype == torch.bool for index in args[1])
        elsewhere = any(t.device.type != self._type for t in [*made, *(t for t in given if t.ndim)])
        if self.first is None and (reads or shapes or elsewhere):
            self.first = str(func.overloadpacket)
        return result


def _changed(before: dict[str, object], now: dict[str, object]) -> str | None:
    """Name an entry of a model's Python state that is no longer what it was."""
    for name, value in now.items():
        old = before.get(name)
        if value is not old and not (
            isinstance(old, int | float | str) and repr(old) == repr(value)
        ):
            return name
    return None


def _shapes(inputs: Inputs) -> list[torch.Size]:
    return [tensor.shape for fetched in inputs for tensor in fetched]


def _copied(live: Live) -> Live:
    with torch.no_grad():
        return {kind: [tensor.clone() for tensor in live[kind]] for kind in live}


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
