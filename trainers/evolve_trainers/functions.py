"""An accelerator, made ready for a user's own training function."""

from __future__ import annotations

import gc
import os
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from evolve.core import Context, Job
from evolve.core.job import Placement
from evolve_trainers.streams import open_stream


class Accelerator:
    """Lets a loop that was written for a GPU run on any stream."""

    def __init__(self, placement: Placement) -> None:
        self._stream = open_stream(placement)
        if placement.stream == "tpu":
            # transformers swaps in Hub kernels at each model.train(), and fails there on XLA.
            os.environ.setdefault("USE_HUB_KERNELS", "0")
        # XLA runs nothing until it is told that a step has ended, and would trace for ever.
        register_optimizer_step_post_hook(lambda *_: self._stream.end_step())

    def begin_trial(self, job: Job, context: Context) -> None:
        gc.collect()  # the last trial's model may be held by a cycle, and with it device memory
        self._stream.begin_trial()
        self._stream.seed(job.seed)  # torch.manual_seed does not reach XLA
        if self._stream.worn_out:
            context.recycle()

    def facts(self) -> dict[str, Any]:
        """What the trial's record says about the device."""
        return self._stream.facts()
