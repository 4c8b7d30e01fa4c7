"""Prepare a GPU or TPU for trials that call a user's own training function."""

from __future__ import annotations

import gc
import os
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from evolve.core import Context, Job
from evolve.core.job import Placement
from evolve_trainers.devices import open_device
from evolve_trainers.devices.xla import Xla

_TRIALS_PER_XLA_PROCESS = 20


class Accelerator:
    """Resets the GPU or TPU between a user's trials, and lets a GPU's loop run on XLA."""

    def __init__(self, placement: Placement) -> None:
        self._device, self._trials = open_device(placement), 0
        self._xla = self._device.xla if isinstance(self._device, Xla) else None
        if xla := self._xla:
            # transformers swaps in Hub kernels at each model.train(), and fails there on XLA.
            os.environ.setdefault("USE_HUB_KERNELS", "0")
            # XLA runs nothing until it is told that a step has ended, and would trace for ever.
            register_optimizer_step_post_hook(lambda *_: xla.sync())

    def begin_trial(self, job: Job, context: Context) -> None:
        gc.collect()  # the last trial's model may be held by a cycle, and with it device memory
        self._trials += 1
        if self._xla is None:
            torch.cuda.empty_cache()  # other workers on this GPU may need what that trial held
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.manual_seed(job.seed)
            return
        self._xla.debug.metrics.clear_all()
        self._xla.manual_seed(job.seed)  # torch.manual_seed does not reach XLA
        if self._trials >= _TRIALS_PER_XLA_PROCESS:  # torch_xla leaks memory with each architecture
            context.recycle()

    def facts(self) -> dict[str, Any]:
        """Describe the device and any compilations, for the trial's details."""
        if self._xla is None:
            return self._device.facts()
        count, nanoseconds, _ = self._xla.debug.metrics.metric_data("CompileTime") or (0, 0, ())
        compiles = {"compiles": count, "compile_seconds": round(nanoseconds / 1e9, 3)}
        return self._device.facts() | compiles
