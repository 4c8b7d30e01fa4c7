"""Train with a pipeline that shortens as layers freeze, and turns freed ranks into replicas."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from evolve.errors import RunError
from evolve.settings.pipeline import PipelineSettings
from evolve_trainers.parallel.norm import share_within
from evolve_trainers.parallel.pipeline.layout import Layout, Planner
from evolve_trainers.parallel.pipeline.segments import Segments, absent
from evolve_trainers.parallel.pipeline.stage import Peers, Stage
from evolve_trainers.tasks.task import Batch
from evolve_trainers.training.engine import Engine, Serving
from evolve_trainers.training.optimizers import fresh_state, make_optimizer
from evolve_trainers.weights.files import on_host

_TRIED = (1, 2, 4)
"""The numbers of micro-batches per stage that are timed to find the fastest."""
_REDUCED_TOGETHER = 32
"""The gradients in each all-reduce, which keeps calls few without copying all gradients."""


class PipelineEngine(Engine):
    """Trains a model as a pipeline, in which each rank holds only its own stage's parameters.

    Every rank has all the modules and buffers, and all stages of a replica are given the same
    batch. The layout follows from the number of frozen layers alone, so a checkpoint need not hold
    it.
    """

    parallel = True

    def __init__(
        self,
        *arguments: Any,
        example: Tensor,
        options: PipelineSettings,
        groups: Mapping[int, Peers],
    ) -> None:
        self._example, self._options, self._groups = example.cpu(), options, groups
        self._measured: dict[int, int] = {}
        """The fastest number of micro-batches, for each length of pipeline so far."""
        self._buffers_differ = False
        super().__init__(*arguments)

    @property
    def replica(self) -> int:
        return self.group.rank // self._layout.stages

    @property
    def replicas(self) -> int:
        return self.group.ranks // self._layout.stages

    @property
    def _span(self) -> range:
        return self._layout.spans[self.group.rank % self._layout.stages]

    @property
    def _peers(self) -> Peers:
        return self._groups[self._layout.stages]

    def _holds(self, name: str) -> bool:
        return self._segments.homes[name] in self._span

    def _place(self, model: nn.Module) -> nn.Module:
        self._segments = segments = Segments(model, self._example)
        self._planner = Planner(segments.flops, segments.sizes, self.group.ranks)
        self._layout = self._planner.longest(round(self.recipe.frozen * len(segments.layers)))
        self._limit, self._frozen = self._layout.heaviest, 0
        others = {
            parameter: absent(parameter, self.device.torch)
            for name, parameter in model.named_parameters()
            if not self._holds(name)
        }
        for parameter in others:
            parameter.data = parameter.new_empty(0)
        model = self.device.place(model)
        for parameter, stand_in in others.items():
            parameter.data = stand_in
        return model

    def _make_optimizer(self) -> torch.optim.Optimizer:
        """Build an optimiser over all parameters, with state only for this stage's.

        It skips the others, which get no gradient.
        """
        self._frozen = self.freezer.count
        optimizer = make_optimizer(self.model, self.recipe, self.device.fused)
        for name, parameter in self._parameters.items():
            if self._holds(name):
                optimizer.state[parameter] = fresh_state(parameter, self.recipe, self.device)
        for group in optimizer.param_groups:
            group["lr"] = torch.zeros((), device=self.device.torch)
        return optimizer

    def rewrap(self) -> None:
        if (frozen := self.freezer.count) > self._frozen:
            self._frozen = frozen
            if self._options.elastic:
                self._move(self._planner.shortest(frozen, self._limit))
            else:
                self._move(self._planner.longest(frozen))
        self.caches = self._span.start == 0
        self._stage = self._make_stage(self._segments)
        if self.recipe.sync_norm and self.replicas > 1:
            share_within(self.model, self._peers.replicas)

    def _make_stage(self, segments: Segments) -> Stage:
        span = self._span
        takes = segments.shape(span.start - 1) if span.start else None
        return Stage(self._peers.pipeline, self.device.torch, takes, segments.shape(span.stop - 1))

    @torch.no_grad()
    def _move(self, layout: Layout) -> None:
        """Switch to a new layout, by sending each tensor to the ranks that now hold it.

        Frozen layers' optimiser state is dropped.
        """
        span, state = layout.spans[self.group.rank % layout.stages], self._optimizer.state
        for parameter in self._parameters.values():
            if not parameter.requires_grad:
                state.pop(parameter, None)
        for name, buffer in self.model.named_buffers():
            if (value := self._fetch(name, buffer)).data_ptr() != buffer.data_ptr():
                buffer.copy_(value)
        for name, parameter in self.model.named_parameters():
            home = self._segments.homes[name]
            if (layout.stages, layout.stage_of(home)) == (self._layout.stages, self._source(name)):
                continue
            value, moments = self._fetch(name, parameter), self._fetch_moments(name, parameter)
            if home not in span:
                parameter.data = absent(parameter, self.device.torch)
                state.pop(parameter, None)
            elif not self._holds(name):
                holder = self.device.place(nn.ParameterList([value]))
                parameter.data = next(holder.parameters()).data
                state[parameter] = (
                    fresh_state(parameter, self.recipe, self.device) if moments else {}
                )
                for key, moment in moments.items():
                    state[parameter][key].copy_(moment)
        self._layout = layout

    def _source(self, name: str) -> int:
        """Return the rank that holds the tensor `name` in the first replica."""
        return self._layout.stage_of(self._segments.homes[name])

    def _fetch(self, name: str, tensor: Tensor) -> Tensor:
        """Broadcast the tensor `name` from the rank that holds it, and return its value."""
        if self.group.rank == (source := self._source(name)):
            value = tensor.detach().contiguous()
        else:
            value = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device.torch)
        distributed.broadcast(value, source)
        return value

    def _fetch_moments(self, name: str, parameter: Tensor) -> dict[str, Tensor]:
        if not parameter.requires_grad:
            return {}
        state = self._optimizer.state.get(parameter)
        state = state or fresh_state(parameter, self.recipe, self.device)
        return {key: self._fetch(name, state[key]) for key in sorted(state)}

    def front(self, inputs: Tensor) -> Tensor:
        return self._segments.run(self._span, inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.infer(Batch(inputs, inputs, inputs), lambda _: nullcontext())

    def infer(self, batch: Batch, serving: Serving) -> Tensor:
        """Pass a batch forward through the pipeline, and return the outputs on every stage.

        Each example is then counted once per stage, which changes no mean.
        """
        segments, stage = self._segments, self._stage
        if batch.inputs.shape[1:] != self._example.shape[1:]:  # a test split's texts may be longer
            segments = Segments(self.model, batch.inputs[:2])
            stage = self._make_stage(segments)
        if self._buffers_differ:
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, group=self._peers.replicas, group_src=0)
            self._buffers_differ = False
        parts = _split(batch, min(self._count or self._layout.stages, len(batch.rows)))
        work = [(len(p.rows), partial(self._run, segments, p, serving)) for p in parts]
        return stage.infer(work, segments.shape(-1))

    def _run(
        self, segments: Segments, part: Batch, serving: Serving, received: Tensor | None
    ) -> Tensor:
        with serving(part.rows), self.autocast():
            return segments.run(self._span, part.inputs, received)

    def learn(
        self, batch: Batch, serving: Serving, loss: Callable[[Any, Batch], Tensor], last: bool
    ) -> Tensor:
        def work(part: Batch, received: Tensor | None) -> Tensor:
            output = self._run(self._segments, part, serving, received)
            if not self._stage.last:
                return output
            return (loss(output, part) * (len(part.rows) / len(batch.rows))).reshape(1)

        def run(count: int) -> Tensor:
            return self._stage.learn(
                [(len(p.rows), partial(work, p)) for p in _split(batch, count)]
            )

        count = self._count or self._measure(run, len(batch.rows))
        if count > len(batch.rows):
            raise RunError(
                f"{len(batch.rows)} examples cannot fill {count} micro-batches; "
                "lower pipeline.micro_batches"
            )
        self._buffers_differ = not self.recipe.sync_norm
        return run(count) * self._layout.stages  # for the mean over ranks, as the others give 0

    @property
    def _count(self) -> int | None:
        """The number of micro-batches in a replica's pass, or None if it is still to be timed."""
        stages = self._layout.stages
        if self._options.micro_batches is not None:
            return max(self._options.micro_batches // self.replicas, stages)
        # A batch norm's result depends on the number, so a clock must not choose it.
        if stages == 1 or any(isinstance(m, _BatchNorm) for m in self.model.modules()):
            return stages
        return self._measured.get(stages)

    def _measure(self, run: Callable[[int], Tensor], examples: int) -> int:
        """Time a pass with each number of micro-batches, and return the fastest number.

        The training's state is left unchanged.
        """
        stages, device = self._layout.stages, self.device.torch
        fewest = int(self.group.gather(torch.tensor([examples])).min())
        counts = [stages * each for each in _TRIED if 2 * stages * each <= fewest]
        seconds = []
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            for count in (counts[-1], *counts):  # the first pass only warms up
                began = time.perf_counter()
                run(count)
                self.device.wait()
                seconds.append(time.perf_counter() - began)
        self._optimizer.zero_grad()
        self._measured[stages] = counts[int(self.group.sum(torch.tensor(seconds[1:])).argmin())]
        return self._measured[stages]

    def update(self) -> None:
        gradients = [p.grad for p in self._learning() if p.grad is not None]
        for first in range(0, len(gradients), _REDUCED_TOGETHER) if self.replicas > 1 else ():
            some = gradients[first : first + _REDUCED_TOGETHER]
            flat = torch.cat([gradient.flatten() for gradient in some]).div_(self.replicas)
            distributed.all_reduce(flat, group=self._peers.replicas)
            for gradient, mean in zip(some, flat.split([g.numel() for g in some]), strict=True):
                gradient.copy_(mean.view(gradient.shape))
        norms = self.freezer.norms
        past = norms.clone()
        norms.zero_()
        super().update()
        if self.recipe.freeze_alpha:  # each stage has seen only its own layers
            distributed.all_reduce(norms, group=self._peers.pipeline)
        norms += past

    def _learning(self) -> list[Tensor]:
        return [p for n, p in self._parameters.items() if p.requires_grad and self._holds(n)]

    def _clip(self, learning: list[Tensor]) -> None:
        own = nn.utils.get_total_norm([p.grad for p in learning if p.grad is not None])
        squares = own.to(self.device.torch).square()
        distributed.all_reduce(squares, group=self._peers.pipeline)
        nn.utils.clip_grads_with_norm_(learning, self.recipe.grad_clip, squares.sqrt())

    def layout(self) -> dict[str, Any]:
        tensors = [*self.model.parameters(), *self._live_moments().values()]
        held = torch.tensor([sum(tensor.untyped_storage().nbytes() for tensor in tensors)])
        layers = len(self._segments.layers)
        return {
            "stages": self._layout.stages,
            "replicas": self.replicas,
            "micro_batches": self._count,
            "layers": [min(span.stop, layers) - span.start for span in self._layout.spans],
            "frozen_layers": self.freezer.count,
            "state_bytes": self.group.gather(held).tolist(),
        }

    def weights(self) -> dict[str, Tensor]:
        return {n: on_host(self._fetch(n, t)) for n, t in self.model.state_dict().items()}

    def moments(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": on_host(moment)
            for name, parameter in self._parameters.items()
            for key, moment in self._fetch_moments(name, parameter).items()
        }

    def _own_weights(self) -> dict[str, Tensor]:
        return {n: tensor for n, tensor in self.model.state_dict().items() if self._holds(n)}

    def state(self) -> dict[str, Tensor]:
        measured = torch.tensor(list(self._measured.items()), dtype=torch.int64)
        return super().state() | {"micro_batches": measured}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        if "micro_batches" in state:
            self._measured = dict(state["micro_batches"].tolist())


def _split(batch: Batch, count: int) -> list[Batch]:
    parts = zip(*(tensor.tensor_split(count) for tensor in batch), strict=True)
    return [Batch(*part) for part in parts]
