"""The GPU device, which gives each trial a CUDA stream and captures steps as CUDA graphs."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve_trainers.devices.cpu import Device, Graph, Seeding
from evolve_trainers.devices.generator import Generator

_STEPS_PER_EVENT = 4
"""The steps between two CUDA events that the host waits on.

The host runs one to two such intervals ahead of the GPU. That hides its work, and still lets a
trial stop soon.
"""
_FORGETTING = 0.9
"""The factor by which the estimate of a trial's GPU memory shrinks whenever a trial ends."""


class _Queue(threading.local):
    """Holds the CUDA stream that one thread uses for all of its trials.

    torch reuses 32 streams in turn, so a new stream for each trial could be another trial's.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.steps = 0
        self.event: torch.cuda.Event | None = None


class Cuda(Device):
    """The GPU that this process trains on, chosen by its rank among the worker's GPUs."""

    plans_shapes = slow_launches = True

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
        # Tuning takes seconds for each new architecture, and then gains a tenth at most.
        torch.backends.cudnn.benchmark = False
        self.kernel_precision = "bf16" if self.precision("auto") == "bf16" else None
        self._default = torch.cuda.default_generators[index]
        self._lock = threading.RLock()
        """A lock that is held to capture a graph, swap the default generator or free memory."""
        self._queue = _Queue(self.torch)
        self.capture = self._capture
        self._capture_failed = False
        self._running, self._idle_bytes, self._trial_bytes = 0, 0, 1.0

    def precision(self, asked: str) -> str:
        if asked != "auto":
            return asked
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"

    def check_kernels(self) -> None:
        super().check_kernels()
        # Loading cuDNN and cuBLAS belongs to the worker's start-up, and to no trial's.
        with self.trial():
            maps = torch.ones(8, 8, 3, 3, dtype=torch.bfloat16, device=self.torch).requires_grad_()
            outputs = torch.conv2d(maps, maps).flatten(1)
            (outputs @ outputs).sum().backward()

    def seeding(self) -> Seeding:
        return Generator(self._default, None if self._alone else self._lock).seeded

    def _capture(self, function: Callable[[], None]) -> Graph:
        with self._lock:
            # A graph has a pool of its own, and cannot use what the eager steps left cached.
            if torch.cuda.mem_get_info(self.torch)[0] < torch.cuda.memory_reserved(self.torch):
                torch.cuda.empty_cache()
            try:
                return _CudaGraph(function, self._default)
            except Exception:
                self._capture_failed = True
                raise

    @property
    def worn_out(self) -> bool:
        return self._capture_failed  # torch 2.9 never frees a failed capture's memory pool

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous().pin_memory().to(self.torch, non_blocking=True)

    def can_hold(self, size: int) -> bool:
        free, _ = torch.cuda.mem_get_info(self.torch)
        return size < free / 4 / self.placement.sharers

    def has_room(self, trials: int) -> bool:
        # Assume that each trial needs the recent peak for one trial, and leave room for a spare.
        free, _ = torch.cuda.mem_get_info(self.torch)
        used = torch.cuda.memory_reserved(self.torch) - self._idle_bytes
        self._trial_bytes = max(self._trial_bytes, used / max(self._running, 1))
        return (trials + 2) * self._trial_bytes < used + free / self.placement.sharers

    @contextmanager
    def trial(self) -> Iterator[None]:
        with self._lock:
            if not self._running:
                self._idle_bytes = torch.cuda.memory_reserved(self.torch)
            self._running += 1
        torch.cuda.reset_peak_memory_stats(self.torch)
        try:
            with torch.cuda.stream(self._queue.stream):
                yield
        finally:
            with self._lock:  # no other stream or worker can use what this trial leaves cached
                torch.cuda.empty_cache()
                self._running -= 1
                self._trial_bytes *= _FORGETTING

    def end_step(self, results: Iterable[Tensor]) -> None:
        queue = self._queue
        queue.steps += 1
        if queue.steps % _STEPS_PER_EVENT == 0:
            earlier, queue.event = queue.event, torch.cuda.Event(blocking=True)
            queue.event.record()
            if earlier is not None:
                earlier.synchronize()

    def wait(self) -> None:
        torch.cuda.current_stream().synchronize()

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"device": torch.cuda.get_device_name(self.torch)}
        if self._alone:  # torch's peak covers the whole process
            facts["peak_memory_bytes"] = torch.cuda.max_memory_allocated(self.torch)
        return facts


class _CudaGraph:
    """A function captured on the current stream, into a memory pool of its own."""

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
