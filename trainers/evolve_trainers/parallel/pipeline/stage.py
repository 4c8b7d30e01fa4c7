"""Run one stage of a pipeline, exchanging micro-batches with its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from evolve_trainers.parallel.pipeline.layout import lengths

Work = Callable[[Tensor | None], Tensor]
"""A function that runs a stage on one micro-batch, given the previous stage's output."""


class Peers(NamedTuple):
    pipeline: Any
    """The process group of this rank's pipeline."""
    replicas: Any
    """The process group of the ranks that hold the same stage in each replica."""


def open_groups(device: torch.device) -> dict[int, Peers]:
    """Create this rank's process groups for each possible pipeline length. Call it only once."""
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
        """Skip torch's initial handshake, which sends an int64 to a float32 and fails on gloo."""
        return []


class _Worker(nn.Module):
    """Runs the next queued micro-batch, and pads its output to a fixed number of rows to send.

    The padding is removed on receipt, so no batch norm sees it.
    """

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
    """Runs this rank's pipeline stage on micro-batches, and sends activations on in fp32.

    Each micro-batch is given as its size and a function that computes it.
    """

    def __init__(
        self, group: Any, device: torch.device, takes: torch.Size | None, gives: torch.Size
    ) -> None:
        """Set up the stage, with the shapes that it `takes` and `gives` for one example.

        The first stage takes None.
        """
        self._group, self._device, self._takes, self._gives = group, device, takes, gives
        self._index, self._stages = distributed.get_rank(group), distributed.get_world_size(group)
        self.last = self._index == self._stages - 1
        self._prepared: tuple[tuple[int, int], _Worker, Schedule1F1B] | None = None

    def learn(self, micro_batches: Sequence[tuple[int, Work]]) -> Tensor:
        """Run the micro-batches forward and backward. Return their total loss on the last stage."""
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
        """Run the micro-batches forward, and return the last stage's outputs on every stage.

        `final` is the shape of one example's output.
        """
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
