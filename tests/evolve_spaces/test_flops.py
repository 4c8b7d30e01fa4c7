"""FLOPs are right or absent, alike in a real pass and in a survey on the meta device."""

import warnings
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pack_padded_sequence

import evolve
from evolve.sweeps.example import describe
from evolve_spaces.swept import Surveyor
from evolve_trainers.weights.tracked import TrackedModel
from layers import Wired

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
STEPS = torch.ones(3, 7, 8)
"""Three sequences of seven steps."""
Pair = namedtuple("Pair", "left right")


@dataclass
class Batch:
    steps: torch.Tensor

    def last(self):
        return self.steps[:, -1]


def forecaster():
    layers = {"rnn": nn.LSTM(8, 128, batch_first=True), "head": nn.Linear(128, 1)}
    return Wired(lambda net, x: net.head(net.rnn(x)[0][:, -1]), **layers)


def grouped_queries(net, x):
    q, k = (f(x).unflatten(-1, (-1, 4)).transpose(1, 2) for f in (net.q, net.k))
    return F.scaled_dot_product_attention(q, k, value=k, enable_gqa=True)


def scripted():
    with warnings.catch_warnings(action="ignore"):  # newer versions of torch deprecate TorchScript
        return nn.Sequential(torch.jit.script(nn.Linear(8, 5)))


ENCODER = 7 * (4 * 8 * 8 + 2 * 8 * 12) + 2 * 7 * 7 * 8
PACKED = pack_padded_sequence(STEPS, [7, 3, 2], batch_first=True)
KNOWN = {
    "LSTM": (forecaster, torch.ones(2, 100, 8), 6_963_328),
    "deep GRU": (
        lambda: nn.GRU(8, 5, 2, batch_first=True, bidirectional=True),
        STEPS,
        7 * 2 * 3 * 5 * (8 + 5 + 10 + 5),
    ),
    "time first": (lambda: nn.RNN(8, 5), STEPS.transpose(0, 1), 7 * 5 * 13),
    "no batch": (lambda: nn.GRU(8, 5), STEPS[0], 7 * 3 * 5 * 13),
    "packed": (lambda: nn.LSTM(8, 5), PACKED, 4 * 4 * 5 * 13),
    "cell": (lambda: nn.LSTMCell(8, 5), STEPS[:, 0], 4 * 5 * 13),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), STEPS, ENCODER),
    "time-first encoder": (
        lambda: nn.TransformerEncoderLayer(8, 2, 12),
        STEPS.transpose(0, 1),
        ENCODER,
    ),
    "grouped queries": (
        lambda: Wired(grouped_queries, q=nn.Linear(8, 16), k=nn.Linear(8, 8)),
        STEPS,
        7 * 8 * 24 + 2 * 7 * 7 * 16,
    ),
    "transposed": (lambda: nn.ConvTranspose1d(7, 14, 4, 2, groups=7), STEPS, 8 * 7 * 2 * 4),
    "norms": (
        lambda: nn.Sequential(
            weight_norm(nn.Conv1d(7, 2, 1)), nn.InstanceNorm1d(2, affine=True), nn.RMSNorm(8)
        ),
        STEPS,
        8 * 14,
    ),
    "vector": (lambda: Wired(lambda net, x: x @ net.w, w=nn.Parameter(torch.ones(8))), STEPS, 56),
    "bilinear": (lambda: nn.Bilinear(8, 8, 2), (STEPS, STEPS), 7 * 128),
    "TorchScript": (scripted, STEPS, 7 * 40),
    "named tuple": (
        lambda: Wired(lambda net, pair, unused=None: net.a(pair.right), a=nn.Linear(8, 2)),
        Pair(STEPS, STEPS[:, 0]),
        16,
    ),
    "list": (
        lambda: Wired(lambda net, items: net.a(items.pop()), a=nn.Linear(8, 2)),
        [STEPS, STEPS[:, 0]],
        16,
    ),
    "dataclass": (
        lambda: Wired(lambda net, batch: net.a(batch.last()), a=nn.Linear(8, 2)),
        Batch(STEPS),
        16,
    ),
}


def prototypes(distance=lambda x, weight: torch.cdist(x, weight.T, p=1), count=4):
    weight = nn.Parameter(torch.ones(8, count))
    return Wired(lambda net, x: distance(net.a(x), net.w), a=nn.Linear(8, 8), w=weight)


def outside_torch(x, weight):
    return torch.from_numpy(x.cpu().numpy() @ weight.detach().cpu().numpy())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", KNOWN)
def test_flops_are_the_multiply_accumulates_for_one_example(name, device):
    build, example, flops = KNOWN[name]
    assert Surveyor(lambda _: build(), describe(example))({}).cost["flops"] == flops
    assert TrackedModel(build().to(device), example).start_from(None).cost["flops"] == flops


@pytest.mark.parametrize("build", [prototypes, lambda: prototypes(outside_torch)])
def test_an_operator_with_weights_and_no_formula_leaves_flops_absent(build):
    assert Surveyor(lambda _: build(), describe(STEPS))({}).cost == {"params": 104}
    summary = TrackedModel(build(), STEPS).start_from(None)
    assert summary.cost == {"params": 104}
    assert "no formula for" in summary.warnings[0]


@pytest.mark.parametrize("device", DEVICES)
def test_an_lstm_that_flattens_its_parameters_in_forward_is_counted(device):
    def forward(net, x):
        net.rnn.flatten_parameters()
        assert all(weight.data_ptr() for weight in net.rnn.parameters())  # as it does on a GPU
        return net.rnn(x)

    model = Wired(forward, rnn=nn.LSTM(8, 5, batch_first=True)).to(device)
    assert TrackedModel(model, STEPS).start_from(None).cost["flops"] == 7 * 4 * 5 * 13


@pytest.mark.usefixtures("here")
def test_a_search_for_flops_that_cannot_be_counted_is_refused_with_the_operators_name():
    with pytest.raises(evolve.UsageError, match=r"no formula for aten\._cdist_forward"):
        evolve.search(
            build=lambda genome: prototypes(count=genome["count"]),
            genes={"count": [1, 4]},
            dataset=torch.utils.data.TensorDataset(torch.randn(20, 8), torch.ones(20, 4)),
            loss=F.mse_loss,
            executor="inline",
        )


@pytest.mark.usefixtures("here")
def test_a_sweep_goes_on_when_only_some_of_its_networks_have_flops():
    def build(config):
        return prototypes(count=config["width"]) if config["odd"] else nn.Linear(8, config["width"])

    parameters = {"width": {"min": 2, "max": 40}, "odd": {"values": [False, True]}}
    given = {"parameters": parameters, "build": build, "example": STEPS, "objectives": "loss"}
    run = evolve.sweep(lambda c: c["width"], **given, trials=13, executor="inline", quiet=True)
    assert {(t.state, t.genome["odd"], "flops" in t.metrics) for t in run.trials} == {
        ("complete", True, False),
        ("complete", False, True),
    }
