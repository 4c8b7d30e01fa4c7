"""The TPU device, through torch_xla. With PJRT_DEVICE=CPU it runs on the CPU instead."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve.executors.devices import load_libpython
from evolve_trainers.devices.cpu import Device, Seeding

_COMPILES_PER_PROCESS = 60
"""The compilations after which a worker's process is replaced.

That is about 20 architectures, and torch_xla leaks about 20 MB for each.
"""
_POLL_SECONDS = 0.02
_MAX_DATA_BYTES = 2 << 30
_QUICK_CPU_COMPILES = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
"""XLA flags that make compiling on the CPU several times faster, by skipping optimisation."""


class _FairLock:
    """A first-come, first-served lock, which makes trials take turns step by step."""

    def __init__(self) -> None:
        self._line: deque[int] = deque()
        self._changed = threading.Condition()

    def acquire(self) -> None:
        with self._changed:
            self._line.append(threading.get_ident())
            self._changed.wait_for(lambda: self._line[0] == threading.get_ident())

    def release(self) -> None:
        with self._changed:
            self._line.popleft()
            self._changed.notify_all()


class _Compiles(threading.local):
    """Counts the XLA compilations of the trial on this thread, and the seconds that they took."""

    def __init__(self) -> None:
        self.count, self.seconds = 0, 0.0
        self.thread = futures.ThreadPoolExecutor(1, "evolve-xla")


class Xla(Device):
    """A torch_xla device. It compiles each distinct graph, so a trial's steps must be alike.

    The seed and the counters belong to the process, so only one thread may trace at a time. It lets
    the others go on between its steps, and while it compiles.
    """

    fused = False
    traces = True

    def __init__(self, placement: Placement) -> None:
        super().__init__(placement)
        # No architecture comes twice, and each cached program holds hundreds of memory maps.
        os.environ.setdefault("XLA_COMPILATION_CACHE_SIZE", str(8 * (placement.trials + 1)))
        if os.environ.get("PJRT_DEVICE", "").upper() == "CPU":
            # Ours go first, so that the user's flags win. A parent that imported torch_xla has set
            # some too.
            os.environ["XLA_FLAGS"] = f"{_QUICK_CPU_COMPILES} {os.environ.get('XLA_FLAGS', '')}"
        load_libpython()
        try:
            import torch_xla
            import torch_xla.debug.metrics
        except ImportError as error:
            raise UsageError(
                f"torch_xla cannot be imported beside torch {torch.__version__} ({error}). "
                'In a clone of evolve, run: pip install ".[tpu]". If it is installed, '
                "`evolve doctor` gives the fix."
            ) from None
        self.xla = torch_xla
        self._configure()
        self.torch = torch_xla.device()
        self._backend: str = torch_xla.runtime.device_type()
        self._tracing = _FairLock()
        self._compiles = _Compiles()

    def _configure(self) -> None:
        """Let a subclass configure XLA before a device is first used."""

    def precision(self, asked: str) -> str:
        if asked == "fp16":
            raise UsageError("The tpu stream has no fp16. Use --set train.precision=bf16.")
        return asked if asked != "auto" else "bf16" if self._backend == "TPU" else "fp32"

    def seeding(self) -> Seeding:
        @contextmanager
        def seeded(seed: int) -> Iterator[None]:
            self.xla.manual_seed(seed)
            yield

        return seeded

    def place(self, model: nn.Module) -> nn.Module:
        return model.to(self.torch)  # XLA chooses layouts itself

    def zeros_like(self, tensor: Tensor) -> Tensor:
        # Zeros made on the device would be constants in the first step's graph.
        return torch.zeros(tensor.shape, dtype=tensor.dtype).to(self.torch)

    def can_hold(self, size: int) -> bool:
        return size < _MAX_DATA_BYTES

    def has_room(self, trials: int) -> bool:
        if self._backend == "CPU":
            return super().has_room(trials)
        memory = self.xla.core.xla_model.get_memory_info(self.torch)
        return bool(memory["bytes_used"] * (1 + 2 / trials) < memory["bytes_limit"])

    @contextmanager
    def trial(self) -> Iterator[None]:
        self._compiles.count, self._compiles.seconds = 0, 0.0
        self._tracing.acquire()
        try:
            yield
        finally:
            self._tracing.release()

    def end_step(self, results: Iterable[Tensor]) -> None:
        # Not torch_xla.sync(), which takes every trial's tensors, even those still being compiled.
        core, before, began = self.xla._XLAC, self._uncached(), time.perf_counter()
        running = self._compiles.thread.submit(core._xla_sync_multi, list(results), [], False)
        # XLA counts a compilation once it has taken the graph, and then needs nothing of ours.
        while futures.wait([running], _POLL_SECONDS).not_done and self._uncached() == before:
            pass
        compiling = self._uncached() > before
        self._tracing.release()
        try:
            running.result()
            self._compiles.count += compiling
            self._compiles.seconds += compiling * (time.perf_counter() - began)
        finally:
            self._tracing.acquire()

    def wait(self) -> None:
        self.xla.core.xla_model.wait_device_ops()

    def _uncached(self) -> int:
        return self.xla.debug.metrics.counter_value("UncachedCompile") or 0

    def facts(self) -> dict[str, Any]:
        return {
            "device": f"xla:{self._backend}",
            "compiles": self._compiles.count,
            "compile_seconds": round(self._compiles.seconds, 3),
        }

    @property
    def worn_out(self) -> bool:
        return self._uncached() >= _COMPILES_PER_PROCESS


class Spmd(Xla):
    """An XLA device that spans all of a trial's TPU chips, and shards each batch across them."""

    def _configure(self) -> None:
        from torch_xla.distributed import spmd

        self.xla.runtime.use_spmd()
        self._chips: int = self.xla.runtime.global_runtime_device_count()
        self._mesh = spmd.Mesh(list(range(self._chips)), (self._chips,), ("batch",))
        self._mark = spmd.mark_sharding

    def shard(self, tensor: Tensor) -> Tensor:
        self._mark(tensor, self._mesh, ("batch", *[None] * (tensor.dim() - 1)))
        return tensor

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"devices": self._chips}
