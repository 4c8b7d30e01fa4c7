"""Strategies, limits, tables and early stopping, through the command and the real controller."""

import gzip
import itertools
import subprocess
import sys

import optuna
import pytest

import evolve
from commands import refused, run
from evolve.errors import UsageError
from evolve.strategies import Proposal, Strategy

TOY = ("--space", "toy:Toy", "--executor", "inline")
ROWS = {
    (op, width, depth): {
        "valid_acc": 60 + 10 * (op == "conv") + width / 4 + depth,
        "flops": 25_000 * width * depth + (op == "conv"),
        "params": 100_000 * (width + depth),
    }
    for op, width, depth in itertools.product(["conv", "none"], [4, 8, 12, 20], [1, 2, 3, 5])
    if (width + depth + len(op) + (op == "conv")) % 3  # a third of the combinations are missing
}
SIZES = ["1.5M", "1.5e6", "1500000"]


@pytest.fixture
def table(here):
    lines = ["x_op,x_width,x_depth,valid_acc,flops,params"]
    lines += [",".join(map(str, (*genes, *row.values()))) for genes, row in ROWS.items()]
    (here / "bench.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    return "table:bench.csv.gz"


def search(*arguments, out="run"):
    run("search", *arguments, "--out", out)
    return run("leaderboard", out, "--format", "json", "--all").json()


def genes_of(rows):
    return [tuple(row["genome"].values()) for row in rows]


@pytest.mark.parametrize(
    "strategy",
    [
        *("surrogate", "nsga2", "aging", "random", "grid", "optuna:tpe", "optuna:nsga2"),
        pytest.param("optuna:gp", marks=pytest.mark.slow),
    ],
)
def test_a_table_with_gaps_is_replayed_row_by_row_until_it_is_used_up(table, strategy):
    limit = ("--max-params", "1.4M") if strategy == "optuna:gp" else ()  # its proposals are slow
    rows = search("--space", table, "--strategy", strategy, "--set=evolution.population=4", *limit)

    admitted = {genes: row for genes, row in ROWS.items() if not limit or row["params"] <= 1.4e6}
    assert len(rows) == len(admitted) > 11
    assert dict(zip(genes_of(rows), (row["metrics"] for row in rows), strict=True)) == admitted


@pytest.mark.slow
def test_a_table_is_searched_without_importing_torch(table):
    command = ["-X", "importtime", "-m", "evolve", "search", "--space", table, "--out", "run"]
    ran = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "ray", "wandb"}
    assert f"the space is used up after {len(ROWS)} trials" in ran.stderr


def test_a_row_without_a_score_fails_alone(here):
    (here / "t.csv").write_text("x_a,loss\n1,0.5\n2,\n3,0.7\n")
    rows = search("--space", "table:t.csv", "--strategy", "grid")
    assert [row["state"] for row in rows] == ["complete", "failed", "complete"]
    assert "loss" in rows[1]["error"]


def test_a_table_that_lost_a_tried_row_is_refused_on_resume(here):
    lines = [f"{a},{b},{a + b},{20 - a - b}" for a in range(5) for b in range(5)]
    (here / "t.csv").write_text("\n".join(["x_a,x_b,loss,flops", *lines]))
    a, b = genes_of(search("--space", "table:t.csv", "--trials", 11))[0]
    del lines[5 * a + b]
    (here / "t.csv").write_text("\n".join(["x_a,x_b,loss,flops", *lines]))
    assert "put the original back" in refused("resume", "run", "--trials", 12)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("cost", ["flops", "params"])
def test_exactly_the_genomes_within_a_limit_are_tried(table, cost, size):
    rows = search("--space", table, f"--max-{cost}", size, "--strategy", "random")
    assert set(genes_of(rows)) == {genes for genes, row in ROWS.items() if row[cost] <= 1_500_000}
    assert len(rows) < len(ROWS)


def test_a_limit_that_nothing_meets_names_the_smallest_cost(table, here):
    smallest = min(row["flops"] for row in ROWS.values())
    message = refused("search", "--space", table, "--max-flops", "50k", "--out", "run")
    assert f"--max-flops 50,000: the smallest found has {smallest:,} flops" in message
    assert not (here / "run").exists()


@pytest.mark.parametrize("size", ["lots", "-5", "0", "1,5M", "nan"])
def test_a_limit_that_is_no_size_is_refused(table, size):
    assert "max_flops cannot be" in refused("search", "--space", table, f"--max-flops={size}")


def test_a_grid_goes_in_order_across_a_resume(here):
    search("--space", "toy:Six", "--executor", "inline", "--strategy", "grid", "--trials", 4)
    run("resume", "run", "--trials", 100)
    genomes = [trial.genome for trial in evolve.load("run").trials]
    assert [(g["a"], g["b"]) for g in genomes] == list(itertools.product(range(3), range(2)))


@pytest.mark.parametrize("strategy", ["optuna:tpe", "optuna:nsga2"])
def test_optuna_inherits_and_resumes_as_if_unbroken(here, strategy):
    options = (*TOY, "--strategy", strategy, "--set", "evolution.population=4")
    unbroken = search(*options, "--trials", 16, out="unbroken")
    search(*options, "--trials", 13)
    resumed = search(*options, "--trials", 16, "--resume")

    assert [row["metrics"] for row in resumed] == [row["metrics"] for row in unbroken]
    assert genes_of(resumed) == genes_of(unbroken)
    assert all(row["donor"] is not None for row in resumed[10:])


def test_a_sampler_object_chooses_the_genomes_and_must_be_passed_again(here):
    def sampler():
        return optuna.samplers.PartialFixedSampler({"a": 5}, optuna.samplers.RandomSampler(0))

    options = {"space": "toy:Toy", "executor": "inline", "out": "run", "quiet": True}
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        first, second = sampler(), sampler()
    evolve.search(strategy=first, trials=4, **options)
    with pytest.raises(UsageError, match="pass one again"):
        evolve.search(trials=8, resume=True, **options)
    trials = evolve.search(strategy=second, trials=8, resume=True, **options).trials

    assert len({trial.key for trial in trials}) == 8
    assert {trial.genome["a"] for trial in trials} == {5}


def test_a_strategy_of_ones_own(here):
    class Diagonal(Strategy):
        def propose(self, history, rng):
            return Proposal(dict.fromkeys("abcd", len(history))) if len(history) < 3 else None

    done = evolve.search(space="toy:Toy", strategy=Diagonal, executor="inline", quiet=True)
    assert [trial.metrics["flops"] for trial in done.trials] == [10, 14, 18]


@pytest.mark.parametrize(
    "where", [("--executor", "inline"), pytest.param(("--workers", 2), marks=pytest.mark.slow)]
)
def test_early_stopping_prunes_dominated_trials_and_keeps_the_front(here, where):
    options = ("--space", "toy:Toy", "--strategy", "random", "--trials", 40)
    full = search(*options, "--executor", "inline", out="full")
    rows = search(*options, *where, "--set", "early_stopping=true")

    pruned = [row for row in rows if row["state"] == "pruned"]
    assert {row["state"] for row in full} == {"complete"}
    assert len(rows) == 40 and len(pruned) >= 10
    assert all(row["epochs"] == 2 and not row["blobs"] and not row["pareto"] for row in pruned)
    assert [row["pareto"] for row in rows] == [row["pareto"] for row in full]
