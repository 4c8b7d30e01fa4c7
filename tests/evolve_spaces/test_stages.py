import base64
import gzip
import json
import statistics

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import evolve
from commands import refused, run
from evolve.core import DataInfo
from evolve.core.problem import Problem
from evolve.reporting.drawing import drawing
from evolve.reporting.html.extras import packs
from evolve.settings import Settings
from evolve_spaces.stages import StagesSpace
from evolve_spaces.stages.genes import BLOCKS
from evolve_trainers.freezing.freezer import find_layers
from networks import as_if_trained, child_of, counted, draw, images, seeds
from training import STAGES

shapes = st.builds(
    DataInfo, channels=st.sampled_from([1, 3]), height=st.integers(1, 35), width=st.integers(1, 35)
)
SIZES = [(8, 8), (28, 28), (32, 32), (20, 100), (64, 64), (224, 160), (224, 224)]
GROWING = ("depth", "width", "widen", "kernel", "expansion")


def space_for(height=16, width=16, **more):
    return StagesSpace(Settings(space="stages"), DataInfo(height=height, width=width, **more))


def small(space, seed):
    """A random genome that is thin enough to run at once."""
    genome = draw(space, seed)
    thin = {name: min(value, 1.5) for name, value in genome.items() if name.endswith("widen")}
    return genome | thin | {"width": min(genome["width"], 16)}


def only_grew(space, donor, child):
    """Say whether no stage differs in anything but a greater depth, width, kernel or expansion."""
    donor, child = space.architecture(donor), space.architecture(child)
    if donor[:2] != child[:2] or len(donor.stages) != len(child.stages):
        return False
    return all(
        (new.block == old.block or not old.depth)
        and new.downsample == old.downsample
        and new.depth >= old.depth
        and new.width >= old.width
        and new.kernel >= old.kernel
        and new.expansion >= old.expansion
        for old, new in zip(donor.stages, child.stages, strict=True)
    )


def grown(space, genome, seed):
    """The genome with a few genes one step up."""
    rng, child = np.random.default_rng(seed), dict(genome)
    genes = [g for g in space.genes if g.name in genome and g.name.endswith(GROWING)]
    for index in rng.permutation(len(genes))[: rng.integers(1, 5)]:
        gene = genes[index]
        step = min(gene.index(genome[gene.name]) + 1, len(gene.values) - 1)
        child[gene.name] = gene.values[step]
    return Problem(space).fill(child, rng)


def uniform(space, block, depth=1):
    genome = space.parse("resnet8")
    for number in (1, 2, 3):
        genome |= {f"stage{number}.block": block, f"stage{number}.depth": depth}
        genome |= {f"stage{number}.expansion": 2}
    return genome


@given(seeds, shapes)
def test_cost_equals_torchs_count(seed, data):
    space = StagesSpace(Settings(), data)
    genome = small(space, seed)
    assert space.cost(genome) == counted(space, genome)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_every_size_has_three_decades_of_networks_whose_maps_stay_useful(size):
    space = space_for(*size)
    problem = Problem(space)
    distinct = {problem.key(genome): genome for family in space.ladders() for genome in family}
    ladder = sorted(distinct.values(), key=lambda genome: space.cost(genome)["flops"])
    flops = [space.cost(problem.checked(genome))["flops"] for genome in ladder]
    for family in space.ladders():
        assert family == sorted(family, key=lambda genome: space.cost(genome)["flops"])
    widest = problem.checked(ladder[-1] | {"stage2.widen": 4, "stage3.widen": 4})
    assert flops[-1] > 100 * flops[0]
    assert space.cost(widest)["flops"] > 1000 * flops[0]
    assert max(np.diff(np.log2(flops))) < 2
    assert {genome["stage2.block"] for genome in ladder} >= {"plain", "residual", "inverted"}
    drawn = [draw(space, seed) for seed in range(200)]
    assert flops[0] < statistics.median(space.cost(g)["flops"] for g in drawn) < flops[-1]
    assert min(min(space.architecture(g).stages[-1].size) for g in drawn + ladder) >= 2
    for genome in (ladder[0], small(space, 0)):
        assert space.cost(genome) == counted(space, genome)


def test_resnet8_is_mlperf_tinys():
    shown = run("inspect", "--space", "stages", "--genome", "resnet8", "--format", "json").json()
    first = 32 * 32 * 16 * (27 + 2 * 144)
    second = 16 * 16 * 32 * (144 + 288 + 16)
    third = 8 * 8 * 64 * (288 + 576 + 32)
    assert shown["flops"] == first + second + third + 640
    assert "resnet20" in refused("inspect", "--space", "stages", "--genome", "resnet21")


def test_genes_that_have_no_effect_leave_the_key_alone():
    space = space_for()
    key, genome = Problem(space).key, space.parse("resnet8") | {"stage1.depth": 0}
    idle = {"stage1.block": "plain", "stage2.expansion": 6, "stage4.depth": 2}
    assert key(genome | idle) == key(genome) != key(genome | {"stage2.kernel": 5})
    assert key(genome) != key(genome | {"stage3.downsample": "pool"})
    genome |= {"resolution": 8, "stem_stride": 2}  # which leaves 2×2 for the third stage
    assert key(genome) == key(genome | {"stage3.downsample": "pool"})


@given(seeds, shapes)
def test_a_child_that_only_grew_gives_its_parents_logits(seed, data):
    space = StagesSpace(Settings(), data)
    genome = small(space, seed)
    larger = grown(space, genome, seed)
    assert only_grew(space, genome, larger)
    parent = as_if_trained(space, genome)
    child = child_of(space, parent, genome, larger).double()
    batch = images(data).double()
    torch.testing.assert_close(child(batch), parent.double()(batch), rtol=1e-6, atol=1e-6)


@settings(max_examples=20)
@given(seeds)
def test_gradients_reach_all_that_is_new(seed):
    space = space_for()
    genome = small(space, seed) | {"resolution": 16, "stem_stride": 1}
    child = child_of(space, as_if_trained(space, genome), genome, grown(space, genome, seed))
    optimizer = torch.optim.SGD(child.train().parameters(), 0.01)
    for _ in range(3):  # a zero scale and the zero weights that read it each take a step to open
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(child(images(space.data, 8)), torch.arange(8)).backward()
        optimizer.step()
    for name, weight in child.named_parameters():
        if weight.dim() > 1:
            moving = weight.grad != 0
            assert moving.flatten(1).any(1).all(), name
            assert moving.transpose(0, 1).flatten(1).any(1).all(), name


@pytest.mark.parametrize("block", BLOCKS)
def test_a_deeper_child_keeps_the_function_in_training_too(block):
    space = space_for()
    genome, batch = uniform(space, block), images(space.data, 32)
    parent = as_if_trained(space, genome).train()
    child = child_of(space, parent, genome, uniform(space, block, depth=3)).train()
    before, after = parent(batch), child(batch)
    error = (after - before).norm() / (before - before.mean(0)).norm()
    assert error < (0.25 if block == "plain" else 1e-4)


def shuffle_channels(space, genome, model):
    """The same function, with every layer's channels in another order."""
    layout, tensors, orders = space.layout(genome), model.state_dict(), {}
    for conv in layout.convs():
        order = orders.setdefault(conv.outputs, torch.randperm(conv.outputs.width))
        for name, tensor in tensors.items():
            if name.startswith(f"{conv.name}.") and tensor.dim():
                tensor.copy_(tensor[order])
        if conv.inputs in orders and not conv.depthwise:
            weight = tensors[f"{conv.name}.conv.weight"]
            weight.copy_(weight[:, orders[conv.inputs]])
    weight = tensors["classifier.weight"]
    weight.copy_(weight[:, orders[layout.features]])


def idle_new_channels(space, genome, wider, model, how):
    """Leave what `wider` added either unread, or read heavily and always zero."""
    tensors = model.state_dict()
    for old, new in zip(space.layout(genome).convs(), space.layout(wider).convs(), strict=True):
        tensors[f"{new.name}.conv.weight"][:, old.shape[1] :] = 0 if how == "unread" else 5
        tensors[f"{new.name}.norm.weight"][old.outputs.width :] = 5 if how == "unread" else 0


@pytest.mark.parametrize("how", ["unread", "zero"])
@settings(max_examples=15)
@given(seeds)
def test_a_narrower_child_drops_the_channels_that_do_least(how, seed):
    space = space_for()
    genome = small(space, seed)
    wider = genome | {"width": 24} | {name: 6 for name in genome if name.endswith("expansion")}
    original = as_if_trained(space, genome)
    parent = child_of(space, original, genome, wider)
    idle_new_channels(space, genome, wider, parent, how)
    shuffle_channels(space, wider, parent)
    child, batch = child_of(space, parent, wider, genome), images(space.data)
    assert not only_grew(space, wider, genome)
    assert space.coverage(wider, genome) == 1
    torch.testing.assert_close(child.double()(batch.double()), original.double()(batch.double()))


def test_another_resolution_or_downsampling_keeps_every_weight():
    space = space_for()
    genome = space.parse("mobilenet")
    other = genome | {"resolution": 12, "stem_stride": 2, "stage2.downsample": "pool"}
    parent = as_if_trained(space, genome)
    child = child_of(space, parent, genome, other)
    torch.testing.assert_close(child.state_dict(), parent.state_dict(), rtol=0, atol=0)
    assert space.coverage(genome, other) == 1
    assert not only_grew(space, genome, other)


@settings(max_examples=25)
@given(seeds)
def test_any_child_can_inherit(seed):
    space = space_for()
    genome, other = small(space, seed), small(space, seed + 1)
    child = child_of(space, as_if_trained(space, genome), genome, other)
    assert child(images(space.data)).isfinite().all()
    assert 0 < space.coverage(genome, other) <= 1


def test_a_lower_resolution_sees_every_pixel():
    space = space_for(64, 64)
    model = space.build(space.parse("resnet8") | {"resolution": 20}).eval()
    batch = images(space.data, 1).requires_grad_()
    model(batch).sum().backward()
    assert (batch.grad != 0).float().mean() > 0.95


def test_its_blocks_are_the_layers_that_freeze():
    space = space_for()
    assert len(find_layers(space.build(space.parse("resnet20")))) == 9


def test_the_table_and_the_diagram_show_each_stage():
    space = space_for(32, 32)
    genome = space.parse("mobilenet")
    outputs = [row["output"] for row in space.describe(genome)]
    assert outputs == ["3×32×32", "16×32×32", "16×32×32", "24×16×16", "48×8×8", "96×4×4", "576×4×4"]
    (graph,) = space.graphs(genome)
    assert drawing(graph).count("3 inverted 3×3 e6") == 2


@pytest.mark.parametrize(
    "setting",
    [
        "network.init_channels=16",
        "network.layers=5",
        "network.blocks=2",
        "network.nodes=4",
        "network.ops=skip_connect",
        "network.auxiliary=true",
        "train.drop_path=0.1",
        "genes.network.layers=[3, 4]",
    ],
)
def test_the_settings_of_cell_networks_are_refused(here, setting):
    name = setting.partition("=")[0].removeprefix("genes.")
    assert f"{name} does nothing" in refused("search", "--space", "stages", "--set", setting)


@pytest.mark.slow
def test_a_surrogate_search_inherits_is_reported_and_can_be_retrained(here):
    flags = {"trials": 6, "max_flops": "1M", "early_stopping.enabled": False}
    found = evolve.search(STAGES | flags, executor="inline", out="r", quiet=True)
    assert {trial.state for trial in found.trials} == {"complete"}
    assert all(trial.inherited for trial in found.trials[4:])
    extras = json.loads(gzip.decompress(base64.b64decode(packs(found)[0])))
    assert [title for title, _ in extras[0]["drawings"]] == ["Stages"]
    run("retrain", "r", "--trial", found.best.id, "--epochs", 1, "--onward", "--out", "again")
    assert evolve.load("again").best.inherited == 1
    assert "does nothing" in refused("retrain", "r", "--set", "network.layers=5")
