"""DistributedDataParallel: each rank has the whole model and a part of each batch."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from evolve_trainers.training.engine import Engine


class DdpEngine(Engine):
    parallel = True

    def rewrap(self) -> None:
        self._ddp = DistributedDataParallel(
            self.model,
            # Shared norms keep the buffers equal, and a broadcast would cost each step its time.
            broadcast_buffers=not self.recipe.sync_norm,
            find_unused_parameters=True,
        )
        self._wrapped = self._compiled(self._ddp)

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        return nullcontext() if last else self._ddp.no_sync()
