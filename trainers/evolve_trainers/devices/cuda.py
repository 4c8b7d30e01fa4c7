"""The gpu stream: a CUDA stream for each trial, and its step as a CUDA graph."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve_trainers.devices.cpu import Device, Graph, Seeding
from evolve_trainers.devices.generator import Generator

_STEPS_AHEAD = 8
"""How far the host may run ahead: enough to hide its work, and few enough to stop a trial soon."""


class _Queue(threading.local):
    """A thread's stream. torch hands out 32 in turn, so one for each trial could be another's."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.steps: deque[torch.cuda.Event] = deque()


class Cuda(Device):
    """One GPU: this rank's among those that its worker was given."""

    def __init__(self, placement: Placement) -> None:
        super().__init__(placement)
        if not torch.cuda.is_available():
            raise UsageError(
                "A gpu worker finds no GPU. Check CUDA_VISIBLE_DEVICES, or use --stream cpu."
            )
        index = int(os.environ["LOCAL_RANK"]) if placement.ranks > 1 else 0
        self.torch = torch.device("cuda", index)
        torch.cuda.set_device(self.torch)
        torch.cuda.init()
        self._alone = placement.trials == 1
        # Tuning waits for the whole device, which would break another trial's capture.
        torch.backends.cudnn.benchmark = self._alone
        self._default = torch.cuda.default_generators[index]
        self._lock = threading.RLock()
        """Held to capture, to swap the default generator, and to give memory back."""
        self._queue = _Queue(self.torch)
        self.capture = self._capture

    def precision(self, asked: str) -> str:
        if asked != "auto":
            return asked
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"

    def seeding(self) -> Seeding:
        return Generator(self._default, None if self._alone else self._lock).seeded

    def _capture(self, function: Callable[[], None]) -> Graph:
        with self._lock:
            return _CudaGraph(function, self._default)

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous().pin_memory().to(self.torch, non_blocking=True)

    def can_hold(self, size: int) -> bool:
        free, _ = torch.cuda.mem_get_info(self.torch)
        return size < free / 4 / self.placement.sharers

    def has_room(self, trials: int) -> bool:
        free, _ = torch.cuda.mem_get_info(self.torch)
        return 2 * torch.cuda.memory_reserved(self.torch) / trials < free / self.placement.sharers

    @contextmanager
    def trial(self) -> Iterator[None]:
        with self._lock:  # no other stream or worker can use what earlier trials left cached
            torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.torch)
        with torch.cuda.stream(self._queue.stream):
            yield

    def end_step(self, results: Iterable[Tensor]) -> None:
        steps = self._queue.steps
        steps.append(torch.cuda.current_stream().record_event(torch.cuda.Event(blocking=True)))
        if len(steps) > _STEPS_AHEAD:
            steps.popleft().synchronize()

    def wait(self) -> None:
        torch.cuda.current_stream().synchronize()

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"device": torch.cuda.get_device_name(self.torch)}
        if self._alone:  # the count is the whole process's
            facts["peak_memory_bytes"] = torch.cuda.max_memory_allocated(self.torch)
        return facts


class _CudaGraph:
    """Captured on the current stream, into a memory pool of its own."""

    def __init__(self, function: Callable[[], None], default: torch.Generator) -> None:
        # A graph reads the generator that was the default at its capture. Two graphs that shared
        # one would overwrite each other's seed on the device.
        self._generator = torch.Generator(default.device)
        self._graph = torch.cuda.CUDAGraph()
        shared = default.graphsafe_get_state()
        default.graphsafe_set_state(self._generator)
        try:
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                function()
            finally:
                self._graph.capture_end()
        finally:
            default.graphsafe_set_state(shared)

    def replay(self, seed: int) -> None:
        self._generator.manual_seed(seed)
        self._graph.replay()
