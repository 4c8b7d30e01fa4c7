"""Score a network on its validation examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from evolve_trainers.tasks.draws import even_batch_size
from evolve_trainers.tasks.task import Task
from evolve_trainers.training.capture import Stepper
from evolve_trainers.training.engine import Engine, Serving
from evolve_trainers.training.feeds import sent
from evolve_trainers.training.seeds import mix
from evolve_trainers.training.stopwatch import Stopwatch


class Validator:
    """Computes a model's validation metrics, with a captured graph if training uses one."""

    def __init__(
        self, engine: Engine, task: Task, stepper: Stepper, serving: Serving, seed: int
    ) -> None:
        self._engine, self._task, self._stepper = engine, task, stepper
        self._serving, self._seed, self._seeded = serving, seed, engine.seeding()
        self.stopwatch = Stopwatch(engine.device.wait)
        self._on_device: tuple[list[Tensor], list[Sequence[Tensor]]] | None = None
        self._capturable = engine.built_in

    def draws(self, task: Task) -> list[Tensor]:
        """Give this rank's part of each of the task's validation batches."""
        engine, ranks = self._engine, self._engine.replicas
        trained = min(engine.pass_size * ranks, len(self._task.fold.train))
        quickest = even_batch_size(len(task.fold.valid), 2 * engine.pass_size * ranks)
        draws = task.valid_draws(trained if engine.device.plans_shapes else quickest)
        if ranks == 1:
            return list(draws)
        # No rank may be left without a batch, since ZeRO-3's forward passes are collective.
        padded = (nn.functional.pad(d, (0, 0, 0, -len(d) % ranks), value=-1) for d in draws)
        return [drawn.chunk(ranks)[engine.replica] for drawn in padded]

    @torch.no_grad()
    def score(self, other: Task | None = None, batches: int | None = None) -> dict[str, float]:
        """Compute the validation metrics, optionally on an `other` task or a few `batches`."""
        task, device, tallies = other or self._task, self._engine.device, []
        stopwatch = self.stopwatch if other is None else Stopwatch(device.wait)
        draws, inputs = self._inputs(task)
        with _in_eval_mode(self._engine.model), stopwatch.running():
            for number, (drawn, fetched) in enumerate(zip(draws[:batches], inputs, strict=False)):
                seed = mix(self._seed, number)
                if other is None:
                    tallies.append(self._own_tally(fetched, seed))
                else:
                    with self._seeded(seed):
                        tallies.append(self._tally(task, fetched, nullcontext))
                device.end_step(tallies[-1:])
                stopwatch.count(len(drawn) * self._engine.replicas, settled=True)
        return task.score(tallies, draws[:batches], self._engine.group)

    def _inputs(self, task: Task) -> tuple[list[Tensor], Iterable[Sequence[Tensor]]]:
        """Return the validation batches' row tables, and their inputs on the device."""
        if not (task is self._task and task.resident and self._replays):
            draws = self.draws(task)
            return draws, sent(self._engine, task, draws)
        if self._on_device is None:
            draws = self.draws(task)
            self._on_device = draws, [[d] for d in self._engine.device.send(torch.stack(draws))]
        return self._on_device

    @property
    def _replays(self) -> bool:
        return self._capturable and self._stepper.graph is not None

    def _tally(self, task: Task, fetched: Sequence[Tensor], serving: Serving) -> Tensor:
        batch = self._engine.batch(task, fetched)
        return task.tally(self._engine.infer(batch, serving), batch)

    def _own_tally(self, fetched: Sequence[Tensor], seed: int) -> Tensor:
        """Compute one validation batch's statistics, by replaying a captured pass if possible."""
        if (graph := self._stepper.validation_graph) is not None:
            for static, tensor in zip(self._static, fetched, strict=True):
                static.copy_(tensor)
            graph.replay(seed)
            return self._result.clone()
        with self._seeded(seed):
            tally = self._tally(self._task, fetched, self._serving)
        if self._replays:
            self._capture(fetched)
        return tally

    def _capture(self, fetched: Sequence[Tensor]) -> None:
        def run() -> None:
            self._result = self._tally(self._task, self._static, self._serving)

        assert self._engine.device.capture is not None
        self._static = [tensor.clone() for tensor in fetched]
        try:
            self._stepper.validation_graph = self._engine.device.capture(run)
        except RuntimeError:  # such as a lack of memory for the graph's own pool
            self._capturable = False
            self._stepper.start_over()


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    yield
    for module, training in modes:
        module.training = training
