"""W&B's real client, offline or against a server that fails."""

import io
import json
import math
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from pathlib import Path

import psutil
import pytest
import wandb
from hypothesis import given
from hypothesis import strategies as st

import evolve
from commands import alive, refused, run, until
from evolve.control.observer import Observer
from evolve.core import Categorical, Space
from evolve.reporting.hypervolume import Scale, hypervolume_curve
from evolve.reporting.terminal import progress_display
from evolve.reporting.wandb import process
from evolve.reporting.wandb.process import Project
from evolve.reporting.wandb.publisher import Publisher
from evolve.reporting.wandb.sender import describe
from evolve.reporting.wandb.summary import leaderboard_columns
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve.workflows.running.launch import launch
from wandb_files import offline_runs

KEY = "k3y-" + "z" * 40
TOY = ("--space", "toy:Toy", "--strategy", "aging", "--executor", "inline", "--workers", 1)
TOY += ("--set", "evolution.population=4", "--out", "run")


@pytest.fixture(autouse=True)
def with_a_key(here, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.delenv("WANDB_DIR", raising=False)


def holding_the_key(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if KEY.encode() in path.read_bytes()]


def split(runs):
    (summary,) = (logged for logged in runs.values() if logged.run.job_type == "summary")
    trials = [logged for logged in runs.values() if logged is not summary]
    return summary, sorted(trials, key=lambda logged: logged.summary["trial/id"])


def assert_equal_to_the_leaderboard(runs):
    rows = run("leaderboard", "run", "--format", "json", "--all").json()
    found, (summary, trials) = evolve.load("run"), split(runs)
    assert {logged.run.run_group for logged in runs.values()} == {found.id}
    for row, trial, logged, shown in zip(
        rows, found.trials, trials, summary.table("leaderboard"), strict=True
    ):
        assert logged.config == row["genome"]
        assert {name: logged.curve(name) for name in trial.curves} == trial.curves
        assert row["metrics"].items() <= logged.summary.items()
        assert logged.summary["trial/lineage_epochs"] == row["lineage_epochs"]
        assert (list(logged.run.tags), logged.exit_code) == ([row["state"]], 0)
        flat = ("id", "state", "pareto", "generation", "lineage_epochs", "donor", "error")
        expected = {name: row[name] for name in flat} | row["metrics"]
        expected |= {f"genome.{name}": value for name, value in row["genome"].items()}
        expected["blobs.weights"] = row["blobs"].get("weights")
        expected["parents"] = json.dumps(row["parents"])
        assert {name: shown[name] for name in expected} == expected
    assert summary.table("front_table") == [
        {"trial/id": t.id, "valid_acc": t.metrics["valid_acc"], "flops": t.metrics["flops"]}
        for t in found.front
    ]
    steps = summary.curve("_step")
    assert steps == sorted(set(steps))
    assert summary.curve("trials") == list(range(1, len(rows) + 1))
    assert summary.curve("best/valid_acc")[-1] == found.best.metrics["valid_acc"]
    return found, summary, trials


@pytest.mark.slow
def test_a_search_is_logged_and_a_resumed_one_continues_the_same_runs(here, monkeypatch):
    (here / "config-defaults.yaml").write_text("stray:\n  value: 1\n")
    monkeypatch.setenv("WANDB_SWEEP_ID", "another")
    first = run("search", *TOY, "--trials", 4, "--wandb", "team/nas")
    assert f"writes to {here / 'run' / 'wandb'}" in first.err
    second = run("resume", "run", "--trials", 11)
    assert "publish" not in first.err + second.err

    runs = offline_runs("run")
    found, summary, trials = assert_equal_to_the_leaderboard(runs)
    assert (len(summary.folders), [len(logged.folders) for logged in trials]) == (2, [1] * 11)
    where = {(r.run.entity, r.run.project, r.run.sweep_id) for r in runs.values()}
    assert where == {("team", "nas", "")}
    curve = hypervolume_curve(found.trials, Scale.of(found.trials[:4], found.objectives))
    assert summary.curve("hypervolume") == [step.hypervolume for step in curve]
    assert summary.curve("seconds") == [step.seconds for step in curve]
    assert not holding_the_key(here)


@pytest.mark.slow
def test_a_finished_search_is_published_later(here, monkeypatch):
    run("search", *TOY, "--trials", 10)
    assert "--wandb" in refused("publish", "run")
    monkeypatch.setenv("WANDB_DIR", "elsewhere")
    assert "Published 10 trials" in run("publish", "run", "--wandb", "nas").err
    assert_equal_to_the_leaderboard(offline_runs("elsewhere"))


@pytest.mark.slow
def test_a_server_that_never_answers_neither_stalls_nor_fails_a_search(here, monkeypatch):
    monkeypatch.setattr(process, "_BRIEF_SECONDS", 0)
    before, children = set(psutil.Process().children(recursive=True)), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_BASE_URL", url)
        monkeypatch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", url)
        server.settimeout(240)

        class Hang(Observer):
            def finished(self, trial, status):
                if trial.id == 0:  # the other trials run while W&B waits for its answer
                    self.connection, _ = server.accept()
                    children.extend(set(psutil.Process().children(recursive=True)) - before)

        settings = {"space": "toy:Toy", "strategy": "random", "executor": "inline", "trials": 5}
        said = io.StringIO()
        with redirect_stderr(said):
            given = Overrides().add(settings | {"out": "my run", "wandb": "nas"})
            found = launch(make_plan, given, observers=[progress_display(), Hang()])
    assert "Finished: 5 trials are done" in said.getvalue()
    assert "evolve publish 'my run' --wandb nas" in said.getvalue()
    assert len(children) >= 2
    until(lambda: not alive(children))
    assert KEY not in said.getvalue()
    assert not holding_the_key(found.folder)


@pytest.mark.slow
def test_publishing_without_a_key_says_how_to_log_in(monkeypatch):
    run("search", *TOY, "--trials", 1)
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("WANDB_MODE", "online")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        assert "wandb login" in run("publish", "run", "--wandb", "nas", code=1).err


class Sweep(Space):
    genes = (Categorical("model.head", [{"sizes": [8, 4], "norm": None}, "none", 3, [1, 2]]),)
    objectives = ("eval/top.1:max",)


def script(job, context):
    if job.genome["model.head"] == 3:
        raise ValueError("three heads")
    long = job.genome["model.head"] == "none"
    for step in range(1200 if long else 2):
        context.report({"train/loss": math.nan if step == 1 else step / 8})
    context.report({"eval/top.1": job.trial + 0.5, "state": 7, "_step": 40, "größe": 1})


@pytest.fixture
def publisher():
    """Makes publishers in this process, which spares the imports."""
    yield lambda found: Publisher(found, Project.parse("nas"), lambda **_: None)
    wandb.teardown()


@pytest.mark.slow
def test_a_sweep_with_its_own_names_and_a_later_confirmation(publisher, monkeypatch):
    found = evolve.search(
        space=Sweep, trainer=script, strategy="grid", executor="inline", out="run", quiet=True
    )
    sending = publisher(found)
    sending.update_summary()
    assert sending.send_some_trials() == 0
    with pytest.raises(evolve.RunError, match="another process"):
        publisher(found).send_some_trials()
    rows = [
        row | {"confirmed": {"acc": 9.5} if row["id"] else None} for row in found.leaderboard(1)
    ]
    monkeypatch.setattr(found, "leaderboard", lambda all: rows)
    sending.finish_summary(settled=True)

    summary, trials = split(offline_runs("run"))
    assert [logged.config for logged in trials] == [trial.genome for trial in found.trials]
    by_head = {str(logged.config["model.head"]): logged for logged in trials}
    losses = by_head["none"].curve("train/loss")
    assert math.isnan(losses.pop(1))
    assert losses == [step / 8 for step in range(1200) if step != 1]
    assert by_head["none"].curve("metrics/_step") == [40]
    assert (by_head["3"].exit_code, by_head["none"].summary["größe"]) == (1, 1)
    table = summary.table("leaderboard")
    assert len(summary.curve("leaderboard")) == 2
    assert [row["confirmed.acc"] for row in table] == [None, 9.5, 9.5, 9.5]
    assert [row["error"] for row in table if row["state"] == "failed"] == [
        "ValueError: three heads"
    ]
    assert {row["metrics.state"] for row in table} == {7, None}
    assert summary.table("front_table") == [{"trial/id": 3, "eval/top_1": 3.5}]


JSON = st.sampled_from([None, True, 0, 2.5, "", "a", [], [1], ["a", 1], {}, {"a": 1}])
NAMED = st.dictionaries(st.sampled_from(["id", "genome.a", "metrics.id", "a", ""]), JSON)


@given(st.lists(st.tuples(NAMED, NAMED), min_size=1, max_size=4))
def test_any_rows_make_a_table_that_wandb_takes_and_no_value_is_lost(groups):
    rows = [{"id": n, "metrics": m, "genome": g} for n, (m, g) in enumerate(groups)]
    columns = leaderboard_columns(rows)
    wandb.Table(columns=list(columns), data=list(map(list, zip(*columns.values(), strict=True))))
    given_values = [value for pair in groups for group in pair for value in group.values()]
    cells = [cell for name, column in columns.items() if name != "id" for cell in column]
    assert sum(cell is not None for cell in cells) == sum(v is not None for v in given_values)


def test_an_error_is_told_without_credentials():
    told = describe(OSError(f"GET https://me:pa55@wandb.example/x with {KEY} or {'ab12' * 10}"))
    assert told == "OSError: GET https://…wandb.example/x with … or …"


@pytest.mark.parametrize("project", ["a/b/c", "/nas", "team/", "what?", " ", "x" * 129])
def test_a_bad_project_is_refused_before_the_run_is_made(here, project):
    assert "ENTITY/PROJECT" in refused("search", *TOY, "--wandb", project)
    assert not (here / "run").exists()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert 'pip install ".[wandb]"' in refused("search", *TOY, "--wandb", "nas")


def test_running_trials_curves_are_on_the_summary():
    looping = {"space": "toy:Acts", "start_from": [{"act": "loop"}], "executor": "inline"}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(evolve.search, **looping, trials=1, out="run", quiet=True)
        until(
            lambda: (
                Path("run/status.json").exists() and "2, 3" in Path("run/status.json").read_text()
            )
        )
        live = evolve.load("run")
        evolve.stop("run")
    publisher = Publisher(live, Project.parse("p"), lambda **news: None)
    publisher.update_summary()
    publisher.finish_summary(settled=False)
    wandb.teardown()
    (summary,) = offline_runs("run").values()
    latest = len(live.trials[0].curves["valid_acc"])
    assert latest >= 3
    assert list(summary.table("running_table")[-1].values()) == [latest, "trial-0", latest]
