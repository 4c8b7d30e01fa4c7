"""Quantise a graph for `evolve export --int8`, and compare it with the original."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evolve.core import DataInfo, Trial
from evolve.core.config import LatencySettings
from evolve.core.job import Placement, Workload
from evolve.core.quantised import INT8, Comparison, Figures
from evolve.core.space import NeuralSpace
from evolve.errors import UsageError
from evolve.plugins import DATA, load_reference
from evolve.runs.run import Run
from evolve_trainers.averaging import AVERAGE, Weights, exported_scores
from evolve_trainers.data import tensors
from evolve_trainers.data.arrays import Rows
from evolve_trainers.data.folds import shuffled
from evolve_trainers.data.objects import PREFIX
from evolve_trainers.export.conversion import convert
from evolve_trainers.export.deployed import Deployed, DeployedModule, Inputs, batch_size
from evolve_trainers.export.onnx import Graph
from evolve_trainers.export.quantiser import Quantiser
from evolve_trainers.export.scoring import BATCH, Scorer
from evolve_trainers.export.sensitivity import MOST_ERROR, Choice, OutputError, choose
from evolve_trainers.export.timing import latency_ms, onnx_pass
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.weights.examples import as_arguments, map_tensors, tensors_in

_EXAMPLES = 256
"""The most training inputs that calibrate a graph. As many others choose its int8 layers."""
_FEWEST_INPUTS = 48
_SCORED, _SPLITS = 2000, 16
_MOST_POINTS = 1.0
_WITHOUT = "Export it without --int8."

Samples = tuple[list[Inputs], list[Inputs], list[Inputs]]
"""The batches that calibrate a graph, that choose its int8 layers, and that judge the result."""


def quantise_classifier(
    run: Run,
    space: NeuralSpace,
    network: nn.Module,
    model: Deployed,
    graph: Graph,
    judged: Weights | None,
) -> tuple[Graph, Comparison]:
    """Quantise on the run's training examples, and score both graphs on its validation ones.

    `judged` weights are scored in place of the network's own, with the same layers in int8.
    """
    recipe = run.settings.train.model_copy(update={"precision": "fp32"})
    settings = run.settings.model_copy(
        update={"parallel": None, "unlabeled": None, "train": recipe}
    )
    _check_data(run, load_reference(DATA[space.inputs])(settings, None))
    placement = Placement(threads=torch.get_num_threads())
    factory = TrainingFactory(Workload(settings, space, space.data), placement)
    scorer = Scorer(factory, factory.bound(factory.task, network), model)
    examples = max(min(_EXAMPLES, len(scorer.task.fold.train) // 2), 2)
    quantiser = scorer.calibrated(graph, examples)
    choice = choose(quantiser, scorer.output_error(graph, examples), _SPLITS)
    _check_choice(choice)
    rows = _some(scorer.task.fold.valid, _SCORED)
    scored = graph, choice.graph
    if judged is not None:
        network.load_state_dict(judged)
        other = convert(model)
        scored = other, scorer.calibrated(other, examples).graph_like(quantiser, choice.layers)
    before, after = (_right_answers(scorer, one, rows) for one in scored)
    # McNemar's test: the answers that changed give the standard error of the difference.
    lost = 100 * (int(before.sum()) - int(after.sum())) / len(rows)
    if lost > _MOST_POINTS + 200 * math.sqrt(int((before != after).sum())) / len(rows):
        raise UsageError(
            f"int8 loses {lost:.1f} points of accuracy on the validation examples, although it "
            f"agreed with the float model on the training ones. Nothing was written. {_WITHOUT}"
        )
    scores = (100 * float(right.double().mean()) for right in (before, after))
    facts = quantiser.share(choice.layers), choice.error, len(rows)
    return choice.graph, _compared(run, model, (graph, choice.graph), tuple(scores), *facts)


def quantise_module(
    run: Run, model: Deployed, graph: Graph, samples: Samples
) -> tuple[Graph, Comparison]:
    """Quantise a user's own model, and measure its output error on inputs that played no part."""
    calibration, choosing, judging = samples
    quantiser = Quantiser(graph, calibration, is_classifier=False)
    choice = choose(quantiser, OutputError(graph, choosing, is_classifier=False), _SPLITS)
    _check_choice(choice)
    if (error := OutputError(graph, judging, is_classifier=False)(choice.graph)) > 2 * MOST_ERROR:
        raise UsageError(
            f"int8 changes the outputs by {error:.1%} of their variance, on inputs that it was not "
            f"calibrated on. Nothing was written. Give more inputs. Or else: {_WITHOUT}"
        )
    facts = quantiser.share(choice.layers), error, sum(map(batch_size, judging))
    return choice.graph, _compared(run, model, (graph, choice.graph), (None, None), *facts)


def compare_stored(
    run: Run, trial: Trial, model: Deployed, graph: Graph, stored: Graph
) -> Comparison:
    """Compare the int8 graph that a search stored with its float one, by the recorded scores."""
    facts, in_int8 = trial.details[INT8], trial.details.get("folds", [trial.metrics])
    both = (exported_scores(trial, folds) for folds in (facts["float_scores"], in_int8))
    scores = tuple(found.get("valid_acc") for found in both)
    assert run.data is not None
    scored = len(in_int8) if AVERAGE in trial.blobs else 1
    counts = facts["share"], facts["output_error"], scored * run.data.valid_size
    return replace(_compared(run, model, (graph, stored), scores, *counts), folds=scored)


def samples_of_task(run: Run, model: Deployed) -> Samples:
    """Read batches from the data set of a user's own task."""
    if str(run.settings.dataset).startswith(PREFIX):
        raise missing_inputs("This run's data set was given from Python")
    pairs = tensors.load(run.settings)
    _check_data(run, pairs.info)
    train, valid = pairs.folds[0].train, pairs.folds[0].valid
    halves = np.array_split(train[shuffled(len(train))[: 2 * _EXAMPLES]], 2)
    calibration, choosing, judging = (
        [*map(model.inputs_from, pairs.inputs[rows].split(BATCH))]
        for rows in (*halves, _some(valid, _SCORED))
    )
    return calibration, choosing, judging


def with_samples(module: nn.Module, inputs: Any) -> tuple[DeployedModule, Samples]:
    """Wrap a user's module for their batch of real inputs, and split that batch in three."""
    inputs = map_tensors(_as_trained, inputs)
    count = batch_size(given := tuple(tensors_in(inputs)))
    if count < _FEWEST_INPUTS:
        raise UsageError(
            f"inputs holds {count * bool(given)} examples along its first axis. Give one batch of "
            f"at least {_FEWEST_INPUTS} real ones, as torch tensors that the model takes."
        )

    def taken(rows: Tensor) -> Any:
        return map_tensors(lambda t: t[rows] if t.shape[:1] == (count,) else t, inputs)

    parts = torch.from_numpy(np.array(shuffled(count)[: 3 * _EXAMPLES])).tensor_split(3)
    calibration, choosing, judging = (
        [tuple(tensors_in(taken(rows))) for rows in part.split(BATCH)] for part in parts
    )
    model = DeployedModule(module, as_arguments(module, taken(parts[0][:2]))).eval()
    return model, (calibration, choosing, judging)


def missing_inputs(reason: str) -> UsageError:
    return UsageError(
        f"{reason}, and int8 must be checked on real inputs. Give a batch of a few hundred, as "
        "evolve.export(..., inputs=batch) or as --inputs MODULE:ATTR."
    )


def _as_trained(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float32 if tensor.dtype == torch.float64 else None)


def _check_data(run: Run, info: DataInfo) -> None:
    if run.data is None or info.fingerprint != run.data.fingerprint:
        raise UsageError(
            f"--int8 calibrates on the run's data, and {run.settings.dataset} has changed since. "
            "Put the original back."
        )


def _check_choice(choice: Choice) -> None:
    if not choice.layers:
        raise UsageError(
            "This model has no layer that can compute in int8 without changing its answers. "
            f"Nothing was written. {_WITHOUT}"
        )


def _some(rows: Rows, count: int) -> Rows:
    return np.sort(rows[shuffled(len(rows))[:count]])


def _right_answers(scorer: Scorer, graph: Graph, rows: Rows) -> Tensor:
    found = scorer.outputs(graph, rows)
    return torch.cat([out[0].argmax(dim=1) == batch.targets.argmax(dim=1) for batch, out in found])


def _compared(
    run: Run,
    model: Deployed,
    graphs: tuple[Graph, Graph],
    accuracies: tuple[float | None, ...],
    share: float,
    error: float,
    examples: int,
) -> Comparison:
    options: LatencySettings = run.settings.latency.model_copy(update={"runtime": "onnx"})
    inputs = model.timed_inputs(options.batch_size)
    before, after = (
        Figures(accuracy, latency_ms(onnx_pass(graph, inputs, options), options), graph.ByteSize())
        for graph, accuracy in zip(graphs, accuracies, strict=True)
    )
    method = f"On {examples:,} held-out examples; {options.described()}."
    return Comparison(before, after, method, examples, share, error)
