"""The tpu stream: torch_xla, on a TPU chip or with PJRT_DEVICE=CPU on the CPU."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import Tensor, nn

from evolve.core.job import Placement
from evolve.errors import UsageError
from evolve.executors.devices import load_libpython
from evolve_trainers.streams import Stream

_TRIALS_PER_PROCESS = 20
"""torch_xla leaks some 20 MB for each architecture."""
_MAX_DATA_BYTES = 2 << 30
_QUICK_CPU_COMPILES = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
"""XLA on the CPU is for trying the path out, and compiles several times faster unoptimised."""


class Xla(Stream):
    """XLA compiles each distinct graph, so all steps of a trial must trace the same one."""

    foreach = False
    traces = True

    def __init__(self, placement: Placement) -> None:
        super().__init__(placement)
        # No architecture comes twice, and each cached program holds hundreds of memory maps.
        os.environ.setdefault("XLA_COMPILATION_CACHE_SIZE", "8")
        if os.environ.get("PJRT_DEVICE", "").upper() == "CPU":
            os.environ.setdefault("XLA_FLAGS", _QUICK_CPU_COMPILES)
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
        self._xla = torch_xla
        self._configure()
        self.device = torch_xla.device()
        self._backend: str = torch_xla.runtime.device_type()
        self._trials = 0

    def _configure(self) -> None:
        """Whatever must come before the first use of a device."""

    def precision(self, asked: str) -> str:
        if asked == "fp16":
            raise UsageError("The tpu stream has no fp16. Use --set train.precision=bf16.")
        return asked if asked != "auto" else "bf16" if self._backend == "TPU" else "fp32"

    def seed(self, seed: int) -> None:
        self._xla.manual_seed(seed)

    def place(self, model: nn.Module) -> nn.Module:
        return model.to(self.device)  # XLA chooses layouts itself

    def zeros_like(self, tensor: Tensor) -> Tensor:
        # Zeros made on the device would be constants in the first step's graph.
        return torch.zeros(tensor.shape, dtype=tensor.dtype).to(self.device)

    def can_hold(self, size: int) -> bool:
        return size < _MAX_DATA_BYTES

    def end_step(self) -> None:
        self._xla.sync()

    def wait(self) -> None:
        self._xla.sync(wait=True)

    def begin_trial(self) -> None:
        self._trials += 1
        self._xla.debug.metrics.clear_all()

    def facts(self) -> dict[str, Any]:
        metrics = self._xla.debug.metrics
        _, nanoseconds, _ = metrics.metric_data("CompileTime") or (0, 0, ())
        return {
            "device": f"xla:{self._backend}",
            "compiles": metrics.counter_value("UncachedCompile") or 0,
            "compile_seconds": round(nanoseconds / 1e9, 3),
        }

    @property
    def worn_out(self) -> bool:
        return self._trials >= _TRIALS_PER_PROCESS


class Spmd(Xla):
    """All of a trial's chips as one device, over which XLA shards each batch."""

    def _configure(self) -> None:
        from torch_xla.distributed import spmd

        self._xla.runtime.use_spmd()
        self._chips: int = self._xla.runtime.global_runtime_device_count()
        self._mesh = spmd.Mesh(list(range(self._chips)), (self._chips,), ("batch",))
        self._mark = spmd.mark_sharding

    def shard(self, tensor: Tensor) -> Tensor:
        self._mark(tensor, self._mesh, ("batch", *[None] * (tensor.dim() - 1)))
        return tensor

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"devices": self._chips}
