"""What an earlier version stored opens whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import evolve
from commands import run

FORMATS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))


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


@pytest.mark.slow
def test_a_retraining_goes_on_in_the_folder_that_the_first_release_named(here):
    shutil.copytree(FORMATS[0] / "run", "run")
    run("retrain", "run", "--epochs", 1, "--trial", 0, "--executor", "inline")
    assert [folder.name for folder in Path("run").glob("retrain-*")] == ["retrain-be775c"]


def test_a_model_computes_what_it_did(expected):
    run("export", "run", "--out", "again")
    images = torch.linspace(0, 1, 128).view(2, 1, 8, 8)
    for folder in ("model", "again"):
        logits = evolve.load_model(folder)(images)
        torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=1e-3, atol=1e-3)
