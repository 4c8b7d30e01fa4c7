"""One rank's part in passing micro-batches along a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from evolve_trainers.parallel.pipeline.layout import lengths

Work = Callable[[Tensor | None], Tensor]
"""A stage's work on one micro-batch, from what the stage before it gave."""


class Peers(NamedTuple):
    pipeline: Any
    """The process group of this rank's pipeline."""
    replicas: Any
    """That of the ranks which have the same stage."""


def open_groups(device: torch.device) -> dict[int, Peers]:
    """This rank's groups for each length of pipeline, once for the process's life."""
    ranks, groups = list(range(distributed.get_world_size())), {}
    for stages in lengths(len(ranks)):
        pipelines = [ranks[first : first + stages] for first in ranks[::stages]]
        replicas = [ranks[stage::stages] for stage in range(stages)]
        groups[stages] = Peers(
            *(distributed.new_subgroups_by_enumeration(sets)[0] for sets in (pipelines, replicas))
        )
        # NCCL connects a group at its first call, in which all of the members must take part.
        distributed.all_reduce(torch.zeros(1, device=device), group=groups[stages].pipeline)
    return groups


class _TorchStage(PipelineStage):
    def _get_init_p2p_neighbors_ops(self) -> list[distributed.P2POp]:
        """torch's greeting sends an int64 to a float32, which gloo refuses."""
        return []


class _Worker(nn.Module):
    """Does the next micro-batch's work. Padding is only sent, so no batch norm ever sees it."""

    def __init__(self, rows: int | None) -> None:
        super().__init__()
        self._rows = rows
        self.queue: Iterator[tuple[int, Work]] = iter(())

    def forward(self, received: Tensor | None = None) -> Tensor:
        size, work = next(self.queue)
        output = work(None if received is None else received[:size])
        if self._rows is None:
            return output
        padded = output.new_zeros(self._rows, *output.shape[1:], dtype=torch.float32)
        padded[:size] = output
        return padded


class Stage:
    """Activations travel in fp32. Each micro-batch is given as its size and its work."""

    def __init__(
        self, group: Any, device: torch.device, takes: torch.Size | None, gives: torch.Size
    ) -> None:
        """`takes` and `gives` are shapes for one example. The first stage takes nothing."""
        self._group, self._device, self._takes, self._gives = group, device, takes, gives
        self._index, self._stages = distributed.get_rank(group), distributed.get_world_size(group)
        self.last = self._index == self._stages - 1
        self._prepared: tuple[tuple[int, int], _Worker, Schedule1F1B] | None = None

    def learn(self, micro_batches: Sequence[tuple[int, Work]]) -> Tensor:
        """Forward and backward. The last stage's work gives losses, and it returns their sum."""
        form = len(micro_batches), max(size for size, _ in micro_batches)
        if self._prepared is None or self._prepared[0] != form:
            self._prepared = form, *self._schedule(*form)
        _, worker, schedule = self._prepared
        worker.queue = iter(micro_batches)
        try:
            losses: Tensor | None = schedule.step(target=torch.empty(len(micro_batches)))
        except RuntimeError as error:  # torch's wrapping would hide a lack of memory
            raise error.__cause__ or error from None
        return torch.zeros((), device=self._device) if losses is None else losses.detach().sum()

    def infer(self, micro_batches: Sequence[tuple[int, Work]], final: torch.Size) -> Tensor:
        """Forward only. Every stage returns the last one's outputs, each of the shape `final`."""
        sizes = [size for size, _ in micro_batches]
        outputs = torch.empty(sum(sizes), *final, device=self._device)
        for (size, work), part in zip(micro_batches, outputs.split(sizes), strict=True):
            received = None
            if self._takes is not None:
                received = torch.empty(size, *self._takes, device=self._device)
                self._exchange(distributed.irecv, received, self._index - 1)
            output = work(received)
            if self.last:
                part.copy_(output)
            else:
                self._exchange(distributed.isend, output.float().contiguous(), self._index + 1)
        distributed.broadcast(outputs, group=self._group, group_src=self._stages - 1)
        return outputs

    def _exchange(self, operation: Callable[..., Any], tensor: Tensor, peer: int) -> None:
        # As a batch of one, for which NCCL uses the group's own connections.
        transfer = distributed.P2POp(operation, tensor, group=self._group, group_peer=peer)
        for request in distributed.batch_isend_irecv([transfer]):
            request.wait()

    def _schedule(self, count: int, rows: int) -> tuple[_Worker, Schedule1F1B]:
        # Without these shapes torch would find them by a pass, which batch norms would count.
        example = partial(torch.empty, device="meta", requires_grad=True)
        takes = () if self._takes is None else (example(rows, *self._takes),)
        gives = example((1,) if self.last else (rows, *self._gives))
        worker = _Worker(None if self.last else rows)
        stage = _TorchStage(
            worker, self._index, self._stages, self._device, takes, gives, group=self._group
        )
        return worker, Schedule1F1B(stage, count, lambda loss, _: loss.sum(), scale_grads=False)
