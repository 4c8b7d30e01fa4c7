"""A model and its optimiser on a device."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor, nn

from evolve.errors import RunError
from evolve.settings import Settings
from evolve.settings.training import TrainSettings
from evolve_trainers.blobs import prefixed, section
from evolve_trainers.freezing import Freezer, OutputCache
from evolve_trainers.optimizers import fresh_state, make_optimizer
from evolve_trainers.parallel.group import Group
from evolve_trainers.parallel.norm import synchronised
from evolve_trainers.streams import Stream
from evolve_trainers.task import Batch, Task

Update = list[tuple[Batch, float]]
"""This rank's passes for one update, each with the weight of its loss."""


class Engine:
    """Takes steps without waiting on the device. Only the methods that return numbers wait.

    All ranks of a worker must make the same calls. DDP and DeepSpeed override private methods.
    """

    caches = True
    """Whether frozen layers' outputs may be cached."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        recipe: TrainSettings,
        settings: Settings,
        stream: Stream,
        group: Group,
    ) -> None:
        self.task, self.recipe, self.settings = task, recipe, settings
        self.stream, self.group = stream, group
        self.precision = stream.precision(recipe.precision)
        if group.ranks > 1 and recipe.sync_norm:
            model = synchronised(model, stream.device)
        # The model moves first: on XLA an optimiser made earlier would train nothing.
        self.model = self._place(model)
        self.freezer = Freezer(self.model, recipe)
        self.cache = OutputCache(self.model, task.size, stream.can_hold)
        self._parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self._optimizer = make_optimizer(self.model, recipe, stream.foreach)
        self._scaler = torch.GradScaler(stream.device.type, enabled=self.precision == "fp16")
        self._start_optimizer()
        self._wrapped = self._wrap()
        self._loss_sum = self._no_loss()

    def begin_epoch(self, progress: float) -> None:
        """`progress` is the share of the training that is behind."""
        recipe, frozen = self.recipe, self.freezer.layers[: self.freezer.count]
        caching = self.caches and recipe.cache_frozen and not (self.stream.traces or recipe.compile)
        if caching and self.task.deterministic(recipe):
            rows = torch.arange(self.task.size)[:, None].split(self._pass_size)
            self.model.eval()
            with self._autocast():
                self.cache.extend(frozen, self.task.batches(rows, recipe))
        self.model.train()
        self.freezer.hold()
        if callable(set_progress := getattr(self.model, "set_progress", None)):
            set_progress(progress)

    def end_epoch(self) -> None:
        """Freeze the layers that have settled."""
        if self.freezer.advance():
            self._wrapped = self._wrap()

    def updates(self, seed: int, skip: int = 0) -> Iterator[Update]:
        """An epoch, less its first `skip` updates. `seed` decides order and augmentation."""
        rank, ranks, passes = self.group.rank, self.group.ranks, self.recipe.accumulate
        draws = self.task.train_draws(self.recipe, seed)
        size = len(draws[0])
        if size < 2 * ranks * passes:
            raise RunError(
                f"A batch of {size} cannot give 2 examples each to {ranks} rank(s) × {passes} "
                "pass(es); raise --batch-size, or lower train.accumulate"
            )
        # A pass spans the ranks, so that shared norms see what one device would have seen.
        parts = [p.tensor_split(ranks)[rank] for d in draws[skip:] for p in d.tensor_split(passes)]
        batches = map(self._sharded, self.task.batches(parts, self.recipe))
        while update := list(itertools.islice(batches, passes)):
            yield [(batch, len(batch.rows) * ranks / size) for batch in update]

    def step(self, update: Update, lr: float, seed: int) -> None:
        """One update. Seeding each step lets training resume exactly, from any step."""
        self.stream.seed(seed + self.group.rank)
        for group in self._optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        for number, (batch, weight) in enumerate(update, start=1):
            with self._accumulating(last=number == len(update)):
                loss = self.task.loss(self._forward(batch), batch, self.recipe) * weight
                self._backward(loss, last=number == len(update))
            self._loss_sum += loss.detach()
        self._update()
        if self.settings.max_weight is not None:
            self._clip_weights(self.settings.max_weight)
        del loss  # a live tensor would be one more output of XLA's graph
        self.stream.end_step()

    def take_loss(self) -> float:
        """The sum of the steps' losses since the last call."""
        total, self._loss_sum = self.group.sum(on_host(self._loss_sum)), self._no_loss()
        return float(total) / self.group.ranks

    def valid_draws(self, task: Task) -> list[Tensor]:
        """This rank's part of each validation batch."""
        ranks = self.group.ranks
        draws = task.valid_draws(2 * self._pass_size * ranks)
        # No rank may be left without a batch, since ZeRO-3's forward passes are collective.
        padded = (nn.functional.pad(d, (0, 0, 0, -len(d) % ranks), value=-1) for d in draws)
        return [drawn.chunk(ranks)[self.group.rank] for drawn in padded]

    @torch.no_grad()
    def validate(self, other: Task | None = None, steps: int | None = None) -> dict[str, float]:
        """The metrics on the validation examples, of this engine's task or of an `other`."""
        task, tallies = other or self.task, []
        self.model.eval()
        for batch in map(self._sharded, task.batches(self.valid_draws(task)[:steps], self.recipe)):
            tallies.append(task.tally(self._forward(batch, cached=other is None), batch))
            self.stream.end_step()
        total = torch.stack([tally.cpu().double() for tally in tallies]).sum(0)
        return task.metrics(self.group.sum(total))

    def weights(self) -> dict[str, Tensor]:
        """The model's whole tensors, copied to the host."""
        return {name: on_host(tensor) for name, tensor in self.model.state_dict().items()}

    def moments(self) -> dict[str, Tensor]:
        """The optimiser's whole state, copied to the host."""
        return {name: on_host(tensor) for name, tensor in self._live_moments().items()}

    @torch.no_grad()
    def load(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        """Take up the `weights` and `moments` of an engine, whatever its devices were."""
        for name, tensor in self.model.state_dict().items():
            tensor.copy_(weights[name])
        for name, tensor in self._live_moments().items():
            if name in moments:
                tensor.copy_(moments[name])

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs to go on exactly from here."""
        state = prefixed("model", self.weights()) | prefixed("optimizer", self.moments())
        state["loss_sums"] = self.group.sum(
            self._loss_sum.cpu() * (torch.arange(self.group.ranks) == self.group.rank)
        )
        state["frozen"] = torch.tensor(self.freezer.count)
        state["gradient_norms"] = on_host(self.freezer.norms)
        if scaler := self._scaler.state_dict():
            state["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.load(section(state, "model"), section(state, "optimizer"))
        self._loss_sum.copy_(state["loss_sums"][self.group.rank :][:1])
        self.freezer.norms.copy_(state["gradient_norms"])
        if int(state["frozen"]) > self.freezer.count:
            self.freezer.freeze(int(state["frozen"]))
            self._wrapped = self._wrap()
        if self._scaler.is_enabled() and "scaler" in state:
            scale, steps = state["scaler"].tolist()
            changed = {"scale": scale, "_growth_tracker": int(steps)}
            self._scaler.load_state_dict(self._scaler.state_dict() | changed)

    def close(self) -> None:
        """Free what would outlive the engine."""

    @property
    def _pass_size(self) -> int:
        return max(self.recipe.batch_size // (self.group.ranks * self.recipe.accumulate), 1)

    def _place(self, model: nn.Module) -> nn.Module:
        return self.stream.place(model)

    def _start_optimizer(self) -> None:
        for parameter in self._parameters.values():
            self._optimizer.state[parameter] = fresh_state(parameter, self.recipe, self.stream)

    def _wrap(self) -> nn.Module:
        """What forward passes go through. Called again whenever more layers are frozen."""
        return self._compiled(self.model)

    def _compiled(self, model: nn.Module) -> nn.Module:
        if not self.recipe.compile or self.stream.traces:
            return model
        torch.compiler.reset()  # or the eighth architecture would hit the limit on recompiles
        graphs = self.stream.device.type == "cuda" and self.recipe.accumulate == 1
        return cast(nn.Module, torch.compile(model, mode="reduce-overhead" if graphs else None))

    def _sharded(self, batch: Batch) -> Batch:
        return Batch(self.stream.shard(batch.inputs), self.stream.shard(batch.targets), batch.rows)

    def _autocast(self) -> AbstractContextManager[Any]:
        return self.stream.autocast(self.precision)

    def _forward(self, batch: Batch, cached: bool = True) -> Any:
        with self._autocast(), self.cache.serving(batch.rows) if cached else nullcontext():
            return self._wrapped(batch.inputs)

    def _accumulating(self, last: bool) -> AbstractContextManager[Any]:
        return nullcontext()

    def _backward(self, loss: Tensor, last: bool) -> None:
        self._scaler.scale(loss).backward()

    def _update(self) -> None:
        self._scaler.unscale_(self._optimizer)
        self.freezer.observe()
        if self.recipe.grad_clip:
            parameters, foreach = self._parameters.values(), self.stream.foreach
            nn.utils.clip_grad_norm_(parameters, self.recipe.grad_clip, foreach=foreach)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    @torch.no_grad()
    def _clip_weights(self, limit: float) -> None:
        for parameter in self._parameters.values():
            if parameter.requires_grad:
                parameter.clamp_(-limit, limit)

    def _live_moments(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": tensor
            for name, parameter in self._parameters.items()
            for key, tensor in self._optimizer.state[parameter].items()
        }

    def _no_loss(self) -> Tensor:
        # Made on the host and not a scalar, or XLA would fold it into a graph of its own.
        return torch.zeros(1).to(self.stream.device)


def on_host(tensor: Tensor) -> Tensor:
    """A contiguous copy that shares no memory, as safetensors needs."""
    return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
