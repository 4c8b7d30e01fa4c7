"""Share values among the processes (ranks) that train one trial together."""

from __future__ import annotations

import torch
from torch import Tensor, distributed

from evolve.core.job import Placement


class Group:
    """Sums and gathers values across a trial's ranks, on the host so that no device is awaited.

    A lone process is a group of one, which needs no process group.
    """

    def __init__(self, placement: Placement, joined: bool = False) -> None:
        """Note this process's rank. With `joined`, also open torch's process group, once."""
        self.rank, self.ranks = placement.rank, placement.ranks
        if not joined:
            return
        backend = "nccl" if placement.stream == "gpu" else "gloo"
        if self.ranks == 1:
            store = distributed.HashStore()  # type: ignore[attr-defined]
            distributed.init_process_group(backend, store=store, rank=0, world_size=1)
        else:
            distributed.init_process_group(backend, rank=self.rank, world_size=self.ranks)
        self._host = distributed.new_group(backend="gloo")

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum a host tensor across all ranks, in place, and return it."""
        if self.ranks > 1:
            distributed.all_reduce(tensor, group=self._host)
        return tensor

    def gather(self, tensor: Tensor) -> Tensor:
        """Concatenate every rank's host tensor. They must all have the same shape."""
        if self.ranks == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.ranks)]
        distributed.all_gather(parts, tensor.contiguous(), group=self._host)
        return torch.cat(parts)

    def any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether any rank has it set."""
        if self.ranks == 1:
            return list(flags)
        return [count > 0 for count in self.sum(torch.tensor(flags, dtype=torch.int32)).tolist()]

    def first(self, value: float) -> float:
        """Return rank 0's `value` on every rank."""
        return float(self.sum(torch.tensor(0.0 if self.rank else value, dtype=torch.float64)))
