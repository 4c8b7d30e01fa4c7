"""Cost and identity of any module, against torch's own counter."""

import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from evolve_spaces.tracing import Tracer

TRACER = Tracer()
"""Shared, so that later cases are answered from what earlier ones left."""
TOKENS = torch.zeros(1, 6, dtype=torch.int64)


class Mixed(nn.Module):
    def __init__(self, width, kinds):
        super().__init__()
        make = {
            "conv": lambda: nn.Conv1d(6, 6, 3, padding=1, groups=2),
            "attention": lambda: nn.TransformerEncoderLayer(width, 2, 12, batch_first=True),
            "gated": lambda: nn.Sequential(nn.Linear(width, 2 * width), nn.GLU()),
            "norm": lambda: nn.Sequential(nn.BatchNorm1d(6), nn.ReLU(inplace=True)),
        }
        self.embedding, self.head = nn.Embedding(9, width), nn.Linear(width, 9, bias=False)
        self.layers = nn.Sequential(*(make[kind]() for kind in kinds))
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        first, second = self.layers(self.embedding(tokens)).chunk(2, dim=1)
        return self.head((first + second).unsqueeze_(0)[0, :, :2])


def counted(model, example):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.eval()(example)
    params = sum(parameter.numel() for parameter in model.parameters())
    return {"flops": counter.get_total_flops() // 2, "params": params}


@settings(max_examples=20)
@given(
    st.sampled_from([4, 8]),
    st.lists(st.sampled_from(["conv", "attention", "gated", "norm"]), max_size=4),
)
def test_cost_is_that_of_a_real_pass(width, kinds):
    traced = TRACER.trace(lambda: Mixed(width, kinds), TOKENS)
    assert traced.model.head.weight.is_meta
    assert traced.cost() == counted(Mixed(width, kinds), TOKENS)
    assert traced.signature() == Tracer().trace(lambda: Mixed(width, kinds), TOKENS).signature()


def test_a_model_that_reads_values_is_counted_on_the_cpu_and_draws_nothing():
    class Reading(Mixed):
        def forward(self, tokens):
            return super().forward(tokens[:, : int(tokens.max()) + 6])

    state = torch.get_rng_state()
    traced = TRACER.trace(lambda: Reading(8, ["attention"]), TOKENS)
    assert torch.equal(state, torch.get_rng_state())
    assert traced.cost() == counted(Mixed(8, ["attention"]), TOKENS)
    assert pickle.loads(pickle.dumps(TRACER)).trace(lambda: Mixed(4, []), TOKENS).cost()["flops"]


def network(unread=0, std=1.0, dropout=0.0, activation=torch.relu, source=0, noise=0.0, shift=1):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
            self.options = {"noise": noise}
            nn.init.normal_(self.first.weight, std=std)

        def forward(self, x):
            states = [x, activation(self.first(x))]
            y = nn.functional.dropout(self.second(states[1]), dropout, self.training)
            y = y + self.options["noise"] * torch.randn_like(y) if self.training else y
            return y + states[source] + shift

    return Network()


@pytest.mark.parametrize(
    "change",
    [
        *({"unread": 1}, {"std": 0.1}, {"dropout": 0.5}, {"activation": torch.tanh}),
        *({"source": 1}, {"noise": 0.1}, {"shift": 2}),
    ],
    ids=lambda change: next(iter(change)),
)
def test_only_what_leaves_the_network_alone_leaves_the_signature_alone(change):
    plain, changed = (
        TRACER.trace(build, torch.zeros(1, 3)) for build in (network, lambda: network(**change))
    )
    assert plain.cost() == changed.cost()
    assert (plain.signature() == changed.signature()) == ("unread" in change)
