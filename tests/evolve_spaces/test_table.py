"""A benchmark table as a space."""

import subprocess
import sys

import numpy as np
import pytest

from evolve.core import Categorical, Ordered
from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_spaces.table import TableSpace

TABLE = """\
x_op,x_width,x_lr,note,test_acc,valid_acc,flops,params
none,16,0.1,first,70,71.5,100,10
conv,8,0.01,,80,,400,40
conv,16,0.1,best,90,91.5,800,80
"""
BEST = {"x_op": "conv", "x_width": 16, "x_lr": 0.1}


@pytest.fixture
def load(tmp_path):
    def load(text=TABLE, **settings):
        (tmp_path / "table.csv").write_text(text)
        return TableSpace(Settings(space=f"table:{tmp_path / 'table.csv'}", **settings))

    return load


def test_columns_become_genes_metrics_and_costs(load):
    space = load()
    assert space.genes == (
        Categorical("x_op", ["conv", "none"]),
        Ordered("x_width", [8, 16]),
        Ordered("x_lr", [0.01, 0.1]),
    )
    assert type(space.genes[1].values[0]) is int
    assert space.metrics == ("test_acc", "valid_acc", "flops", "params")
    assert space.cost(BEST) == {"flops": 800, "params": 80}
    assert space.row(BEST) == {"test_acc": 90, "valid_acc": 91.5, "flops": 800, "params": 80}


def test_a_word_among_a_genes_numbers_is_pointed_out(load, caplog):
    space = load("x_lr,x_op,loss\n0.1,conv,1\n0.2,pool,2\nO.3,3,3\n")

    assert not space.genes[0].ordered
    assert len(caplog.messages) == 1
    assert "line 4: 'O.3' is no number, so the values of 'x_lr' have no order" in caplog.text


def test_an_empty_cell_is_an_absent_metric(load):
    assert "valid_acc" not in load().row({"x_op": "conv", "x_width": 8, "x_lr": 0.01})


def test_a_cost_with_gaps_is_not_known_in_advance(load):
    assert load(TABLE.replace(",400,", ",,")).cost(BEST) == {"params": 80}


def test_only_the_rows_are_genomes(load):
    space, rng = load(), np.random.default_rng(0)
    rows = list(space.genomes())
    samples = [space.sample(rng) for _ in range(50)]

    assert space.size() == len(rows) == 3
    assert all(map(space.valid, rows))
    assert not space.valid({**BEST, "x_width": 8})
    assert {str(genome) for genome in samples} == {str(genome) for genome in rows}


@pytest.mark.parametrize(
    ("columns", "objectives"),
    [
        ("test_acc,valid_acc,params,flops", ("valid_acc", "flops")),
        ("train_seconds,params,valid_mse,valid_mse_s0", ("valid_mse", "params")),
        ("a,b,c,test_acc", ("test_acc",)),
    ],
)
def test_default_objectives(load, columns, objectives):
    assert load(f"x_a,{columns}\n1,2,3,4,5\n").objectives == objectives


def test_named_objectives_need_no_telling_column(load):
    assert load("x_a,merit\n1,2\n", objectives="merit:max").objectives == ("merit:max",)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("a,loss\n1,2\n", {}, "has no genes"),
        ("x_a,merit\n1,2\n", {}, "--objectives NAME:min .* merit"),
        ("x_a,loss\n1,2\n,3\n", {}, "line 3: the gene 'x_a' is empty"),
        ("x_a,loss\n1,2\n#DIV/0!,3\n", {}, "line 3: the gene 'x_a' is '#DIV/0!'"),
        ("x_a,loss\n1,2\nTotal,2\n", {}, "line 3: 'Total' marks a row of totals"),
        ("x_a,loss\n1,2\n2,2\n1.0,3\n", {}, "line 4: .* those of line 2"),
        ("x_a,loss\n1,2\n2,3\n3,oops\n", {}, "line 4: 'oops' in the column 'loss'"),
        ("x_a,loss\n1,2\n", {"max_flops": 5}, "drop --max-flops"),
    ],
)
def test_faults_are_explained(load, text, settings, message):
    with pytest.raises(UsageError, match=message):
        load(text, **settings)


def test_loads_no_torch(load):
    code = (
        "import sys; from evolve.settings import Settings; import evolve_spaces.table as t;"
        "t.TableSpace(Settings(space=sys.argv[1])); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, load().settings.space]).returncode == 0
