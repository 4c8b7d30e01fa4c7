"""The built-in trainer, which trains any neural space's networks."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from evolve.core import Context, Job, NeuralSpace, Outcome
from evolve.core.job import Placement, Workload
from evolve.errors import UsageError
from evolve_trainers import blobs, data
from evolve_trainers.engine import Engine
from evolve_trainers.images import ImageTask
from evolve_trainers.loop import diverged, fit
from evolve_trainers.schedule import Schedule
from evolve_trainers.streams import open_stream
from evolve_trainers.weights import inherit, initialise

_TIMED_STEPS = 4


class NetworkTrainer:
    """Opens its stream and loads its data once, and then builds and fits a network for each job."""

    def prepare(self, workload: Workload, placement: Placement) -> None:
        if not isinstance(workload.space, NeuralSpace):
            raise UsageError("The built-in trainer needs a space derived from NeuralSpace.")
        self._space, self._settings = workload.space, workload.settings
        self._stream = open_stream(placement)
        self._stream.precision(self._settings.train.precision)  # refuses one that it lacks
        dataset = data.load(self._settings)
        if dataset.info.fingerprint != self._space.data.fingerprint:
            raise UsageError(
                f"The data at {self._settings.dataset} is no longer what the run started on. "
                "Put the original back, and resume the run."
            )
        self._task = ImageTask(dataset, self._stream)
        torch.optim.SGD([torch.zeros(1)])  # its slow first import belongs to no trial's time

    def train(self, job: Job, context: Context) -> Outcome:
        self._stream.begin_trial()
        if self._stream.worn_out:
            context.recycle()
        model = self._build(job)
        saved = blobs.fetch(job.checkpoint, context)
        inherited = float(saved["inherited"]) if saved else self._inherit(model, job, context)
        engine = self._engine(model, job)
        if saved:
            engine.restore(saved)

        def checkpoint(step: int) -> None:
            place = {
                "step": torch.tensor(step),
                "inherited": torch.tensor(inherited, dtype=torch.float64),
            }
            context.save_checkpoint(blobs.pack(engine.state() | place))

        steps = engine.recipe.epochs * self._task.steps_per_epoch(engine.recipe)
        schedule = Schedule.of(engine.recipe, steps, inherited > 0)
        epochs = fit(
            engine, schedule, context, job.seed, int(saved["step"]) if saved else 0, checkpoint
        )
        if not context.should_stop:
            weights = engine.weights()
            if not all(tensor.isfinite().all() for tensor in weights.values()):
                raise diverged("some weights are not finite")
            context.save_blob("weights", blobs.pack(weights), blobs.SUFFIX)
        details = self._stream.facts() | {"precision": engine.precision}
        return Outcome({}, round(epochs, 2), inherited, details)

    def rehearse(self, job: Job, context: Context) -> float:
        """The job's seconds, from its first steps: one that may compile, and a few after it."""
        began = time.perf_counter()
        engine = self._engine(self._build(job), job)
        task, recipe = self._task, engine.recipe
        seconds = time.perf_counter() - began
        epochs = itertools.chain.from_iterable(
            task.train_batches(recipe, n) for n in itertools.count()
        )
        seconds += self._extrapolate(
            lambda: engine.step(next(epochs), recipe.lr / 10, job.seed),
            recipe.epochs * task.steps_per_epoch(recipe),
        )
        return seconds + self._extrapolate(
            lambda: engine.validate(itertools.islice(task.valid_batches(recipe), 1)),
            recipe.epochs * task.valid_steps(recipe),
        )

    def _extrapolate(self, step: Callable[[], Any], count: int) -> float:
        def timed(repeats: int) -> float:
            began = time.perf_counter()
            for _ in range(repeats):
                step()
            self._stream.wait()
            return (time.perf_counter() - began) / repeats

        return 2 * timed(2) + max(count - 2, 0) * timed(_TIMED_STEPS)

    def _build(self, job: Job) -> nn.Module:
        # On the host, so that a seed gives the same start on every stream.
        torch.default_generator.manual_seed(job.seed)
        model: nn.Module = self._space.build(job.genome)
        initialise(model, self._settings.weight_init)
        return model

    def _inherit(self, model: nn.Module, job: Job, context: Context) -> float:
        donor = blobs.fetch(job.start.blobs.get("weights"), context) if job.start else None
        if job.start is None or donor is None:
            return 0.0
        transfer = self._space.transfer(job.start.genome, job.genome)
        inherit(model, donor, transfer)
        return transfer.coverage

    def _engine(self, model: nn.Module, job: Job) -> Engine:
        recipe = self._settings.train.with_genes("train", job.genome)
        return Engine(model, self._task, self._stream, recipe, self._settings.max_weight)
