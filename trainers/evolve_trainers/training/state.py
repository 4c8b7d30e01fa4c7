"""One network's training, as an object."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from evolve.core import Budget
from evolve.errors import RunError
from evolve_trainers.freezing import OutputCache
from evolve_trainers.tasks.task import Batch, Task
from evolve_trainers.training.capture import Inputs, Stepper
from evolve_trainers.training.engine import Engine, Serving
from evolve_trainers.training.schedule import Schedule
from evolve_trainers.weights.files import on_host

_SETTLING_STEPS = 50


@dataclass
class Progress:
    """How far a training has come. A checkpoint holds it as JSON."""

    inherited: float = 0.0
    step: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)
    """Each finished epoch's metrics. The last may be a part of an epoch."""
    steps: int | None = None
    """How many there will be, if there is no time for all of the schedule's."""
    skipped: float = 0.0
    """How far that has put the schedule ahead of `step`."""
    flips: bool = False
    """Whether `train.flip=auto` has found mirroring harmless."""
    layouts: list[dict[str, Any]] = field(default_factory=list)
    """Each finished epoch's, under a pipeline."""


class Training:
    """Can be stepped, evaluated, saved and restored, and shares nothing but its task's data.

    All chance is a function of `seed` and the step, so going on from a saved state gives the same
    weights as never having stopped.
    """

    def __init__(
        self,
        engine: Engine,
        task: Task,
        seed: int,
        progress: Progress | None = None,
        start: str | None = None,
        budget: Budget | None = None,
    ) -> None:
        """`start` is `inherit` or `continue` if the weights come from a donor."""
        self.engine, self.task, self.progress = engine, task, progress or Progress()
        self.recipe, self.device, self.group = engine.recipe, engine.device, engine.group
        self.steps_per_epoch = task.steps_per_epoch(self.recipe)
        budget = budget or Budget(self.recipe.epochs)
        steps = max(round(self.steps_per_epoch * budget.epochs), 1)
        self.schedule = Schedule.of(self.recipe, steps, start, budget.hold)
        self._seed, self._timed = seed, budget.seconds is not None
        self._cache = OutputCache(engine.front, task.size, self.device.can_hold)
        # Made on the host and not a scalar, or XLA would fold it into a graph of its own.
        self._loss_sum = torch.zeros(1).to(self.device.torch)
        self.stepper = Stepper(self._update, engine, self._loss_sum)
        self._seeded = self.device.seeding()
        self._epoch: Iterator[Inputs] = iter(())

    @property
    def steps(self) -> int:
        return self.progress.steps or self.schedule.steps

    @property
    def finished(self) -> bool:
        return self.progress.step >= self.steps

    @property
    def epochs(self) -> float:
        """How many have been trained."""
        whole, rest = divmod(self.progress.step, self.steps_per_epoch)
        return whole + round(rest / self.steps_per_epoch, 3) if rest else whole

    def end_within(self, steps: int) -> None:
        """Go through what is left of the schedule in at most this many more steps."""
        progress = self.progress
        left = self.schedule.steps - progress.step - progress.skipped
        progress.steps = progress.step + min(steps, max(int(left), 1))

    def step(self, lr: float | None = None) -> None:
        """One update, by default at the schedule's rate. It does not wait for the device."""
        if (inputs := next(self._epoch, None)) is None:
            self._epoch = self._begin_epoch()
            inputs = next(self._epoch)
        step, past = self.progress.step, self.progress.epochs
        if lr is None:
            lr = self.schedule.lr(
                step + self.progress.skipped, [metrics["valid_loss"] for metrics in past]
            )
        self.engine.set_rate(lr)
        self.stepper(inputs, mix(self._seed, step) + self.group.rank)
        self.device.end_step(self._changed())
        if self.progress.steps is not None:
            left = self.schedule.steps - step - self.progress.skipped
            self.progress.skipped += left / (self.steps - step) - 1
        self.progress.step += 1

    def _update(self, inputs: Inputs) -> None:
        """The step itself, which depends on tensors alone so that it can be replayed."""
        for number, fetched in enumerate(inputs, start=1):
            batch, last = self._batch(self.task, fetched), number == len(inputs)
            share = len(batch.rows) * self.engine.replicas / self._examples
            loss = partial(self._loss, share)
            self._loss_sum += self.engine.learn(batch, self._cache.serving, loss, last)
        self.engine.update()

    def _loss(self, share: float, output: Any, batch: Batch) -> Tensor:
        loss = self.task.loss(output, batch, self.recipe)
        return loss if share == 1 else loss * share

    def end_epoch(self) -> dict[str, float]:
        """After an epoch's last step: evaluate, note the metrics, and freeze what has settled."""
        total = float(self.group.sum(on_host(self._loss_sum))) / self.group.ranks
        self._loss_sum.copy_(torch.zeros(1))
        steps = self.progress.step % self.steps_per_epoch or self.steps_per_epoch
        epochs, loss = self.progress.epochs, total / steps
        if not math.isfinite(loss):
            raise diverged(f"the training loss is {loss} in epoch {len(epochs) + 1}")
        if self._timed and self.finished and self.steps < _SETTLING_STEPS:
            self._settle_norms()
        epochs.append(self.evaluate() | {"train_loss": loss})
        if layout := self.engine.layout():
            self.progress.layouts.append(layout)
        if not self.finished and self.engine.freezer.advance():
            self.engine.rewrap()
        return epochs[-1]

    @torch.no_grad()
    def evaluate(self, other: Task | None = None, steps: int | None = None) -> dict[str, float]:
        """The metrics on the validation examples of this task or an `other`, or on their start."""
        task, tallies, model = other or self.task, [], self.engine.model
        modes = [(module, module.training) for module in model.modules()]
        model.eval()
        draws = self.valid_draws(task)[:steps]
        serving: Serving = nullcontext if other else self._cache.serving
        for number, batch in enumerate(self._batches(task, draws)):
            with self._seeded(mix(self._seed, number)):
                tallies.append(task.tally(self.engine.infer(batch, serving), batch))
            self.device.end_step(tallies[-1:])
        for module, training in modes:
            module.training = training
        return task.score(tallies, draws, self.group)

    def valid_draws(self, task: Task) -> list[Tensor]:
        """This rank's part of each validation batch."""
        ranks = self.engine.replicas
        draws = task.valid_draws(2 * self._pass_size * ranks)
        # No rank may be left without a batch, since ZeRO-3's forward passes are collective.
        padded = (nn.functional.pad(d, (0, 0, 0, -len(d) % ranks), value=-1) for d in draws)
        return [drawn.chunk(ranks)[self.engine.replica] for drawn in padded]

    def state(self) -> dict[str, Tensor]:
        """With `progress`, all that `restore` needs to go on exactly from here."""
        own = self._loss_sum.cpu() * (torch.arange(self.group.ranks) == self.group.rank)
        return self.engine.state() | {"loss_sums": self.group.sum(own)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Before the first step."""
        self._make_room(any(name.startswith("optimizer.") for name in state))
        self.engine.restore(state)
        sums = state["loss_sums"]
        own = sums[self.group.rank] if len(sums) == self.group.ranks else sums.mean()
        self._loss_sum.copy_(own.reshape(1))  # XLA would keep the shape of what is copied in

    def load(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        """Before the first step, take up another training's weights and optimiser."""
        self._make_room(bool(moments))
        self.engine.load(weights, moments)

    def facts(self) -> dict[str, object]:
        """What the trial's record says of how it was trained."""
        engine, stepper = self.engine, self.stepper
        step = "captured" if stepper.replays else "compiled" if engine.compiled else "eager"
        facts = self.device.facts() | {"precision": engine.precision}
        facts["step"] = "xla" if self.device.traces else step
        if stepper.reason is not None:
            facts["not_captured"] = stepper.reason
        if self.group.ranks > 1:
            facts["devices"] = self.group.ranks
        if self.progress.layouts:
            facts["layouts"] = self.progress.layouts
        if engine.freezer.count:
            facts |= {"frozen_layers": engine.freezer.count, "frozen_cached": self._cache.active}
        return facts

    def close(self) -> None:
        """Give the device's memory back now, not when the garbage collector finds the cycles."""
        self.engine.close()
        vars(self).clear()

    @property
    def _pass_size(self) -> int:
        return max(self.recipe.batch_size // (self.engine.replicas * self.recipe.accumulate), 1)

    def _changed(self) -> Iterator[Tensor]:
        yield self._loss_sum
        for tensors in self.engine.live().values():
            yield from tensors

    @torch.no_grad()
    def _settle_norms(self) -> None:
        """Take the norms' statistics afresh. After few steps they are still mostly the first."""
        norms = {m: m.momentum for m in self.engine.model.modules() if isinstance(m, _BatchNorm)}
        for number, inputs in enumerate(itertools.islice(self._begin_epoch(), 2), start=1):
            for norm in norms:
                norm.momentum = 1 / number
            with self._seeded(self._seed):
                self.engine.forward(self._batch(self.task, inputs[0]).inputs)
            self.device.end_step(self._changed())
        for norm, momentum in norms.items():
            norm.momentum = momentum

    def _make_room(self, for_moments: bool) -> None:
        if for_moments and self.engine.lazy_moments:
            self.engine.set_rate(0.0)
            self._update(next(self._begin_epoch()))
            self._loss_sum.zero_()

    def _begin_epoch(self) -> Iterator[Inputs]:
        """The inputs of the steps that are left of the epoch."""
        engine, recipe, task = self.engine, self.recipe, self.task
        epoch, done = divmod(self.progress.step, self.steps_per_epoch)
        caching = engine.caches and recipe.cache_frozen and not self.device.traces
        if caching and not engine.compiled and task.deterministic(recipe):
            rows = torch.arange(task.size)[:, None].split(self._pass_size)
            engine.model.eval()
            with engine.autocast():
                frozen = engine.freezer.layers[: engine.freezer.count]
                self._cache.extend(frozen, self._batches(task, rows))
        engine.model.train()
        engine.freezer.hold()
        if callable(set_progress := getattr(engine.model, "set_progress", None)):
            ahead = self.progress.skipped / self.steps_per_epoch
            set_progress(min((epoch + ahead) / max(recipe.epochs - 1, 1), 1))
        self.stepper.review()

        ranks, passes = self.group.ranks, recipe.accumulate
        draws = task.train_draws(recipe, mix(self._seed, -2 - epoch))
        self._examples = len(draws[0])
        if self._examples < 2 * ranks * passes:
            raise RunError(
                f"A batch of {self._examples} cannot give 2 examples each to {ranks} rank(s) × "
                f"{passes} pass(es); raise --batch-size, or lower train.accumulate"
            )
        # A pass spans the ranks, so that shared norms see what one device would have seen.
        whole = (part for drawn in draws[done:] for part in drawn.tensor_split(passes))
        parts = [part.tensor_split(engine.replicas)[engine.replica] for part in whole]
        sent = self._sent(task, parts)
        return iter(lambda: list(itertools.islice(sent, passes)), [])

    def _sent(self, task: Task, draws: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
        for fetched in task.fetch(draws, self.recipe):
            self.device.cores.give_way()
            yield [self.device.send(tensor) for tensor in fetched]

    def _batch(self, task: Task, fetched: Sequence[Tensor]) -> Batch:
        inputs, targets, rows = task.batch(fetched, self.recipe)
        return Batch(self.device.shard(inputs), self.device.shard(targets), rows)

    def _batches(self, task: Task, draws: Sequence[Tensor]) -> Iterator[Batch]:
        for fetched in self._sent(task, draws):
            yield self._batch(task, fetched)


def mix(seed: int, number: int) -> int:
    """A seed of its own for each number. torch's CPU generator reads only 32 bits."""
    return (seed + (number + 1) * 0x9E3779B1) % (1 << 32)


def diverged(sign: str) -> RunError:
    """The error that fails a trial whose numbers are no longer finite."""
    return RunError(f"diverged: {sign}; try a lower train.lr, or --max-weight")
