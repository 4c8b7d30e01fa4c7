import csv
import io
import math
import shutil
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

import evolve
import toy
from commands import refused, run, started, until
from evolve.reporting.retrained import agreement
from training import TINY, TINY_FLAGS, digits_folder


@pytest.fixture
def photos(here):
    return digits_folder(here / "photos", train=30, test=10)


def searched(photos, **settings):
    base = TINY | {"dataset": photos, "batch_size": 12, "executor": "inline", "strategy": "random"}
    return evolve.search(base | {"trials": 2} | settings, out="r", quiet=True)


@pytest.mark.slow
def test_retraining_reports_mean_and_spread_and_alone_reads_the_test_split(photos):
    Path("photos/test/one/broken.png").write_bytes(b"not a picture")
    done = searched(photos, genes={"train.epochs": [1, 2]}, confirm=True, confirm_epochs=1)
    command = ("retrain", "r", "--trial", 0, "--trial", 1, "--seeds", 2, "--epochs", 3)
    assert "broken.png" in refused(*command)
    Path("photos/test/one/broken.png").unlink()

    summary = run(*command, "--format", "json").json()
    child = evolve.load(summary["run"])
    assert child.folder.parent == Path("r")
    assert {(trial.lineage_epochs, trial.inherited) for trial in child.trials} == {(3, 0)}
    for row in summary["trials"]:
        losses = [child.trials[number].metrics["test_loss"] for number in row["retrained"]]
        assert row["mean"]["test_loss"] == statistics.mean(losses)
        assert row["std"]["test_loss"] == statistics.stdev(losses) > 0
        assert row["search"]["valid_acc"] == done.trials[row["trial"]].metrics["valid_acc"]
    assert summary["agreement"]["pairs"] == 1
    assert [objective.name for objective in child.objectives] == ["valid_acc", "flops"]
    assert evolve.load("r").leaderboard(all=True) == done.leaderboard(all=True)

    again = run(*command)
    assert "with 4 trials finished" in again.err
    assert "test_acc" in again.out
    run("export", child.folder, "--trial", 3, "--out", "m")
    assert evolve.load_model("m").card.metrics["test_acc"] == child.trials[3].metrics["test_acc"]


@pytest.mark.slow
def test_onward_retraining_keeps_the_split_can_grow_a_network_and_outlives_its_search(photos):
    best = searched(photos, trials=1, epochs=6).best
    bigger = ("--init-channels", 6, "--layers", 4, "--set", "network.auxiliary=true", "--epochs", 1)
    for other in ("data.valid_share=0.5", "data.limit=20", "data.folds=2"):
        assert "validation split of r" in refused("retrain", "r", "--onward", "--set", other)
    run("retrain", "r", "--onward", *bigger, "--out", "onward")
    run("retrain", "r", *bigger, "--out", "scratch")
    onward, scratch = (evolve.load(name).best for name in ("onward", "scratch"))
    assert (onward.lineage_epochs, scratch.lineage_epochs) == (7, 1)
    assert 0 < onward.inherited < 1
    assert onward.metrics["flops"] == scratch.metrics["flops"] > best.metrics["flops"]
    assert onward.metrics["train_loss"] < scratch.metrics["train_loss"]
    shutil.rmtree("r")
    assert "retrained valid_acc" in run("resume", "onward").out


@pytest.mark.slow
def test_a_killed_retraining_goes_on_from_its_last_epoch(photos):
    searched(photos, trials=1)
    command = ("retrain", "r", "--epochs", 25, "--executor", "inline")
    with started(*command, "--out", "cut", log="log"):
        until(
            lambda: (
                Path("cut/study.journal").exists()
                and [t for t in evolve.load("cut").trials if t.checkpoint]
            )
        )
    assert evolve.load("cut").trials[0].state == "running"
    for out in ("cut", "whole"):
        run(*command, "--out", out)
    cut, whole = (evolve.load(out).trials[0] for out in ("cut", "whole"))
    assert cut.attempt == 1
    assert (cut.curves, cut.metrics) == (whole.curves, whole.metrics)


@pytest.mark.slow
def test_confirm_shows_from_scratch_scores_beside_the_searchs(here):
    flags = ("--executor", "inline", "--trials", 4, "--set", "evolution.population=2")
    ran = run("search", *TINY_FLAGS, *flags, "--confirm", "--out", "r")
    assert ran.out.split()[:4] == ["id", "valid_acc", "±", "confirmed"]
    rows = run("leaderboard", "r", "--format", "json").json()
    assert [row["confirmed"] is not None for row in rows] == [row["pareto"] for row in rows]
    confirmed = [row["confirmed"] for row in rows if row["pareto"]]
    assert len({scores["epochs"] for scores in confirmed}) == 1
    assert not [name for name in confirmed[0] if name.startswith("test")]
    share, count = rows[0]["metrics"]["valid_acc"] / 100, evolve.load("r").data.valid_size
    assert rows[0]["valid_acc_se"] == pytest.approx(
        100 * math.sqrt(share * (1 - share) / count), abs=1e-3
    )
    table = next(csv.DictReader(io.StringIO(run("leaderboard", "r", "--format", "csv").out)))
    assert float(table["confirmed.valid_acc"]) == confirmed[0]["valid_acc"]

    shutil.rmtree(next(here.glob("r/confirm-*")))  # as after resuming from a bucket
    assert run("resume", "r").out == ran.out
    assert not list(here.glob("r/confirm-*"))


def test_only_networks_can_be_retrained_or_exported(here):
    evolve.search(space=toy.Toy, executor="inline", trials=1, out="r")
    assert "built-in trainer" in refused("retrain", "r")
    assert "built-in trainer" in refused("export", "r", "--out", "m")
    assert "Remove --confirm" in refused("resume", "r", "--confirm")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=9))
def test_agreement_is_kendalls_tau(scores):
    expected = kendalltau(*zip(*scores, strict=True)).statistic
    found = agreement(scores)["kendall_tau"]
    assert found is None if math.isnan(expected) else found == pytest.approx(expected)
