"""A run that release 0.1 stored keeps the split, geometry and objective that it began with.

That release made the fixture, from data that today's rules would split, resize, decode and score
differently or refuse. Only the journal's provenance and absolute paths were then taken out.
"""

import csv
import shutil
from pathlib import Path

import pytest

import evolve
from commands import run
from evolve.files.text import read_text
from evolve_trainers import data
from specimens import refusal

FIXTURE = Path(__file__).parents[2] / "fixtures" / "first-data-rules"


@pytest.fixture
def stored(here):
    shutil.copytree(FIXTURE, here, dirs_exist_ok=True)
    return evolve.load("run")


def test_a_stored_run_reads_its_data_as_it_did(stored):
    assert "data.unlisted" in refusal("data")
    info = data.describe(stored.settings)
    for name in ("fingerprint", "input_shape", "mean", "std", "resize", "reader"):
        assert getattr(info, name) == getattr(stored.data, name)


@pytest.mark.slow
def test_a_stored_run_resumes_twice_and_retrains_with_its_split_and_objective(stored):
    for trials in (2, 3):
        run("resume", "run", "--trials", trials)
    run("retrain", "run", "--epochs", 1, "--trial", 0, "--out", "again")
    assert [trial.state for trial in evolve.load("run").trials] == ["complete"] * 3
    for later in map(evolve.load, ("run", "again")):
        assert (later.data.fingerprint, later.data.resize) == (stored.data.fingerprint, "crop")
        assert later.objectives == stored.objectives


@pytest.mark.slow
def test_a_stored_model_predicts_what_it_did(stored):
    def shares(file):
        rows = csv.DictReader(Path(file).read_text().splitlines())
        return {row["file"]: float(row["p(dent)"]) for row in rows if "." in row["file"]}

    run("predict", "model", "data", "--out", "now.csv")
    assert shares("now.csv") == pytest.approx(shares("predictions.csv"), abs=1e-4)


def test_a_stored_run_reads_a_garbled_table_as_it_did(stored):
    Path("a.csv").write_bytes("кот, слон\n".encode() + b"\xff\n")
    garbled = "ÐºÐ¾Ñ\u201a, Ñ\ufffdÐ»Ð¾Ð½\nÿ\n"
    assert read_text(Path("a.csv"), 100, stored.settings.data.encoding) == garbled
