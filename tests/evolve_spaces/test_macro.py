import itertools

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import refused, run
from evolve.core.problem import Problem
from evolve_spaces.macro import MacroSpace
from networks import SMALL, as_if_trained, child_of, counted, draw, images, make, seeds, shapes


@settings(max_examples=25)
@given(seeds, shapes, st.integers(1, 6), st.integers(2, 6))
def test_cost_equals_torchs_count(seed, data, channels, nodes):
    space = make(MacroSpace, data, init_channels=channels, network={"nodes": nodes})
    genome = draw(space, seed)
    assert space.cost(genome) == counted(space, genome)


def test_the_128_phases_of_four_nodes_are_60_graphs_and_the_empty_one():
    problem = Problem(make(MacroSpace))
    phases = map("".join, itertools.product("01", repeat=7))
    assert len({problem.key(problem.parse(phase + "0" * 14)) for phase in phases}) == 61


def test_a_phase_without_edges_keeps_its_convolution():
    shown = run("inspect", "--space", "macro", "--genome", "0" * 21, "--format", "json").json()
    convolutions = 27 * 16 + 16 * 32 + 32 * 64
    assert shown["params"] == convolutions + 2 * (16 + 32 + 64) + 650
    assert "needs 21" in refused("inspect", "--space", "macro", "--genome", "1-01-001-1")


@settings(max_examples=15)
@given(seeds)
def test_an_identical_child_gives_its_parents_outputs_and_any_other_can_inherit(seed):
    space = make(MacroSpace)
    genome = draw(space, seed)
    parent = as_if_trained(space, genome)
    same = child_of(space, parent, genome, genome)
    assert torch.equal(same(images(SMALL)), parent(images(SMALL)))
    other = draw(space, seed + 1) | {"network.init_channels": 2 + seed % 5}
    assert child_of(space, parent, genome, other)(images(SMALL)).isfinite().all()
    assert 0 < space.coverage(genome, other) <= 1


def test_a_new_edge_does_not_disturb_the_parents_function():
    space = make(MacroSpace)
    genome, denser = (space.parse(first + " 1-01-001-0" * 2) for first in ("1010010", "1111111"))
    parent = as_if_trained(space, genome)
    child = child_of(space, parent, genome, denser)
    torch.testing.assert_close(child(images(SMALL)), parent(images(SMALL)))
