"""A full disk, a copied run and a killed start lose no weights and leave no rubbish."""

import errno
import os
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

import evolve
import toy
from commands import run
from evolve.blobs import FolderStore
from pages import TOY

pytestmark = pytest.mark.usefixtures("here")
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def weights_of_front(folder):
    found = evolve.load(folder)
    return {trial.id: found.store.get(trial.blobs["weights"]) for trial in found.front}


def test_a_disk_that_fills_while_weights_are_stored_stops_the_run_and_a_resume_ends_it():
    whole = evolve.search(**TOY, strategy="aging", trials=6, out="whole")
    evolve.search(**TOY, strategy="aging", trials=3, out="run")
    with patch.object(FolderStore, "write", side_effect=FULL):
        said = run("resume", "run", "--trials", 6, code=1).err
    assert "weights of trial 3 could not be stored" in said
    assert said.endswith("evolve resume run\n")
    assert [trial.state for trial in evolve.load("run").trials] == ["complete"] * 3 + ["running"]

    run("resume", "run")
    assert [t.metrics for t in evolve.load("run").trials] == [t.metrics for t in whole.trials]
    assert weights_of_front("run") == weights_of_front("whole")


def test_a_trial_that_finds_the_disk_full_fails_only_after_its_retries():
    def train(job, context):
        if job.trial == 1:
            raise FULL
        return toy.train(job, context)

    settings = TOY | {"trainer": train, "trials": 2, "retries": 1, "out": "run", "resume": True}
    with pytest.raises(evolve.RunError, match="Trial 1 found a disk full"):
        evolve.search(**settings)
    assert evolve.load("run").trials[1].state == "running"
    assert evolve.search(**settings).trials[1].state == "failed"


def test_a_run_with_shared_blobs_and_its_copy_go_on_without_harming_each_other(here):
    evolve.search(**TOY, strategy="aging", trials=3, blobs=str(here / "shared"), out="original")
    before = weights_of_front("original")
    shutil.copytree("original", "copy")
    run("resume", "copy", "--trials", 40)
    of_copy = weights_of_front("copy")
    assert before.keys() - of_copy.keys()
    assert not any("blob_errors" in trial.details for trial in evolve.load("copy").trials)
    assert weights_of_front("original") == before

    Path("original").rename("moved")
    run("resume", "moved", "--trials", 6)
    run("resume", "copy")
    assert weights_of_front("copy") == of_copy
    assert len(os.listdir("shared")) == 2


def test_the_half_written_record_of_a_killed_import_is_removed():
    evolve.search(**TOY, trials=2, out="first")
    command = ("search", "--from", "first", "--trials", 1, "--out", "second", "--resume")
    # As after a kill, the record is never renamed and nothing is cleaned up.
    with (
        patch.object(FolderStore, "write", side_effect=SystemExit(137)),
        patch.object(Path, "unlink"),
    ):
        run(*command, code=137)
    assert list(Path("second").glob(".*.partial"))
    run(*command)
    assert not list(Path("second").rglob(".*.partial"))


def test_a_copy_that_is_never_resumed_keeps_its_weights_while_the_original_goes_on(here):
    evolve.search(**TOY, strategy="aging", trials=3, blobs=str(here / "shared"), out="original")
    shutil.copytree("original", "copy")
    before = weights_of_front("copy")
    for trials in (40, 42):
        run("resume", "original", "--trials", trials)
    assert before.keys() - weights_of_front("original").keys()
    assert weights_of_front("copy") == before
