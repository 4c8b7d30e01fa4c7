"""Drawings of cells and phases, and `evolve inspect --svg`."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import refused, run
from evolve.core import DataInfo
from evolve.core.graph import Branch, Graph, Node
from evolve.errors import UsageError
from evolve.reporting.drawing import sheet
from evolve.reporting.drawing.layout import place
from evolve.settings import Settings
from evolve_spaces.macro import MacroSpace
from evolve_spaces.micro import MicroSpace


def labels(svg):
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def reads(graph):
    return {
        node.name: [graph.nodes[s].name for branch in node.branches for s in branch.sources]
        for node in graph.nodes
        if node.branches
    }


def test_a_cell_is_drawn_as_it_is_wired():
    space = MicroSpace(Settings(), DataInfo())
    normal, _ = space.graphs(space.parse("nsganet"))
    assert [branch.op for branch in normal.nodes[4].branches] == ["dil_conv_5x5", "sep_conv_3x3"]
    assert reads(normal)["2"] == ["cell −1", "1"]
    assert reads(normal)["concat"] == ["0", "2", "3", "4"]
    shallow = space.graphs(space.parse("nsganet") | {"network.layers": 2})
    assert [graph.title for graph in shallow] == ["Reduction cell"]


def test_a_phase_is_drawn_without_its_isolated_nodes():
    space = MacroSpace(Settings(), DataInfo())
    assert list(map(reads, space.graphs(space.parse("0-10-101-1 0-00-000-0 1-00-000-0")))) == [
        {"1": ["input"], "3": ["1"], "4": ["1", "3"], "output": ["input", "4"]},
        {"output": ["input"]},
        {"1": ["input"], "2": ["1"], "output": ["2"]},
    ]


@given(st.sampled_from([MicroSpace, MacroSpace]), st.integers(2, 8), st.integers(0, 2**32))
def test_edges_join_the_right_nodes_and_nothing_overlaps(kind, size, seed):
    space = kind(Settings(network={"blocks": size, "nodes": size}), DataInfo())
    for graph in space.graphs(space.sample(np.random.default_rng(seed))):
        placed = place(graph)
        for a, b in itertools.combinations(placed.boxes, 2):
            assert a.x != b.x or a.y + a.height < b.y or b.y + b.height < a.y
        pairs = [
            (placed.boxes[source], box)
            for node, box in zip(graph.nodes, placed.boxes, strict=True)
            for branch in node.branches
            for source in branch.sources
        ]
        for (source, target), (start, *lanes, end) in zip(pairs, placed.edges, strict=True):
            assert start == (source.x + source.width, source.middle)
            assert start[0] < end[0] == target.x and target.y < end[1] < target.y + target.height
            for (x, y), box in itertools.product(lanes, placed.boxes):
                assert 0 <= y <= placed.height
                assert x != box.x or not box.y <= y <= box.y + box.height


def test_names_stay_text():
    name = '</text><script>&"\x1b'
    graph = Graph(name, (Node(name), Node(name, (Branch((0,), name),))))
    assert labels(sheet([graph])) == ['</text><script>&"\\x1b'] * 4


def test_a_graph_out_of_order_is_refused():
    with pytest.raises(UsageError, match="after its sources"):
        Graph("loop", (Node("a", (Branch((0,)),)),))


def test_inspect_saves_the_drawing_beside_its_usual_output(here):
    ran = run("inspect", "--genome", "nsganet", "--format", "json", "--svg", "cells.svg")
    drawn = labels((here / "cells.svg").read_bytes())
    ops = [value for name, value in ran.json()["genome"].items() if ".op" in name]
    assert [label for label in drawn if "_" in label] == ops
    assert {"Normal cell", "Reduction cell"} <= set(drawn)


def test_inspect_refuses_what_it_cannot_draw(here):
    assert "ends in .svg" in refused("inspect", "--genome", "nsganet", "--svg", "cells.png")
    toy = ("--space", "toy:Toy", "--genome", '{"a": 0, "b": 0, "c": 0, "d": 0}')
    assert "no cells or phases" in refused("inspect", *toy, "--svg", "cells.svg")
    assert not list(here.iterdir())
