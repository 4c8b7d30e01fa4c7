"""Whole searches with a trainer that needs no torch."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
import yaml

import evolve
import toy
from commands import refused, run

TOY = ("search", "--space", "toy:Toy", "--executor", "inline", "--set", "evolution.population=4")


def search(**settings):
    defaults = {"space": toy.Toy, "executor": "inline", "evolution": {"population": 4}}
    return evolve.search(**defaults | {"strategy": "nsga2", "quiet": True} | settings)


@pytest.mark.parametrize("strategy", ["nsga2", "aging", "surrogate"])
def test_children_get_their_donors_blobs_and_the_rest_are_deleted(here, strategy):
    done = search(strategy=strategy, trials=60, workers=4)
    assert [trial.state for trial in done.trials] == ["complete"] * 60
    assert len({trial.key for trial in done.trials}) == 60
    children = [trial for trial in done.trials if trial.parents]
    assert len(children) > 30
    for child in children:
        donor = done.trials[child.donor]
        assert child.details["lineage"] == [*donor.details["lineage"], donor.id]
        assert child.lineage_epochs == donor.lineage_epochs + 3
        assert child.generation == 1 + max(done.trials[p].generation for p in child.parents)
        assert 0 < child.inherited <= 1
    kept = [blob.name for trial in done.trials for blob in trial.blobs.values()]
    assert sorted(kept) == done.store.names()
    assert all(trial.blobs for trial in done.front)
    assert len(kept) <= len(done.front) + 12


@pytest.mark.parametrize("settings", [{"strategy": "random"}, {"weight_init": "xavier"}])
def test_random_search_and_other_weight_inits_inherit_nothing(here, settings):
    done = search(trials=12, **settings)
    assert {(t.donor, t.inherited, t.lineage_epochs) for t in done.trials} == {(None, 0, 3)}


def test_keeping_all_blobs_changes_no_result(here):
    kept, swept = (search(trials=25, keep_blobs=keep) for keep in ("all", "needed"))
    assert [t.metrics for t in kept.trials] == [t.metrics for t in swept.trials]
    assert len(kept.store.names()) == 25 > len(swept.store.names())


@pytest.mark.parametrize("strategy", ["nsga2", "aging", "random"])
def test_a_space_that_is_used_up_ends_the_run(here, strategy):
    ran = run(*TOY, "--space", "toy:Six", "--strategy", strategy, "--workers", 4, "--out", "r")
    assert "used up after 6 trials" in ran.err
    assert len({trial.key for trial in evolve.load("r").trials}) == 6


def test_time_bounds_a_run_across_resumes(here, monkeypatch):
    monkeypatch.setenv("TOY_EPOCH_SECONDS", "0.02")
    assert "the time is up" in run(*TOY, "--strategy", "aging", "--time", "0.5s", "--out", "r").err
    before = evolve.load("r")
    assert before.seconds >= 0.5
    assert all(trial.state != "running" for trial in before.trials)
    run("resume", "r")
    assert len(evolve.load("r").trials) == len(before.trials)


def test_start_from_takes_genomes_and_an_earlier_front(here):
    first = search(trials=15)
    genome = {"a": 7, "b": 7, "c": 7, "d": 6}
    second = search(trials=20, seed=1, start_from=[genome, first.folder])
    expected = [genome, *(trial.genome for trial in first.front)]
    assert [trial.genome for trial in second.trials[: len(expected)]] == expected
    assert "cannot be 9" in refused(*TOY, "--start-from", json.dumps(genome | {"a": 9}))


def test_the_output_says_what_runs_and_what_to_type_next(here):
    ran = run(*TOY, "--strategy", "nsga2", "--trials", 8, "--out", "my run")
    assert ran.err.startswith("Searching toy:Toy with the standard preset: nsga2, 8 trials")
    assert "[8/8 " in ran.err
    assert "evolve leaderboard 'my run'" in ran.err
    assert ran.out.split()[:2] == ["id", "valid_acc"]
    assert len(ran.out.splitlines()) == 1 + len(evolve.load("my run").front)


def test_a_terminal_gets_a_live_view(here, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "TOY_EPOCH_SECONDS": "0.05"}.items():
        monkeypatch.setenv(name, value)
    shown = run(*TOY, "--strategy", "aging", "--trials", 8).err
    for part in ("/8 trials", " left", "inline-0", "The front"):
        assert part in shown
    assert "[8/8 " not in shown


def test_the_leaderboards_agree_with_each_other_and_with_optuna(here):
    done = search(trials=12, out="r")
    rows = run("leaderboard", "r", "--format", "json", "--all").json()
    assert rows == done.leaderboard(all=True)
    assert rows[0].keys() >= {
        *("id", "state", "key", "genome", "metrics", "pareto", "generation", "parents", "donor"),
        *("inherited", "epochs", "lineage_epochs", "seconds", "blobs", "error"),
    }
    assert all(Path(row["blobs"]["weights"]).is_file() for row in rows if row["pareto"])
    table = list(csv.DictReader(io.StringIO(run("leaderboard", "r", "--format", "csv").out)))
    accuracies = sorted((row["metrics"]["valid_acc"] for row in rows), reverse=True)
    assert [float(line["valid_acc"]) for line in table] == accuracies
    assert run("leaderboard", "r").out.count("*") == len(done.front)

    backend = optuna.storages.journal.JournalFileBackend("r/study.journal")
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert {trial.number for trial in study.best_trials} == {trial.id for trial in done.front}
    assert [trial.params for trial in study.trials] == [row["genome"] for row in rows]


def test_a_run_is_never_overwritten_and_resumes_after_a_move(here):
    command = (*TOY, "--strategy", "nsga2", "--trials", 8)
    run(*command, "--out", "r", "--resume")
    journal = Path("r/study.journal").read_bytes()
    assert "--resume" in refused(*command, "--out", "r")
    assert "seed is 1 but was 0" in refused(*command, "--out", "r", "--resume", "--seed", 1)
    assert Path("r/study.journal").read_bytes() == journal

    shutil.move("r", "moved")
    run(*command, "--out", "moved", "--resume")
    run("resume", "moved", "--trials", 14)
    trials = evolve.load("moved").trials
    assert len(trials) == 14
    assert all(trial.details["lineage"] for trial in trials[8:])


def test_a_run_does_not_resume_in_a_space_that_has_lost_its_genomes(here, monkeypatch):
    search(trials=6, out="r")
    monkeypatch.setattr(toy.Toy, "genes", toy.Six.genes)
    assert "has changed" in refused("resume", "r", "--trials", 8)


def test_a_newer_format_and_a_missing_run_are_explained(here):
    search(trials=1, out="runs/a")
    assert "Did you mean runs/a" in refused("leaderboard", "runs")
    Path("runs/a/evolve.json").write_text('{"format": 99}')
    assert "Upgrade evolve" in refused("leaderboard", "runs/a")


def test_a_dry_run_writes_nothing_and_prints_a_config(here):
    printed = run(*TOY, "--trials", 3, "--strategy", "aging", "--dry-run").out
    assert not list(here.iterdir())
    assert yaml.safe_load(printed)["evolution"]["population"] == 4
    Path("again.yaml").write_text(printed)
    assert len(evolve.search("again.yaml", quiet=True).trials) == 3


def test_the_controller_loads_no_heavy_library(here):
    script = (
        "import sys, evolve, evolve.cli; light = set(sys.modules);"
        "evolve.search(space='toy:Toy', executor='inline', trials=2);"
        "assert not light & {'optuna', 'numpy', 'pydantic'};"
        "assert not sys.modules.keys() & {'torch', 'ray', 'wandb', 'google.cloud.storage'}"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
