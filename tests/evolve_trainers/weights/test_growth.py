"""The layers that people use keep their function when they grow, through `inherit`'s own path."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm, weight_norm
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import evolve
from evolve_trainers.weights.tracked import TrackedModel
from layers import Wired, as_if_trained, pack

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with proj")
SIGNAL = torch.randn(4, 6, 12, generator=torch.Generator().manual_seed(0))
"""Four examples of six channels, or of six steps of twelve features."""
PACKED = pack_padded_sequence(SIGNAL, [3, 6, 2, 5], batch_first=True, enforce_sorted=False)


def between(width, *layers, outputs=None):
    """The layers, between a convolution that gives `width` channels and one that reads theirs."""
    ends = nn.Conv1d(6, width, 1), nn.Conv1d(outputs or width, 2, 1)
    return nn.Sequential(ends[0], nn.ReLU(), *layers, nn.ReLU(), ends[1])


def recurrent(kind, width, read=lambda out, state: out[:, -1], features=None, **options):
    rnn = kind(12, width, batch_first=True, **options)
    head = nn.Linear(features or width * (1 + rnn.bidirectional), 2)
    return Wired(lambda net, x: net.head(read(*net.rnn(x))), rnn=rnn, head=head)


def cells(kind, width):
    def unrolled(net, x):
        state, outputs = None, x.new_zeros(4, 6, width)
        for step in range(6):
            state = net.cell(x[:, step], state)
            outputs[:, step] = state[0] if kind is nn.LSTMCell else state
        return net.head(torch.cat([outputs, x], -1))

    return Wired(unrolled, cell=kind(12, width), head=nn.Linear(width + 12, 2))


def packing(width):
    def forward(net, x):
        lengths = torch.tensor([6, 5, 3, 2])
        packed = pack_padded_sequence(net.embed(x), lengths, batch_first=True)
        out, _ = pad_packed_sequence(net.rnn(packed)[0], batch_first=True)
        return net.head(out[torch.arange(4), lengths - 1])

    rnn = nn.GRU(width, width, bidirectional=True)
    return Wired(forward, embed=nn.Linear(12, width), rnn=rnn, head=nn.Linear(2 * width, 2))


def attention(heads, repeat=None, rotary=False, fused=False):
    queries, keys = heads
    sizes = [4 * queries, 4 * keys, 4 * keys]

    def forward(net, x):
        parts = net.qkv(x).split(sizes, -1) if fused else [layer(x) for layer in net.qkv]
        q, k, v = (part.unflatten(-1, (-1, 4)).transpose(1, 2) for part in parts)
        if rotary:
            angles = torch.arange(6.0)[:, None] * torch.tensor([1, 0.1, 1, 0.1])
            turned = [torch.cat([-t[..., 2:], t[..., :2]], -1) for t in (q, k)]
            q, k = (
                t * angles.cos() + u * angles.sin() for t, u in zip((q, k), turned, strict=True)
            )
        if repeat:
            k, v = (t.repeat_interleave(queries // keys, 1) for t in (k, v))
            mixed = (q @ k.mT / 2).softmax(-1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return net.out(mixed.transpose(1, 2).flatten(2))

    qkv = nn.Linear(12, sum(sizes)) if fused else nn.ModuleList(nn.Linear(12, n) for n in sizes)
    return Wired(forward, qkv=qkv, out=nn.Linear(sizes[0], 2))


def fused_heads(queries):
    def forward(net, x):
        q, k, v = net.qkv(x).unflatten(2, (-1, 4)).transpose(1, 2).split([queries, 2, 2], 1)
        mixed = F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return net.out(mixed.transpose(1, 2).flatten(2))

    return Wired(forward, qkv=nn.Linear(12, 4 * (queries + 4)), out=nn.Linear(4 * queries, 2))


def convolving(forward, size, **options):
    layers = {"a": nn.Conv1d(6, 6, size, **options), "b": nn.Conv1d(6, 6, size, **options)}
    return Wired(lambda net, x: forward(net.b, forward(net.a, x).relu()), **layers)


def beside_a_concatenation(width, layer, outputs=None):
    """Matching by name would get this head wrong, since its second piece moves."""

    def forward(net, x):
        hidden = net.first(x)
        return net.head(torch.cat([hidden, net.layer(hidden)], 1).relu())

    head = nn.Conv1d(width + (outputs or width), 2, 1)
    return Wired(forward, first=nn.Conv1d(6, width, 1), layer=layer, head=head)


def old_weight_norm(layer):
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(layer)


def masked(width):
    layer = nn.Conv1d(width, width, 3, padding=1)
    layer.register_buffer("mask", torch.tensor([1, 1, 0]).repeat(width, width, 1))
    return Wired(lambda net, x: F.conv1d(x, net.a.weight * net.a.mask, net.a.bias, 1, 1), a=layer)


def unknown_layer(width):
    def forward(net, x):
        return net.pair(x.mT, x.mT).mT

    return Wired(forward, pair=nn.Bilinear(width, width, width))


def with_a_lazy_head(width):
    def forward(net, x):
        hidden = torch.cat([net.body(x), x], -1).relu()
        return net.extra(hidden) if net.training else net.head(hidden)

    layers = {"body": nn.LazyLinear(width), "head": nn.LazyLinear(2), "extra": nn.LazyLinear(2)}
    return Wired(forward, **layers, never_run=nn.LazyLinear(2))


def transposed(width, size=4, padding=1, **options):
    return nn.ConvTranspose1d(width, width, size, 2, padding, **options)


def grouped(sizes, kind=nn.Conv1d, multiplier=1):
    width, groups = sizes
    layer = kind(width, width * multiplier, 3, groups=groups)
    return between(width, layer, outputs=width * multiplier)


WIDER = [(4, 7)]
HEADS = [((4, 2), (8, 2)), ((2, 2), (4, 2)), ((2, 1), (4, 2)), ((4, 2), (4, 4)), ((2, 2), (8, 4))]
HEADS += [((4, 1), (4, 2)), ((3, 1), (4, 2)), ((4, 2), (6, 3)), ((2, 1), (4, 1)), ((1, 1), (4, 2))]
GROUPS = [
    ((8, 4), (8, 2)),
    ((8, 4), (8, 1)),
    ((8, 8), (8, 2)),
    ((8, 2), (16, 2)),
    ((8, 2), (16, 4)),
]
GROUPS += [
    ((8, 4), (10, 2)),
    ((6, 3), (8, 2)),
    ((4, 4), (8, 2)),
    ((4, 1), (8, 2)),
    ((4, 4), (6, 6)),
]
LONGER = [(3, 5), (2, 3), (1, 4), (3, 4)]
GROWTH = {
    "LSTM": (lambda n: recurrent(nn.LSTM, n, num_layers=2, bidirectional=True), WIDER),
    "GRU": (lambda n: recurrent(nn.GRU, n, num_layers=2, bias=False), WIDER),
    "RNN": (lambda n: recurrent(nn.RNN, n), WIDER),
    "second direction": (lambda n: recurrent(nn.GRU, n, bidirectional=n > 4), WIDER),
    "projected LSTM": (lambda n: recurrent(nn.LSTM, n, features=n - 2, proj_size=n - 2), WIDER),
    "final states": (
        lambda n: recurrent(nn.LSTM, n, lambda _, s: torch.cat([*s[0]], 1), bidirectional=True),
        WIDER,
    ),
    "LSTM cell": (lambda n: cells(nn.LSTMCell, n), WIDER),
    "GRU cell": (lambda n: cells(nn.GRUCell, n), WIDER),
    "packing": (packing, WIDER),
    "GLU": (lambda n: between(2 * n, nn.GLU(1), outputs=n), WIDER),
    "enable_gqa": (attention, HEADS),
    "repeated keys": (lambda n: attention(n, repeat=True), HEADS),
    "fused heads": (fused_heads, [(2, 4), (4, 8)]),
    "rotary and fused": (lambda n: attention(n, rotary=True, fused=True), HEADS),
    "causal": (lambda k: convolving(lambda f, x: f(F.pad(x, (k - 1, 0))), k), LONGER),
    "causal and dilated": (
        lambda k: convolving(lambda f, x: f(F.pad(x, (2 * k - 2, 0), "replicate")), k, dilation=2),
        LONGER,
    ),
    "causal by a crop": (
        lambda k: convolving(lambda f, x: f(x)[..., :12], k, padding=k - 1),
        LONGER,
    ),
    "causal by negative padding": (
        lambda k: convolving(lambda f, x: F.pad(f(x), (0, 1 - k)), k, padding=k - 1),
        LONGER,
    ),
    "causal by joining": (
        lambda k: convolving(lambda f, x: f(torch.cat([x.new_zeros(4, 6, k - 1), x], 2)), k),
        LONGER,
    ),
    "last position": (
        lambda k: Wired(lambda net, x: net.a(x)[..., -1], a=convolving(lambda f, x: f(x), k)),
        LONGER,
    ),
    "same": (lambda k: convolving(lambda f, x: f(x), k, padding="same"), LONGER),
    "circular": (
        lambda k: convolving(lambda f, x: f(x), k, padding="same", padding_mode="circular"),
        LONGER,
    ),
    "even and strided": (
        lambda k: between(4, nn.Conv1d(4, 4, k, 2, (k - 1) // 2)),
        [(2, 3), (3, 4), (2, 4), (4, 5)],
    ),
    "longer transposed": (
        lambda k: between(4, transposed(4, k, (k - 1) // 2, output_padding=k % 2)),
        [(2, 3), (3, 4), (2, 4), (4, 5)],
    ),
    "wider transposed": (lambda n: between(n, transposed(n)), WIDER),
    "new transposed": (
        lambda k: between(4, *[nn.ConvTranspose1d(4, 4, 3, 1, 1, groups=2)] * k),
        [(0, 1)],
    ),
    "transposed for upsampling": (
        lambda k: between(4, transposed(4) if k else nn.Upsample(scale_factor=2)),
        [(0, 1)],
    ),
    "new causal": (
        lambda k: between(
            4, *[nn.ZeroPad1d((4, 0)), weight_norm(nn.Conv1d(4, 4, 3, dilation=2))] * k
        ),
        [(0, 1)],
    ),
    "groups": (grouped, GROUPS),
    "groups with more outputs": (lambda sizes: grouped(sizes, multiplier=2), GROUPS),
    "transposed groups": (lambda sizes: grouped(sizes, nn.ConvTranspose1d), GROUPS),
    "depth multiplier": (lambda n: grouped((4, 4), multiplier=n), [(1, 2), (1, 4), (2, 3)]),
    "instance norm": (
        lambda n: beside_a_concatenation(n, nn.InstanceNorm1d(n, 1e-5, 0.1, True, n > 8)),
        [(4, 7), (9, 12)],
    ),
    "doubled group norm": (lambda n: between(n, nn.Conv1d(n, n, 1), nn.GroupNorm(2, n)), [(4, 8)]),
    "weight norm": (lambda n: beside_a_concatenation(n, weight_norm(nn.Conv1d(n, n, 1))), WIDER),
    "old weight norm": (lambda n: between(n, old_weight_norm(nn.Conv1d(n, n, 3))), WIDER),
    "whole weight norm": (lambda n: between(n, weight_norm(nn.Conv1d(n, n, 3), dim=None)), WIDER),
    "transposed weight norm": (lambda n: between(n, weight_norm(transposed(n))), WIDER),
    "weight norm of each tap": (
        lambda k: between(4, weight_norm(nn.Conv1d(4, 4, k, padding=k // 2, groups=2), dim=2)),
        [(3, 5)],
    ),
    "spectral norm": (lambda n: between(n, spectral_norm(nn.Conv1d(n, n, 3))), WIDER),
    "masked weight": (lambda n: between(n, masked(n)), WIDER),
    "unknown layer": (lambda n: beside_a_concatenation(n, unknown_layer(n)), WIDER),
    "lazy": (with_a_lazy_head, WIDER),
}


def grow(build, small, large, example=SIGNAL):
    """Return a parent, a child that has inherited from it, and the summary of that."""
    torch.manual_seed(0)
    tracked = TrackedModel(parent := build(small), example)
    as_if_trained(parent)
    summary = TrackedModel(child := build(large), example).start_from(pack(tracked))
    return parent, child.eval(), summary


@pytest.mark.parametrize(
    ("name", "sizes"), [(name, pair) for name in GROWTH for pair in GROWTH[name][1]], ids=str
)
def test_a_grown_layer_keeps_its_parents_outputs(name, sizes):
    parent, child, summary = grow(GROWTH[name][0], *sizes)
    assert summary.details["transfer"] == "traced", summary.details
    assert summary.details["transfer_difference"] < 1e-5
    other = torch.randn_like(SIGNAL)
    torch.testing.assert_close(child(other), parent(other), rtol=1e-4, atol=1e-4)
    assert ("unknown_operators" in summary.details) == (name == "unknown layer")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["LSTM", "GRU", "enable_gqa", "instance norm", "weight norm"])
def test_a_grown_layer_keeps_its_parents_outputs_on_a_gpu(name):
    build, (sizes, *_) = GROWTH[name]
    details = grow(lambda size: build(size).cuda(), *sizes)[2].details
    assert details.keys() == {"transfer", "transfer_difference"}
    assert details["transfer_difference"] < 5e-3  # cuDNN may compute in TF32


def test_a_packed_sequence_is_an_example():
    def build(width):
        return recurrent(nn.LSTM, width, lambda _, state: state[0][-1])

    parent, child, summary = grow(build, 4, 7, PACKED)
    assert summary.details["transfer_difference"] < 1e-5
    torch.testing.assert_close(child(PACKED), parent(PACKED))


def test_a_lazy_layer_that_runs_only_in_training_keeps_its_function_too():
    parent, child, _ = grow(with_a_lazy_head, 4, 7)
    torch.testing.assert_close(child.train()(SIGNAL), parent.train()(SIGNAL))


@pytest.mark.usefixtures("here")
def test_a_search_of_a_build_function_measures_its_transfers_and_takes_lazy_layers():
    def build(genome):
        def forward(net, x):
            hidden = net.rnn(x)[0][:, -1]
            return net.head(hidden) + (net.extra(hidden) if net.training else 0)

        rnn = nn.LSTM(12, genome["width"], batch_first=True)
        return Wired(forward, rnn=rnn, head=nn.LazyLinear(2), extra=nn.LazyLinear(2))

    data = torch.utils.data.TensorDataset(torch.randn(20, 6, 12), torch.ones(20, 2))
    given = {"dataset": data, "loss": F.mse_loss, "strategy": "grid", "epochs": 1, "trials": 2}
    run = evolve.search(build=build, genes={"width": [4, 7]}, **given, executor="inline")
    assert run.trials[1].details["transfer_difference"] < 1e-5
    assert run.trials[1].metrics["flops"] == 6 * 4 * 7 * (12 + 7) + 7 * 2


def normed(width, by_hand):
    def scaled(net, x):
        return net.scale * (x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt())

    norm = Wired(scaled, scale=nn.Parameter(torch.ones(width))) if by_hand else nn.RMSNorm(width)
    return nn.Sequential(nn.Linear(12, width), norm, nn.Linear(width, 2))


NEARLY = {
    "deeper LSTM": (lambda n: recurrent(nn.LSTM, 16, num_layers=n, bidirectional=True), 1, 2, 0.15),
    "deeper GRU": (lambda n: recurrent(nn.GRU, 16, num_layers=n), 1, 2, 0.15),
    "RMS norm": (lambda n: normed(n, by_hand=False), 16, 24, 0.03),
    "RMS norm by hand": (lambda n: normed(n, by_hand=True), 16, 24, 0.03),
}


@pytest.mark.parametrize("name", NEARLY)
def test_growth_that_cannot_be_exact_stays_near_the_parents_outputs(name):
    *growth, most = NEARLY[name]
    assert grow(*growth)[2].details["transfer_difference"] < most


@pytest.mark.parametrize("name", [name for name in GROWTH if name != "lazy"])
def test_a_smaller_child_takes_all_its_weights_from_a_larger_parent(name):
    build, ((small, large), *_) = GROWTH[name]
    _, child, summary = grow(build, large, small)
    assert summary.share == 1
    assert child(SIGNAL).isfinite().all()
