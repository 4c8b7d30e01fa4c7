import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import refused, run
from evolve.core import DataInfo
from evolve.core.problem import Problem
from evolve_spaces.micro import MicroSpace
from evolve_spaces.micro.ops import OPS
from networks import SMALL, as_if_trained, child_of, counted, draw, images, make, seeds, shapes


@pytest.mark.parametrize(
    ("name", "channels", "layers", "params", "flops"),
    [
        ("nsganet", 16, 8, 287_354, 49_228_288),
        ("nsganet", 36, 20, 3_442_870, 544_063_104),
        ("nasnet", 36, 20, 3_830_950, 603_452_448),
        ("amoebanet", 36, 20, 3_145_078, 488_931_552),
    ],
)
def test_inspect_gives_the_published_networks_counts(name, channels, layers, params, flops):
    size = ("--init-channels", channels, "--layers", layers)
    shown = run("inspect", "--space", "micro", "--genome", name, *size, "--format", "json").json()
    assert (shown["params"], shown["flops"]) == (params, flops)


def test_the_auxiliary_head_has_its_published_size_and_acts_only_in_training():
    space = make(MicroSpace, DataInfo(), init_channels=36, layers=20, network={"auxiliary": True})
    with torch.device("meta"):
        head = space.build(space.parse("nsganet")).auxiliary
    assert sum(p.numel() for p in head.parameters()) == 476_426

    space = make(MicroSpace, DataInfo(height=7, width=13), network={"auxiliary": True})
    model = space.build(draw(space, 0))
    assert [logits.shape for logits in model(images(space.data))] == [(3, 10), (3, 10)]
    assert model.eval()(images(space.data)).shape == (3, 10)


def test_inspect_shows_the_cells_and_explains_bad_genomes():
    shown = run("inspect", "--genome", "nsganet").out
    assert "skip_connect(cell before last)" in shown
    assert "49,228,288" in shown
    assert "Did you mean 'nsganet'" in refused("inspect", "--genome", "nsgnet")
    assert "needs 40" in refused("inspect", "--genome", "1,2,3")
    assert "from 0 to 1" in refused("inspect", "--genome", ",".join(["0", "5"] * 20))


@settings(max_examples=25)
@given(seeds, shapes, st.integers(1, 6), st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_cost_equals_torchs_count(seed, data, channels, layers, blocks, auxiliary):
    network = {"blocks": blocks, "auxiliary": auxiliary}
    space = make(MicroSpace, data, init_channels=channels, layers=layers, network=network)
    for other in range(20):  # so that the last cost is put together from remembered terms
        space.cost(draw(space, other))
    genome = draw(space, seed)
    assert space.cost(genome) == counted(space, genome)


def relabelled(space, genome, rng):
    """The same cells, with branches swapped and blocks in another order that they allow."""
    result = {}
    for kind, cell in space.cells(genome).items():
        number = {0: 0, 1: 1}
        for place in range(len(cell)):
            ready = [
                old
                for old, block in enumerate(cell)
                if old + 2 not in number and all(source in number for _, source in block)
            ]
            old = ready[rng.integers(len(ready))]
            number[old + 2] = place + 2
            for side, branch in enumerate(rng.permutation(2)):
                op, source = cell[old][branch]
                result[f"{kind}.{place}.op{side}"] = OPS[op]
                result[f"{kind}.{place}.input{side}"] = number[source]
    return result


@given(seeds, st.integers(1, 7), st.sampled_from([OPS, OPS[3:4]]))
def test_equivalent_cells_have_one_key(seed, blocks, ops):
    space = make(MicroSpace, network={"blocks": blocks, "ops": ops})
    genome = draw(space, seed)
    twin = relabelled(space, genome, np.random.default_rng(seed))
    assert Problem(space).key(genome) == Problem(space).key(twin)


def least_by_brute_force(cell):
    forms = []
    for order in itertools.permutations(range(len(cell))):
        number = {0: 0, 1: 1} | {old + 2: new + 2 for new, old in enumerate(order)}
        forms.append(tuple(tuple(sorted((op, number[s]) for op, s in cell[old])) for old in order))
    return min(forms)


def test_keys_are_equal_only_for_equivalent_cells():
    space = make(MicroSpace, network={"blocks": 4, "ops": OPS[3:4]})
    problem, fixed = Problem(space), draw(space, 0)
    pairs = set()
    for seed in range(1500):
        genome = fixed | {n: v for n, v in draw(space, seed).items() if n.startswith("normal")}
        pairs.add((problem.key(genome), least_by_brute_force(space.cells(genome)["normal"])))
    keys, forms = map(set, zip(*pairs, strict=True))
    assert 100 < len(keys) == len(forms) == len(pairs) < 1500


@given(seeds)
def test_another_op_gives_another_key(seed):
    space = make(MicroSpace)
    genome, gene = draw(space, seed), space.genes[2 * (seed % 20)]
    other = genome | {gene.name: OPS[OPS.index(genome[gene.name]) - 1]}
    assert Problem(space).key(genome) != Problem(space).key(other)


@settings(max_examples=10)
@given(seeds)
def test_an_identical_or_equivalent_child_gives_its_parents_outputs(seed):
    space = make(MicroSpace, layers=4, network={"auxiliary": True})
    genome = draw(space, seed)
    parent = as_if_trained(space, genome)
    expected = parent(images(SMALL))
    assert torch.equal(child_of(space, parent, genome, genome)(images(SMALL)), expected)
    twin = relabelled(space, genome, np.random.default_rng(seed))
    assert space.coverage(genome, twin) == 1
    torch.testing.assert_close(child_of(space, parent, genome, twin)(images(SMALL)), expected)


def test_a_child_with_other_concatenated_blocks_keeps_the_slices_of_those_it_shares():
    space = make(MicroSpace, network={"blocks": 3})
    normal = "3,0,3,1, 4,0,4,1, 5,0,5,1"
    genome = space.parse(f"{normal}, 3,0,3,1, 4,0,4,1, 5,2,5,1")  # gives blocks 1 and 2
    changed = space.parse(f"{normal}, 3,0,3,1, 4,0,4,1, 5,3,5,1")  # gives blocks 0 and 2
    wider = space.parse(f"{normal}, 3,0,3,1, 4,0,4,1, 5,0,5,1")  # gives all three
    parent = as_if_trained(space, genome)
    old = parent.classifier[0].weight.split(16, dim=1)

    new = child_of(space, parent, genome, changed).classifier[0].weight.split(16, dim=1)
    assert torch.equal(new[1], old[1])
    assert not new[0].any()  # the same shape, and another meaning

    new = child_of(space, parent, genome, wider).classifier[0].weight.split(16, dim=1)
    assert torch.equal(torch.cat(new[1:]), torch.cat(old))
    assert not new[0].any()


def test_a_grown_kernel_and_a_wider_network_compute_what_the_parent_did():
    space = make(MicroSpace, genes={"network.init_channels": [4, 7]})
    genome = space.parse("nsganet") | {"network.init_channels": 4}
    parent = as_if_trained(space, genome)
    grown = genome | {"normal.4.op0": "sep_conv_7x7", "network.init_channels": 7}
    assert 0 < space.coverage(genome, grown) < 0.5
    child = child_of(space, parent, genome, grown)
    torch.testing.assert_close(child(images(SMALL)), parent(images(SMALL)))


@settings(max_examples=15)
@given(seeds, st.tuples(*[st.integers(2, 7)] * 2), st.tuples(*[st.integers(1, 6)] * 2))
def test_any_network_can_inherit_from_any_other(seed, widths, depths):
    space = make(MicroSpace, network={"blocks": 3, "auxiliary": True})
    donor, genome = (
        draw(space, seed + n) | {"network.init_channels": widths[n], "network.layers": depths[n]}
        for n in (0, 1)
    )
    child = child_of(space, as_if_trained(space, donor), donor, genome)
    assert child(images(SMALL)).isfinite().all()
    assert 0 < space.coverage(donor, genome) <= 1


def test_drop_path_rises_from_nothing_and_leaves_evaluation_alone():
    space = make(MicroSpace, train={"drop_path": 0.5})
    model = space.build(space.parse("nsganet"))

    def varies():
        return not torch.equal(model(images(SMALL)), model(images(SMALL)))

    model.set_progress(0)
    assert not varies()
    model.set_progress(1)
    assert varies()
    model.eval()
    assert not varies()


def test_branches_that_read_one_state_share_their_relu_and_their_pooling():
    space = make(MicroSpace, network={"blocks": 2})
    cell = space.build(space.parse("0,0,0,0 3,1,5,1 0,0,0,0 3,1,5,1")).cells[0]
    x = images(DataInfo(channels=cell.prepare[0][0].in_channels, height=8, width=8))
    with torch.profiler.profile() as profile:
        cell(x, x, None)
    calls = [event.name for event in profile.events()]
    assert calls.count("aten::max_pool2d") == 1
    assert calls.count("aten::relu") == 2  # the shared one, and that inside sep_conv_3x3
