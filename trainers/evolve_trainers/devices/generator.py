"""A random generator for each trial, though models draw from the one that the process shares."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evolve.errors import RunError


class Generator:
    """Stands in for a device's `default` generator, as models cannot be handed another."""

    def __init__(self, default: torch.Generator, lock: threading.RLock | None) -> None:
        """`lock` guards the default generator. Without one, no other trial uses it."""
        self._default, self._lock = default, lock
        self._own = torch.Generator(default.device)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Within it, this thread draws what `seed` gives, whatever other threads draw."""
        if self._lock is None:
            self._default.manual_seed(seed)
            yield
            return
        # An operator at a time, so that a trial that hangs holds up no other.
        with _Swapping(self._default, self._own.manual_seed(seed), self._lock):
            yield


class _Swapping(TorchDispatchMode):
    def __init__(
        self, default: torch.Generator, own: torch.Generator, lock: threading.RLock
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._default, self._own, self._lock = default, own, lock

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs or {})
        with self._lock:
            self._default.set_state(before := self._own.get_state())
            result = func(*args, **kwargs or {})
            self._own.set_state(after := self._default.get_state())
        if torch._C._current_graph_task_id() >= 0 and not torch.equal(before, after):
            raise RunError(
                "the model draws random numbers in its backward pass, as activation checkpointing "
                "does, and beside other trials they would differ; use --trials-per-device 1"
            )
        return result
