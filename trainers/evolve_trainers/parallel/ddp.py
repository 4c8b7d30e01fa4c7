"""DistributedDataParallel: each rank has the whole model and a part of each batch."""

from __future__ import annotations

import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch.nn.parallel import DistributedDataParallel

from evolve_trainers.training.engine import Engine

_SYNC_BUFFERS = (
    "forward_sync_buffers"
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    else "broadcast_buffers"  # its name in older versions of torch
)


class DdpEngine(Engine):
    parallel = True

    def rewrap(self) -> None:
        # Synchronised batch norms keep the buffers equal, so a broadcast would only slow each step.
        options: dict[str, Any] = {_SYNC_BUFFERS: not self.recipe.sync_norm}
        self._ddp = DistributedDataParallel(self.model, find_unused_parameters=True, **options)
        self._wrapped = self._compiled(self._ddp)

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        return nullcontext() if last else self._ddp.no_sync()
