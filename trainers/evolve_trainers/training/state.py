"""One network's training, as an object that can be stepped, scored, saved and restored."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from evolve.core import Budget
from evolve.errors import RunError
from evolve_trainers.freezing import OutputCache
from evolve_trainers.tasks.task import Batch, Task
from evolve_trainers.training.capture import Stepper
from evolve_trainers.training.engine import Engine
from evolve_trainers.training.feeds import DeviceFeed, HostFeed, Inputs, sent
from evolve_trainers.training.schedule import Schedule
from evolve_trainers.training.seeds import mix
from evolve_trainers.training.stopwatch import Stopwatch
from evolve_trainers.training.validation import Validator
from evolve_trainers.weights.files import on_host

_SETTLING_STEPS = 50
"""After fewer steps than this, the batch norms' running statistics are still far off."""


@dataclass
class Progress:
    """How far a training has come. A checkpoint holds it as JSON."""

    inherited: float = 0.0
    step: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)
    """The metrics of each epoch that was validated. The last may be a part of an epoch."""
    steps: int | None = None
    """The number of steps at which training ends, if a deadline has shortened the schedule."""
    skipped: float = 0.0
    """The number of the schedule's steps that have been skipped so far to meet a deadline."""
    flips: bool = False
    """Whether `train.flip=auto` has found mirroring harmless."""
    layouts: list[dict[str, Any]] = field(default_factory=list)
    """The pipeline's stages and replicas in each finished epoch. It is empty without a pipeline."""


class Training:
    """Trains one network. It shares nothing with other trainings but its task's data.

    Every random draw is a function of `seed` and the step, so going on from a saved state gives
    the same weights as never having stopped.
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
        """Set up the training. `start` is `inherit` or `continue` if a donor gave the weights."""
        self.engine, self.task, self.progress = engine, task, progress or Progress()
        self.device, self.group = engine.device, engine.group
        self.steps_per_epoch = task.steps_per_epoch(engine.recipe)
        budget = budget or Budget(engine.recipe.epochs)
        steps = max(round(self.steps_per_epoch * budget.epochs), 1)
        self.steps_per_report = self.steps_per_epoch * budget.validate_every
        self.schedule = Schedule.of(engine.recipe, steps, start, budget.hold)
        self._seed, self._timed = seed, budget.seconds is not None
        self._examples = min(engine.recipe.batch_size, len(task.fold.train))
        self._cache = OutputCache(engine.front, task.size, self.device.can_hold)
        # Made on the host and not a scalar, or XLA would fold it into a graph of its own.
        self._loss_sum = torch.zeros(1).to(self.device.torch)
        self._feed = (DeviceFeed if engine.capturable and task.resident else HostFeed)(engine, task)
        self._rates_are_set = False
        self.stepper = Stepper(self._update, engine, self._loss_sum, self._feed.live())
        self.validator = Validator(engine, task, self.stepper, self._cache.serving, seed)
        self.evaluate = self.validator.score
        self.stopwatch = Stopwatch(self.device.wait)

    @property
    def steps(self) -> int:
        """The number of steps at which training ends."""
        return self.progress.steps or self.schedule.steps

    @property
    def finished(self) -> bool:
        return self.progress.step >= self.steps

    @property
    def epochs(self) -> float:
        """The number of epochs that have been trained so far."""
        whole, rest = divmod(self.progress.step, self.steps_per_epoch)
        return whole + round(rest / self.steps_per_epoch, 3) if rest else whole

    def end_within(self, steps: int) -> None:
        """Compress the rest of the learning rate schedule into at most `steps` more steps."""
        progress = self.progress
        left = self.schedule.steps - progress.step - progress.skipped
        progress.steps = progress.step + min(steps, max(int(left), 1))
        self._rates_are_set = False

    def step(self, lr: float | None = None) -> None:
        """Make one update, by default at the schedule's rate, without waiting for the device."""
        progress, feed = self.progress, self._feed
        self.stopwatch.start()
        if not feed.left:
            self._begin_epoch(feed)
            self._rates_are_set = False
        if lr is not None or not self._rates_are_set:
            feed.set_rates(list(self._rates_ahead()) if lr is None else [lr])
            self._rates_are_set = lr is None
        self.stepper(feed.take(), mix(self._seed, progress.step) + self.group.rank)
        self.device.end_step(self._changed())
        progress.skipped = self._skipped_after(progress.step, progress.skipped)
        progress.step += 1
        self.stopwatch.count(self._examples, self.stepper.settled)

    def _rates_ahead(self) -> Iterator[float]:
        """Give the learning rates from the next step to the end of the epoch or of training."""
        first, skipped = self.progress.step, self.progress.skipped
        losses = [metrics["valid_loss"] for metrics in self.progress.epochs]
        for step in range(first, min(first + self._feed.left, self.steps)):
            yield self.schedule.lr(step + skipped, losses)
            skipped = self._skipped_after(step, skipped)

    def _skipped_after(self, step: int, skipped: float) -> float:
        """Return how many schedule steps are skipped after `step`, to end by a deadline."""
        if self.progress.steps is None:
            return skipped
        return skipped + (self.schedule.steps - step - skipped) / (self.steps - step) - 1

    def _update(self, taken: Inputs) -> None:
        """Run an update's passes and optimiser step, on tensors alone so it can be captured."""
        inputs = self._feed.read(taken)
        for number, fetched in enumerate(inputs, start=1):
            batch, last = self.engine.batch(self.task, fetched), number == len(inputs)
            share = len(batch.rows) * self.engine.replicas / self._examples
            loss = partial(self._loss, share)
            self._loss_sum += self.engine.learn(batch, self._cache.serving, loss, last)
        self.engine.update()

    def _loss(self, share: float, output: Any, batch: Batch) -> Tensor:
        loss = self.task.loss(output, batch, self.engine.recipe)
        return loss if share == 1 else loss * share

    def end_epoch(self) -> dict[str, float]:
        """Validate after an epoch, freeze any layers that have settled, and return the metrics."""
        self.stopwatch.stop()
        total = float(self.group.sum(on_host(self._loss_sum))) / self.group.ranks
        self._loss_sum.copy_(torch.zeros(1))
        steps = self.progress.step % self.steps_per_report or self.steps_per_report
        epochs, loss = self.progress.epochs, total / steps
        if not math.isfinite(loss):
            raise diverged(f"the training loss is {loss} in epoch {math.ceil(self.epochs)}")
        if self._timed and self.finished and self.steps < _SETTLING_STEPS:
            self._settle_norms()
        epochs.append(self.evaluate() | {"train_loss": loss})
        if layout := self.engine.layout():
            self.progress.layouts.append(layout)
        if not self.finished and self.engine.freezer.advance():
            self.engine.rewrap()
        return epochs[-1]

    def state(self) -> dict[str, Tensor]:
        """Return the tensors of a checkpoint. With `progress`, they let training resume exactly."""
        own = self._loss_sum.cpu() * (torch.arange(self.group.ranks) == self.group.rank)
        return self.engine.state() | {"loss_sums": self.group.sum(own)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Resume from the tensors that `state` gave. Call it before the first step."""
        self._make_room(any(name.startswith("optimizer.") for name in state))
        self.engine.restore(state)
        sums = state["loss_sums"]
        own = sums[self.group.rank] if len(sums) == self.group.ranks else sums.mean()
        self._loss_sum.copy_(own.reshape(1))  # XLA would keep the shape of what is copied in

    def load(self, weights: Mapping[str, Tensor], moments: Mapping[str, Tensor]) -> None:
        """Load another training's weights and optimiser state. Call it before the first step."""
        self._make_room(bool(moments))
        self.engine.load(weights, moments)

    def facts(self) -> dict[str, object]:
        """Describe how the network was trained, for the trial's details."""
        engine, stepper = self.engine, self.stepper
        step = "captured" if stepper.replays else "compiled" if engine.compiled else "eager"
        facts = self.device.facts() | engine.facts()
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

    def timings(self, building_seconds: float) -> dict[str, float]:
        """Return the trial's start-up seconds, and its training and validation speeds.

        `building_seconds` is the time that passed before the first step.
        """
        self.stopwatch.stop()
        watches = {"train": self.stopwatch, "valid": self.validator.stopwatch}
        startup = building_seconds + sum(watch.startup_seconds for watch in watches.values())
        return {"startup_seconds": round(startup, 3)} | {
            f"{name}_examples_per_second": float(f"{speed:.4g}")
            for name, watch in watches.items()
            if (speed := watch.examples_per_second)
        }

    def close(self) -> None:
        """Give the device's memory back now, not when the garbage collector finds the cycles."""
        self.engine.close()
        for holder in (self.validator, self.stepper, self):
            vars(holder).clear()

    def _changed(self) -> Iterator[Tensor]:
        yield self._loss_sum
        for tensors in self.engine.live().values():
            yield from tensors

    @torch.no_grad()
    def _settle_norms(self) -> None:
        """Estimate the batch norms' running statistics afresh, from two batches."""
        norms = {m: m.momentum for m in self.engine.model.modules() if isinstance(m, _BatchNorm)}
        self._begin_epoch(feed := HostFeed(self.engine, self.task))
        feed.set_rates([0.0, 0.0])
        for number in range(1, min(feed.left, 2) + 1):
            for norm in norms:
                norm.momentum = 1 / number
            with self.device.seeding()(self._seed):
                self.engine.forward(self.engine.batch(self.task, feed.take()[0]).inputs)
            self.device.end_step(self._changed())
        for norm, momentum in norms.items():
            norm.momentum = momentum

    def _make_room(self, for_moments: bool) -> None:
        """Take a step at a rate of 0, if the optimiser needs one before its state can be loaded."""
        if for_moments and self.engine.lazy_moments:
            self._begin_epoch(feed := HostFeed(self.engine, self.task))
            feed.set_rates([0.0])
            self._update(feed.take())
            self._loss_sum.zero_()

    def _begin_epoch(self, feed: HostFeed) -> None:
        """Put the model in training mode, and load the feed with the rest of the epoch."""
        engine, recipe, task = self.engine, self.engine.recipe, self.task
        epoch, done = divmod(self.progress.step, self.steps_per_epoch)
        caching = engine.caches and recipe.cache_frozen and not self.device.traces
        if caching and engine.freezer.count and not engine.compiled and task.deterministic(recipe):
            rows = torch.arange(task.size)[:, None].split(engine.pass_size)
            batches = (engine.batch(task, fetched) for fetched in sent(engine, task, rows))
            engine.model.eval()
            with engine.autocast():
                self._cache.extend(engine.freezer.layers[: engine.freezer.count], batches)
        engine.model.train()
        engine.freezer.hold()
        if callable(set_progress := getattr(engine.model, "set_progress", None)):
            ahead = self.progress.skipped / self.steps_per_epoch
            set_progress(min((epoch + ahead) / max(recipe.epochs - 1, 1), 1))
        self.stepper.review()

        ranks, passes = self.group.ranks, recipe.accumulate
        if self._examples < 2 * ranks * passes:
            raise RunError(
                f"A batch of {self._examples} cannot give 2 examples each to {ranks} rank(s) × "
                f"{passes} pass(es); raise --batch-size, or lower train.accumulate"
            )
        feed.load(task.train_draws(recipe, mix(self._seed, -2 - epoch), epoch)[done:])


def diverged(sign: str) -> RunError:
    """Make the error that fails a trial whose numbers are no longer finite."""
    return RunError(f"diverged: {sign}; try a lower train.lr, or --max-weight")
