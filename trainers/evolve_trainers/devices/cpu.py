"""The CPU device, which is also the base class of the GPU and TPU devices."""

from __future__ import annotations

import threading
import timeit
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, Protocol

import psutil
import torch
from torch import Tensor, nn

from evolve.core.job import Placement
from evolve_trainers.devices.cores import Cores
from evolve_trainers.devices.depthwise import speed_up_depthwise
from evolve_trainers.devices.generator import Generator
from evolve_trainers.kernels import Kernels

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Seeding = Callable[[int], AbstractContextManager[None]]
"""A function from a seed to a context in which a model's random draws come from that seed."""


@cache
def _bf16_is_quicker() -> bool:
    """Time whether this CPU is quicker in bf16. Without instructions for it, it is slower."""

    def seconds(dtype: torch.dtype) -> float:
        matrix = torch.ones(512, 512, dtype=dtype)
        return min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))

    return 1.3 * seconds(torch.bfloat16) < seconds(torch.float32)


class Graph(Protocol):
    """A recording of a function's operators, such as a CUDA graph, that can be replayed."""

    def replay(self, seed: int) -> None:
        """Run the recorded operators again on the same tensors, with no Python in between."""


class Device:
    """The device that a worker trains on: the CPU, unless a subclass overrides it.

    State that belongs to one trial is kept for each thread.
    """

    fused = True
    """Whether the device has fused operators that update many tensors at once."""
    traces = False
    """Whether the device compiles each new shape or sequence of operations, as XLA does."""
    plans_shapes = False
    """Whether a library takes noticeable time to plan for each new shape of batch."""
    slow_launches = False
    """Whether launching a small operator takes longer than running it."""
    kernel_precision: str | None = None
    """The precision in which the device can run evolve's Triton kernels, if there is one."""
    kernels: Kernels | None = None
    """The Triton kernels that passed or failed their check, or None before `check_kernels`."""
    capture: Callable[[Callable[[], None]], Graph] | None = None
    """The function that records a callable as a replayable graph, or None if there are no graphs.
    """

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.torch = torch.device("cpu")
        self._host_lock = threading.RLock() if placement.trials > 1 else None
        self.cores = Cores()
        torch.set_num_threads(placement.threads)

    def check_kernels(self) -> None:
        """Compile the kernels, or load them from Triton's cache, and compare them with torch."""
        assert self.kernel_precision is not None
        with self.trial():
            self.kernels = Kernels.checked(self.torch, DTYPES[self.kernel_precision])

    def precision(self, asked: str) -> str:
        """Resolve the `train.precision` value `asked` to `fp32`, `bf16` or `fp16`."""
        # On a CPU bf16 speeds up dense convolutions and slows large depthwise ones.
        return "fp32" if asked == "auto" else asked

    def precision_for(self, model: nn.Module, asked: str) -> str:
        """Choose the precision for a model, deciding what `auto` and `fastest` mean."""
        if asked != "fastest":
            return self.precision(asked)
        dense = not any(isinstance(m, nn.Conv2d) and m.groups > 1 for m in model.modules())
        on_cpu = self.torch.type == "cpu"
        return self.precision("bf16" if on_cpu and dense and _bf16_is_quicker() else "auto")

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        # Autocast's cache of cast weights is shared by all threads, and would outlive a capture.
        dtype = DTYPES[precision] if precision != "fp32" else None
        return torch.autocast(self.torch.type, dtype, dtype is not None, cache_enabled=False)

    def host_seeding(self) -> Seeding:
        """Return a way to seed random draws on the host, such as a network's initial weights."""
        return Generator(torch.default_generator, self._host_lock).seeded

    def seeding(self) -> Seeding:
        """Return a way to seed random draws on the device, such as dropout's masks."""
        return self.host_seeding()

    def place(self, model: nn.Module) -> nn.Module:
        """Move a model to the device, in the layout and the form that are fastest there."""
        model = model.to(self.torch)
        if not getattr(model, "keeps_layout", False):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return speed_up_depthwise(model) if self.torch.type == "cpu" else model

    def send(self, tensor: Tensor) -> Tensor:
        """Start copying a tensor to the device, without waiting."""
        return tensor.to(self.torch)

    def shard(self, tensor: Tensor) -> Tensor:
        """Spread a batch over the devices that this one process drives."""
        return tensor

    def zeros_like(self, tensor: Tensor) -> Tensor:
        return torch.zeros_like(tensor)

    def can_hold(self, size: int) -> bool:
        """Tell whether this many bytes of data may stay on the device."""
        return size < psutil.virtual_memory().available / 4 / self.placement.sharers

    def has_room(self, trials: int) -> bool:
        """Tell whether there is memory for one more trial beside `trials` running ones."""
        memory = psutil.Process().memory_info()
        each = (memory.rss - getattr(memory, "shared", 0)) / trials
        return 2 * each < psutil.virtual_memory().available / self.placement.sharers

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Set up the device for one trial on this thread, and clean up when the trial ends."""
        yield

    def end_step(self, results: Iterable[Tensor]) -> None:
        """Mark the end of a step that produced `results`, so that a lazy device runs it."""

    def wait(self) -> None:
        """Wait until the device has done all of this trial's work."""

    def facts(self) -> dict[str, Any]:
        """Describe the device, for the trial's details."""
        return {"device": "cpu", "threads": self.placement.threads}

    @property
    def worn_out(self) -> bool:
        """Whether the process should be replaced before the next trial."""
        return False
