"""Give each trial its own random numbers, although models use the process's one generator."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evolve.errors import RunError


class Generator:
    """Gives one trial its own random numbers, by swapping its state into the default generator."""

    def __init__(self, default: torch.Generator, lock: threading.RLock | None) -> None:
        """Wrap `default`. `lock` guards it, and is None if no other trial shares the process."""
        self._default, self._lock = default, lock
        self._own = torch.Generator(default.device)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Make this thread's random draws follow `seed`, whatever other threads draw."""
        if self._lock is None:
            self._default.manual_seed(seed)
            yield
            return
        # The lock is taken for one operator at a time, so a trial that hangs holds up no other.
        with _Swapping(self._default, self._own.manual_seed(seed), self._lock):
            yield


class _Swapping(TorchDispatchMode):
    def __init__(
        self, default: torch.Generator, own: torch.Generator, lock: threading.RLock
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._default, self._own, self._lock = default, own, lock

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _draws(func, args, kwargs or {}):
            return func(*args, **kwargs or {})
        # A GPU's backward passes share one thread. It must never wait for the lock, since a trial
        # that captures holds that while it waits for the thread.
        if torch._C._current_graph_task_id() >= 0:
            raise RunError(
                "the model draws random numbers in its backward pass, as activation checkpointing "
                "does, and beside other trials they would differ; use --trials-per-device 1"
            )
        with self._lock:
            self._default.set_state(self._own.get_state())
            result = func(*args, **kwargs or {})
            self._own.set_state(self._default.get_state())
        return result


def _draws(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Tell whether this operator call draws random numbers.

    torch's tag is not enough, since it also marks attention without dropout, and attention's
    backward pass, which reuses a seed.
    """
    if torch.Tag.nondeterministic_seeded not in func.tags or "backward" in func.name():
        return False
    for place, argument in enumerate(func._schema.arguments):
        if argument.name in ("dropout_p", "dropout"):
            default = kwargs.get(argument.name, argument.default_value)
            return bool(args[place] if place < len(args) else default)
    return True
