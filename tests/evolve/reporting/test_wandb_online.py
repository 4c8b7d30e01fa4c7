"""W&B's real client, against a stand-in for its service."""

import pytest
import wandb

import evolve
from commands import run
from evolve.reporting.wandb import publisher
from evolve.reporting.wandb.process import Project
from wandb_server import service  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.slow


@pytest.fixture
def found(here, service, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "z" * 40)
    monkeypatch.delenv("WANDB_DIR", raising=False)
    yield evolve.search(space="toy:Toy", strategy="random", executor="inline", trials=2, out="r")
    wandb.teardown()


def publish(found):
    sending = publisher.Publisher(found, Project.parse("nas"), lambda **_: None)
    try:
        sending.finish_summary(settled=True)
        assert sending.send_some_trials() == 0
    finally:
        sending._lock.release()


def trial_id(found, number):
    return f"{found.id}-{number}-{found.trials[number].key[:8]}"


@pytest.mark.parametrize("status", [410, 409])  # the client retries 409 until its timeout
def test_runs_that_were_deleted_are_sent_again_under_new_ids(found, service, monkeypatch, status):
    monkeypatch.setitem(publisher._SETTINGS, "init_timeout", 3 if status == 409 else 45)
    publish(found)
    summary, trial = f"{found.id}-summary", trial_id(found, 1)
    service.deleted, service.deleted_status = {summary, trial}, status
    publish(found)
    assert [row["trials"] for row in service.history[f"{summary}-2"] if "trials" in row] == [1, 2]
    curve = [row["valid_acc"] for row in service.history[f"{trial}-2"]]
    assert curve == found.trials[1].curves["valid_acc"]
    assert f"{trial_id(found, 0)}-2" not in service.history


def test_a_trial_that_did_not_arrive_is_reported_and_sent_the_next_time(found, service):
    service.refused = trial_id(found, 0)
    said = run("publish", "r", "--wandb", "nas", code=1).err
    assert "trial-0 was not uploaded" in said
    assert "400" in said
    service.refused, service.history = None, {}
    publish(found)
    assert service.history.keys() == {f"{found.id}-summary", trial_id(found, 0)}


def test_a_leaderboard_that_did_not_arrive_is_reported(found, service):
    service.files = False
    with pytest.raises(evolve.RunError, match=r"summary was not uploaded.*storage is full"):
        publish(found)
