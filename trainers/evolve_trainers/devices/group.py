"""The ranks of one worker."""

from __future__ import annotations

import torch
from torch import Tensor, distributed

from evolve.core.job import Placement


class Group:
    """Agreement among ranks, on the host so that it never waits for a device.

    A lone process is a group of one, which needs no process group.
    """

    def __init__(self, placement: Placement, joined: bool = False) -> None:
        """With `joined`, opens the process group, once for the process's life."""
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
        """The sum of the ranks' host tensors."""
        if self.ranks > 1:
            distributed.all_reduce(tensor, group=self._host)
        return tensor

    def gather(self, tensor: Tensor) -> Tensor:
        """The ranks' host tensors, which have one shape, concatenated."""
        if self.ranks == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.ranks)]
        distributed.all_gather(parts, tensor.contiguous(), group=self._host)
        return torch.cat(parts)

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank has it set."""
        if self.ranks == 1:
            return list(flags)
        return [count > 0 for count in self.sum(torch.tensor(flags, dtype=torch.int32)).tolist()]

    def first(self, value: float) -> float:
        """Rank 0's value."""
        return float(self.sum(torch.tensor(0.0 if self.rank else value, dtype=torch.float64)))
