"""The int8 rewriting of ONNX graphs, and the choice of the layers that stay in float."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from evolve.errors import UsageError
from evolve.sweeps.example import Arguments
from evolve_trainers.export.conversion import convert
from evolve_trainers.export.deployed import DeployedModule
from evolve_trainers.export.onnx import Session
from evolve_trainers.export.quantiser import Quantiser
from evolve_trainers.export.sensitivity import MOST_ERROR, OutputError, choose


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(
            *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6()),
            *(nn.Conv2d(8, 8, 1, groups=2, bias=False), nn.Hardswish(), nn.Conv2d(8, 8, 1)),
        )
        self.last = nn.Conv2d(16, 4, 1)

    def forward(self, x):
        x = self.stem(x)
        return self.last(torch.cat([x, (x + self.branch(x)).relu()], dim=1))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.stem = nn.Embedding(20, 16), nn.Conv1d(6, 6, 1)
        self.layer, self.head = (
            nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
            nn.Linear(16, 3),
        )

    def forward(self, ids):
        return self.head(self.layer(self.stem(self.embedding(ids))).mean(dim=1))


def prepared(model, inputs):
    """The model's quantiser, and its output error on inputs that did not calibrate it."""
    graph = convert(DeployedModule(model.eval(), Arguments((inputs[:2],), {})).eval())
    calibration, others = ([(batch,) for batch in half.split(8)] for half in inputs.chunk(2))
    return Quantiser(graph, calibration, False), OutputError(graph, others, False)


def operators(graph):
    return Counter(node.op_type for node in graph.graph.node)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_any_choice_of_layers_gives_a_valid_graph_with_nearly_the_same_outputs():
    quantiser, error_of = prepared(Convolutions(), torch.randn(64, 3, 12, 12))
    assert len(quantiser.layers) == 5
    assert error_of(quantiser.graph(())) == 0
    rng = np.random.default_rng(0)
    for _ in range(12):
        chosen = rng.choice(quantiser.layers, rng.integers(1, 6), replace=False).tolist()
        onnx.checker.check_model(graph := quantiser.graph(chosen), full_check=True)
        assert 0 < error_of(graph) < MOST_ERROR


def test_onnx_runtime_runs_the_convolutions_and_their_sum_in_int8(tmp_path):
    quantiser, _ = prepared(Convolutions(), torch.randn(32, 3, 12, 12))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "run.onnx")
    onnxruntime.InferenceSession(quantiser.graph(quantiser.layers).SerializeToString(), options)
    found = operators(onnx.load(tmp_path / "run.onnx"))
    assert (found["QLinearConv"], found["QLinearAdd"], found["Conv"], found["Relu"]) == (5, 1, 0, 0)


@pytest.mark.parametrize("kind", [Convolutions, Tokens])
def test_two_int8_products_fit_the_16_bits_of_a_cpu_without_vnni(kind):
    inputs = torch.randint(20, (32, 6)) if kind is Tokens else torch.randn(32, 3, 12, 12)
    quantiser, _ = prepared(kind(), inputs)
    stored = quantiser.graph(quantiser.layers).graph.initializer
    weights = [onnx.numpy_helper.to_array(t) for t in stored if t.data_type == t.INT8]
    assert 2**14 < 2 * 255 * max(int(np.abs(weight).max()) for weight in weights) < 2**15


def test_a_transformer_is_quantised_dynamically():
    quantiser, error_of = prepared(Tokens(), torch.randint(20, (64, 6)))
    choice = choose(quantiser, error_of, splits=4)
    found = operators(choice.graph)
    assert (found["MatMulInteger"], found["QuantizeLinear"], found["Conv"]) == (5, 0, 1)
    assert 0 < choice.error < MOST_ERROR
    assert quantiser.share(choice.layers) > 0.95


@pytest.mark.parametrize("place", [0, 3, 6])
def test_only_the_layers_around_a_tensor_with_an_outlying_channel_stay_in_float(place):
    layers = [nn.Conv2d(8, 8, 1, bias=False) for _ in range(8)]
    with torch.no_grad():
        for layer in layers:
            nn.init.orthogonal_(layer.weight)
        layers[place].weight[0] *= 300
        layers[place + 1].weight[:, 0] /= 300
    quantiser, error_of = prepared(nn.Sequential(*layers), torch.randn(64, 8, 4, 4))
    assert error_of(quantiser.graph(quantiser.layers)) > 10 * MOST_ERROR
    choice = choose(quantiser, error_of, splits=8)
    assert set(quantiser.layers) - choice.layers == set(quantiser.layers[place : place + 2])
    assert choice.error <= MOST_ERROR

    runs = []
    again = choose(quantiser, lambda *a: runs.append(a) or error_of(*a), 8, choice.sensitivities)
    assert (again.layers, len(runs)) == (choice.layers, 1)
    hopeful = choose(quantiser, error_of, 8, choice.sensitivities / 1e6)
    assert hopeful.layers
    assert hopeful.error <= MOST_ERROR


@pytest.mark.slow
def test_a_graph_is_right_for_any_batch_or_is_refused():
    class Counting(nn.Module):
        def __init__(self, count):
            super().__init__()
            self.count = count

        def forward(self, x):
            return x * self.count(x) if x.shape[1] == 3 else x  # a trace cannot follow this

    def converted(count):
        return convert(DeployedModule(Counting(count), Arguments((torch.ones(2, 3),), {})))

    graph = converted(lambda x: x.shape[0])
    assert Session(graph)(torch.ones(5, 3)).tolist() == [[5] * 3] * 5
    assert graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    with pytest.raises(UsageError, match=r"write x.shape\[0\]"):
        converted(len)
