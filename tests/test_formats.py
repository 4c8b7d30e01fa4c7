"""What an earlier version stored opens whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import evolve
from commands import run
from evolve.runs.migrations import migrate_settings
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.workflows.planning.carried_settings import with_carried_settings
from replay import write_table

FORMATS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))
DEADLINES = Path(__file__).parent / "fixtures" / "deadline-0.1"


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def expected(request, here):
    shutil.copytree(request.param, here, dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_a_run_reads_as_it_did(expected):
    rows = run("leaderboard", "run", "--all", "--format", "json").json()
    for row, then in zip(rows, expected["leaderboard"], strict=True):
        row["blobs"] = {name: Path(path).name for name, path in row["blobs"].items()}
        assert {key: row[key] for key in then} == then


@pytest.mark.slow
def test_a_run_resumes_from_its_checkpoint_and_its_weights(expected):
    interrupted = evolve.load("run").trials[-1]
    assert interrupted.checkpoint
    run("resume", "run", "--trials", interrupted.id + 2)
    *_, resumed, child = evolve.load("run").trials
    assert resumed.curves["train_loss"] == pytest.approx(expected["train_loss"], rel=0.02)
    assert child.inherited > 0
    assert "blob_errors" not in resumed.details | child.details


@pytest.fixture(params=["timed", "screening"])
def deadline(request, here):
    """A search to a deadline as release 0.1 stored it, in the folder `run`."""
    shutil.copytree(DEADLINES / request.param, "run")
    return json.loads((DEADLINES / "expected.json").read_text())[request.param]


def test_a_search_to_a_deadline_lists_and_exports_as_it_did(deadline):
    rows = run("leaderboard", "run", "--format", "json").json()
    assert len(rows) == deadline["trials"]
    assert deadline["front"].items() <= {str(row["id"]): row["metrics"] for row in rows}.items()
    assert evolve.load("run").best.id == deadline["best"]
    run("export", "run", "--out", "model")
    logits = evolve.load_model("model")(torch.linspace(0, 1, 128).view(2, 1, 8, 8))
    torch.testing.assert_close(logits, torch.tensor(deadline["logits"]), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_search_to_a_deadline_goes_on_from_its_weights(deadline):
    before = evolve.load("run")
    run("resume", "run", "--time", "1h", "--trials", deadline["trials"] + 3)
    after = evolve.load("run")
    assert after.data == before.data
    assert after.trials[: deadline["trials"]][-1].metrics == before.trials[-1].metrics
    added = after.trials[deadline["trials"] :]
    assert added
    assert {(trial.state, trial.details.get("blob_errors")) for trial in added} == {
        ("complete", None)
    }


@pytest.mark.parametrize(("given", "rule"), [({}, "ignore"), ({"dataset": "other"}, None)])
def test_a_run_from_an_old_one_keeps_its_data_rules_only_for_the_same_data(given, rule):
    carried = with_carried_settings(Overrides().add({"from": DEADLINES / "timed"} | given)).carried
    assert (carried.get("data.duplicates"), carried["data.limit"]) == (rule, 200)


def test_a_retraining_that_the_last_release_began_is_found_again(here):
    shutil.copytree(DEADLINES / "timed", "run")
    again = evolve.retrain("run", [9], epochs=1)
    assert [again.folder] == list(Path("run").glob("retrain-*")) == [Path("run/retrain-dace8f")]
    assert (again.settings.strategy, len(again.trials)) == ("retraining", 1)


def test_a_sweeps_stored_hyperband_and_trainer_take_their_present_form():
    stored = {
        "trainer": "evolve.sweeps.function:FunctionTrainer",
        "sweep": {"bands": [2], "eta": 4},
    }
    settings = Settings.model_validate(migrate_settings(stored, data=None))
    stopping = settings.early_stopping
    assert (stopping.enabled, stopping.bands, stopping.reduction) == (True, (2,), 4)
    assert settings.trainer == "function"


@pytest.mark.parametrize("strategy", ["surrogate", "nsga2", "aging", "random"])
def test_a_seeded_search_of_a_table_proposes_what_the_last_release_did(here, strategy):
    settings = {"strategy": strategy, "seed": 3, "workers": 1, "evolution.population": 8}
    found = evolve.search(settings, space=f"table:{write_table(here / 't.csv')}", trials=40)
    expected = json.loads((DEADLINES.parent / "proposals-0.1.json").read_text())[strategy]
    assert ["".join(trial.genome.values()) for trial in found.trials] == expected.split()


def test_a_model_computes_what_it_did(expected):
    run("export", "run", "--out", "again")
    images = torch.linspace(0, 1, 128).view(2, 1, 8, 8)
    for folder in ("model", "again"):
        logits = evolve.load_model(folder)(images)
        torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=1e-3, atol=1e-3)
