"""Transfer between any two modules, judged by their outputs."""

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from evolve_trainers.weights.layout import Layout
from evolve_trainers.weights.tracing import trace
from evolve_trainers.weights.transfer import transfer
from layers import as_if_trained

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
IMAGES = torch.randn(3, 2, 5, 5, generator=torch.Generator().manual_seed(0))
ROWS, TOKENS = IMAGES.flatten(1), torch.arange(15).view(3, 5) % 7


def conv(inputs, outputs, kernel, groups=1):
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


class Recurrent(nn.Module):
    def __init__(self, kind, inputs, size, bidirectional):
        super().__init__()
        self.rnn = kind(inputs, size, 2, batch_first=True, bidirectional=bidirectional)

    def forward(self, x):
        return self.rnn(x.flatten(2).mT)[0].mT.unflatten(2, x.shape[2:])


class SharedKeys(nn.Module):
    def __init__(self, inputs, keys, each):
        super().__init__()
        self.qkv = nn.ModuleList(nn.Conv2d(inputs, 3 * n, 1) for n in (keys * each, keys, keys))

    def forward(self, x):
        q, k, v = (layer(x).flatten(2).unflatten(1, (-1, 3)).mT for layer in self.qkv)
        mixed = F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return mixed.mT.flatten(1, 2).unflatten(2, x.shape[2:])


def causal(n, size):
    return [nn.ZeroPad2d((size - 1, 0, size - 1, 0)), nn.Conv2d(n, n, size)]


def transposed(n, size):
    return [nn.ConvTranspose2d(n, n, size + 1, 2, size // 2, groups=2), nn.AvgPool2d(2)]


MIDDLES = {
    "LSTM": lambda n, k, h: ([Recurrent(nn.LSTM, 2 * n, n + h, True)], 2 * (n + h)),
    "GRU": lambda n, k, h: ([Recurrent(nn.GRU, 2 * n, n + h, False)], n + h),
    "GLU": lambda n, k, h: ([nn.GLU(1)], n),
    "shared keys": lambda n, k, h: ([SharedKeys(2 * n, h, k)], 3 * h * k),
    "causal": lambda n, k, h: (causal(2 * n, h + 1), 2 * n),
    "even": lambda n, k, h: ([nn.Conv2d(2 * n, n, h + 1, padding="same")], n),
    "transposed": lambda n, k, h: (transposed(2 * n, k), 2 * n),
    "fewer groups": lambda n, k, h: ([conv(2 * n, 2 * n, k, groups=1 + (h < 3))], 2 * n),
    "instance norm": lambda n, k, h: ([nn.InstanceNorm2d(2 * n, affine=True), nn.ReLU()], 2 * n),
    "weight norm": lambda n, k, h: ([weight_norm(nn.Conv2d(2 * n, n, k, padding=k // 2))], n),
}
"""From a block's `inner`, `kernel` and `heads`, layers that read `2 * inner` channels, and the
number of channels that they give."""


class Block(nn.Module):
    """`inner` is a hidden width, a number of new channels or the size of a head."""

    def __init__(self, kind, width, inner, kernel, heads):
        super().__init__()
        self.kind, self.heads, self.outputs = kind, heads, width
        if kind == "residual":
            self.branch = nn.Sequential(conv(width, inner, kernel), conv(inner, width, kernel))
        elif kind == "depthwise":
            spatial = conv(inner, inner, kernel, groups=inner)
            self.branch = nn.Sequential(conv(width, inner, 1), spatial, nn.Conv2d(inner, width, 1))
        elif kind == "grouped":
            spatial = conv(2 * inner, 2 * inner, kernel, groups=2)
            self.branch = nn.Sequential(
                conv(width, 2 * inner, 1), spatial, conv(2 * inner, width, 1)
            )
        elif kind == "concat":
            self.branch, self.outputs = conv(width, inner, kernel), width + inner
        elif kind in MIDDLES:
            layers, outputs = MIDDLES[kind](inner, kernel, heads)
            first = nn.Conv2d(width, 2 * inner, 1)
            self.branch = nn.Sequential(first, *layers, nn.Conv2d(outputs, width, 1))
        else:
            self.qkv = nn.Linear(width, 3 * heads * inner)
            self.out = nn.Linear(heads * inner, width)

    def forward(self, x):
        if self.kind == "concat":
            return torch.cat([self.branch(x), x], 1)
        if "attention" not in self.kind:
            return x + self.branch(x)
        qkv = self.qkv(x.flatten(2).mT)
        if self.kind == "attention":
            q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            q, k, v = (t.unflatten(2, (self.heads, -1)).transpose(1, 2) for t in qkv.chunk(3, 2))
            mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
        return x + self.out(mixed.transpose(1, 2).flatten(2)).mT.reshape(x.shape)


class Net(nn.Module):
    def __init__(self, width, stages):
        super().__init__()
        self.stem, self.stages = conv(2, width, 3), nn.Sequential()
        for kind, depth, *sizes in stages:
            self.stages.append(nn.Sequential())
            for _ in range(depth):
                self.stages[-1].append(Block(kind, width, *sizes))
                width = self.stages[-1][-1].outputs
        self.head = nn.Linear(width * 4, 3)

    def forward(self, x):
        return self.head(F.max_pool2d(self.stages(self.stem(x)), 2).flatten(1))


def inherited(child, parent, example):
    stored = Layout.model_validate_json(trace(parent, example).model_dump_json())
    return transfer(child.eval(), trace(child, example), parent.state_dict(), stored, example)


def error(child, parent, example):
    with torch.no_grad():
        expected = parent(example)
        return ((child(example) - expected).norm() / expected.norm()).item()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


KINDS = ["residual", "concat", "depthwise", "grouped", "attention", "attention by hand", *MIDDLES]
MORE = st.integers(0, 2)
STAGE = st.tuples(
    st.sampled_from(KINDS),
    st.tuples(st.integers(0, 2), st.integers(2, 5), st.sampled_from([1, 3]), st.integers(1, 3)),
    st.tuples(MORE, MORE, st.sampled_from([0, 2]), MORE),
)


@settings(max_examples=120, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(2, 6), MORE, st.lists(STAGE, min_size=1, max_size=3))
def test_a_child_that_only_grew_gives_its_parents_outputs(width, wider, stages):
    torch.manual_seed(0)
    parent = as_if_trained(Net(width, [(kind, *sizes) for kind, sizes, _ in stages]))
    grown = [(kind, *map(sum, zip(*both, strict=True))) for kind, *both in stages]
    child = Net(width + wider, grown)
    result = inherited(child, parent, IMAGES[:2])

    assert result.facts() == {"transfer": "traced"}
    assert error(child, parent, IMAGES) < 1e-4
    counts = [sum(p.numel() for p in model.parameters()) for model in (parent, child)]
    assert result.share == pytest.approx(counts[0] / counts[1])


@pytest.mark.parametrize("kind", KINDS)
def test_all_that_is_new_learns(kind):
    parent, child = as_if_trained(Net(4, [(kind, 1, 3, 1, 1)])), Net(6, [(kind, 2, 5, 3, 2)])
    inherited(child, parent, IMAGES)
    before = {name: p.clone() for name, p in child.named_parameters() if p.dim() > 1}
    optimiser = torch.optim.Adam(child.train().parameters(), 1e-2)
    for _ in range(4):
        child(torch.randn(16, 2, 5, 5)).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    for name, start in before.items():
        moved = (child.get_parameter(name) - start).abs().flatten(1).amax(1)
        assert moved.min() > 1e-4, name


def mlp(*widths, norm=False):
    layers, inputs = [], ROWS.shape[1]
    for width in widths:
        layers += [nn.Linear(inputs, width), *[nn.BatchNorm1d(width)] * norm, nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, 8))


@pytest.mark.parametrize(
    ("widths", "norm"), [((8, 8, 8), False), ((12, 16, 16, 9), False), ((8, 8), True)]
)
def test_layers_are_followed_when_their_numbers_change(widths, norm):
    parent, child = as_if_trained(mlp(8, 8)), mlp(*widths, norm=norm)
    inherited(child, parent, ROWS)
    assert error(child, parent, 2 * ROWS) < 1e-4
    assert error(child.train(), parent, ROWS) < 1e-2


@pytest.mark.parametrize("kind", KINDS)
def test_shrinking_drops_what_matters_least(kind):
    """What a transfer added is of no use yet, wherever it is moved to."""
    small, large = [(kind, 1, 3, 1, 2)], [(kind, 2, 3, 3, 2)]
    parent, grown, child = as_if_trained(Net(4, small)), Net(7, large), Net(4, small)
    inherited(grown, parent, IMAGES)
    assert inherited(child, grown, IMAGES).share == 1
    assert error(child, parent, IMAGES) < 1e-4


def test_a_narrower_child_keeps_the_same_channels_in_every_tensor():
    parent = as_if_trained(Net(5, [("residual", 2, 4, 3, 1)]))
    with torch.no_grad():
        parent.head.weight.view(3, 5, 4)[:, [0, 2]] = 0
        for block in parent.stages[0]:
            block.branch[0][0].weight[:, [0, 2]] = 0
            block.branch[1][0].weight[:, 1] = 0
    child = Net(3, [("residual", 2, 3, 3, 1)])
    inherited(child, parent, IMAGES)
    assert error(child, parent, IMAGES) < 1e-5


class Language(nn.Module):
    def __init__(self, width, depth, heads, norm=True):
        super().__init__()
        self.embedding = nn.Embedding(7, width)
        self.layers = nn.Sequential()
        for _ in range(depth):
            options = {"batch_first": True, "norm_first": True}
            self.layers.append(nn.TransformerEncoderLayer(width, heads, 2 * width, **options))
        self.norm = nn.LayerNorm(width) if norm else nn.Identity()
        self.head = nn.Linear(width, 7, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.norm(self.layers(self.embedding(tokens))))


@pytest.mark.parametrize(
    ("sizes", "most"), [((16, 3, 2), 1e-4), ((24, 1, 3), 0.05), ((32, 2, 2), 0.05)]
)
def test_torchs_transformer_with_tied_weights(sizes, most):
    """Only a greater width changes what its layer norms see."""
    parent, child = as_if_trained(Language(16, 1, 2)), Language(*sizes)
    assert inherited(child, parent, TOKENS).untraced is None
    assert error(child, parent, TOKENS) < most
    assert child.head.weight is child.embedding.weight


def test_other_heads_of_the_same_width_keep_every_weight():
    parent, child = as_if_trained(Language(16, 1, 2)), Language(16, 1, 4)
    assert inherited(child, parent, TOKENS).share == 1
    torch.testing.assert_close(child.state_dict(), parent.state_dict())


def test_a_model_that_cannot_be_traced_goes_by_names_and_says_why():
    parent, child = as_if_trained(mlp(8)), mlp(12)
    facts = inherited(child, parent, IMAGES).facts()
    assert facts["transfer"] == "names"
    assert "shapes cannot be multiplied" in facts["untraced"]
    assert error(child, parent, ROWS) < 1e-5
