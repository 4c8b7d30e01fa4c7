"""Feed a task's examples to an ONNX graph, to quantise the graph or to score it."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.folds import shuffled
from evolve_trainers.export.deployed import Deployed, Inputs
from evolve_trainers.export.onnx import Graph, Session
from evolve_trainers.export.quantiser import Quantiser, is_dynamic
from evolve_trainers.export.sensitivity import OutputError
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.tasks.task import Batch, Task
from evolve_trainers.weights.examples import map_tensors

BATCH = 8


class Scorer:
    """Runs the graphs of one network on the examples of one fold of a task."""

    def __init__(self, factory: TrainingFactory, task: Task, model: Deployed) -> None:
        self.task, self._model, self._factory = task, model, factory
        # Only the device's own kernels would give a batch in a lower precision.
        self._recipe = factory.settings.train.model_copy(update={"kernels": False})

    def calibrated(self, graph: Graph, examples: int) -> Quantiser:
        """Calibrate the float graph on this many training examples."""
        return Quantiser(graph, self._training_inputs(0, examples), self._model.is_classifier)

    def output_error(self, graph: Graph, examples: int) -> OutputError:
        """Prepare to compare with the float graph, on the next `examples` training examples."""
        inputs, pause = (
            self._training_inputs(examples, examples),
            self._factory.device.cores.give_way,
        )
        return OutputError(graph, inputs, self._model.is_classifier, pause)

    def outputs(self, graph: Graph, rows: Rows) -> Iterator[tuple[Batch, list[Tensor]]]:
        """Yield each batch of these rows with the outputs that each example gets by itself."""
        session = Session(graph, torch.get_num_threads())
        for batch, inputs in self._batches(rows, 1 if is_dynamic(graph) else BATCH):
            yield batch, session.outputs(inputs)

    def score(self, graph: Graph, rows: Rows | None = None) -> dict[str, float]:
        """Compute the task's metrics for the graph, on the validation rows or on these."""
        rows, send = self.task.fold.valid if rows is None else rows, self._factory.device.send
        tallies = [
            self.task.tally(map_tensors(send, self._model.output_from(outputs)), batch)
            for batch, outputs in self.outputs(graph, rows)
        ]
        return self.task.score(tallies, [torch.from_numpy(rows)[:, None]], self._factory.group)

    def _training_inputs(self, start: int, count: int) -> list[Inputs]:
        """Batch up to `count` shuffled training examples, from the `start`th on and around."""
        rows = self.task.fold.train[shuffled(len(self.task.fold.train))]
        chosen = rows.take(range(start, start + min(count, len(rows))), mode="wrap")
        return [inputs for _, inputs in self._batches(chosen, BATCH)]

    def _batches(self, rows: Rows, size: int) -> Iterator[tuple[Batch, Inputs]]:
        device = self._factory.device
        for fetched in self.task.fetch(torch.from_numpy(rows)[:, None].split(size), self._recipe):
            device.cores.give_way()
            batch = self.task.batch(list(map(device.send, fetched)), self._recipe)
            yield batch, self._model.inputs_from(batch.inputs.cpu())
