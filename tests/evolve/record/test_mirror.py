"""Searches whose blobs and record are in a bucket."""

import itertools
import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import evolve
from bucket import bucket, faults  # noqa: F401
from commands import refused, run, started, until
from evolve.blobs.gcs import Prefix
from evolve.control.observer import Observer
from evolve.record.heartbeat import Heartbeat
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve.workflows.running.launch import launch

# ruff: noqa: F811
SETTINGS = {
    "space": "toy:Toy",
    "strategy": "aging",
    "evolution.population": 4,
    "early_stopping": False,
    "workers": 1,
    "executor": "inline",
    "bucket.cache_size": 0,
    "bucket.mirror_every": 0.05,
}


@pytest.fixture(autouse=True)
def own_cache(here, monkeypatch):
    monkeypatch.setenv("EVOLVE_CACHE", str(here / "cache"))


class After(Observer):
    """Calls `action(trial, history)` on the controller's thread as each trial finishes."""

    def __init__(self, action):
        self.finished = lambda trial, status: action(trial, status.history)


def search(bucket, trials, after=None, **changes):
    given = Overrides().add(
        SETTINGS | {"trials": trials, "out": "run", "blobs": bucket and bucket.url}
    )
    return launch(make_plan, given.add(changes), observers=[After(after)] if after else [])


def command(bucket, trials, **changes):
    sets = (("--set", f"{name}={value}") for name, value in (SETTINGS | changes).items())
    return "search", "--trials", trials, "--out", "run", "--blobs", bucket.url, *sum(sets, ())


def board(where):
    return run("leaderboard", where, "--format", "json", "--all").json()


def outcomes(found):
    return [(t.genome, t.state, t.metrics, t.donor, t.details["lineage"]) for t in found.trials]


def pointed_to(rows):
    return sorted(url for row in rows for url in row["blobs"].values())


def test_a_run_is_read_from_its_bucket_alone(bucket):
    ran = run(*command(bucket, 14))
    (url,) = bucket.runs()
    assert f"mirrored to {url}\n" in ran.err
    rows = board("run")
    shutil.rmtree("run")
    assert board(url) == board(f"{url}/") == rows
    assert bucket.urls("/blobs/") == pointed_to(rows)
    assert 0 < len(pointed_to(rows)) < 14
    loaded = evolve.load(url)
    assert json.loads(loaded.store.get(loaded.best.blobs["weights"]))[-1] == loaded.best.id
    assert url in refused("leaderboard", bucket.url)
    assert "no run in" in refused("resume", f"{url}x")
    assert "does not exist" in refused("leaderboard", "gs://absent/run")


def test_a_later_format_is_refused(bucket):
    search(bucket, 1)
    (url,) = bucket.runs()
    bucket.file(f"{url}/evolve.json").upload_from_string('{"format": 2}')
    assert "Upgrade evolve" in refused("leaderboard", url)


def test_two_runs_under_one_prefix_keep_their_own_blobs(bucket):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda out: search(bucket, 10, out=out), "ab"))
    assert outcomes(runs[0]) == outcomes(runs[1])
    assert bucket.urls("/blobs/") == pointed_to(board("a") + board("b"))


@pytest.mark.slow
def test_faults_on_the_way_change_nothing(bucket, faults):
    turns = {
        "upload": itertools.cycle([503, None, None, "drop", None, "drop_reply", None, None]),
        "download": itertools.cycle(["corrupt", None, 503, None, "cut", None]),
        "list": itertools.cycle([None, 503, None, None, "drop"]),
        "delete": itertools.cycle(["drop_reply", None, 503, None]),
    }
    faults.rule = lambda kind, _: next(turns[kind])
    found = search(bucket, 12, **{"bucket.mirror_every": 0.3})
    assert len(set(faults.done)) == 10
    assert outcomes(found) == outcomes(search(None, 12, out="undisturbed"))
    assert sum(trial.donor is not None for trial in found.trials) >= 6
    faults.rule = None
    assert board(bucket.runs()[0]) == board("run")


@pytest.mark.parametrize("damage", ["does not exist", "is corrupt"])
def test_a_child_whose_donor_is_damaged_trains_from_scratch_and_says_so(bucket, damage):
    search(bucket, 4)
    for file in map(bucket.file, bucket.urls("/blobs/")):
        file.upload_from_string("[99]") if damage == "is corrupt" else file.delete()
    assert "went on without a blob" in run("resume", "run", "--trials", 5).err
    child = board("run")[4]
    assert (child["state"], child["donor"], child["inherited"]) == ("complete", None, 0)
    assert child["parents"]
    assert (child["lineage_epochs"], child["details"]["lineage"]) == (3, [])
    assert damage in child["details"]["blob_errors"][0]


def test_a_trial_off_the_front_whose_weights_cannot_be_uploaded_keeps_its_result(bucket, faults):
    faults.rule = lambda kind, text: 503 if kind == "upload" and "-000002-" in text else None
    found = search(bucket, 8, **{"bucket.retry_for": 0.1})
    assert [trial.state for trial in found.trials] == ["complete"] * 8
    assert not found.trials[2].blobs
    assert "HTTP 503" in found.trials[2].details["blob_errors"][0]
    assert all(trial.donor != 2 for trial in found.trials)


def test_a_run_stops_if_the_weights_of_its_best_trial_cannot_be_uploaded(bucket, faults):
    faults.rule = lambda kind, text: 503 if kind == "upload" and "-000000-0-" in text else None
    with pytest.raises(evolve.RunError, match=r"weights of trial 0 .*HTTP 503.*evolve resume"):
        search(bucket, 1, **{"bucket.retry_for": 0.1})
    run("resume", "run")
    found = evolve.load("run")
    assert found.store.get(found.best.blobs["weights"]) == b"[0]"


def test_no_blob_is_deleted_while_the_mirror_points_to_it(bucket, faults, caplog):
    def cut_off_the_mirror(trial, _):
        if trial.id == 4:
            until(lambda: len(evolve.load(bucket.runs()[0]).leaderboard()) == 5)
            faults.rule = lambda kind, text: 503 if kind == "upload" and ".gz" in text else None

    found = search(bucket, 14, cut_off_the_mirror, **{"bucket.retry_for": 0.1})
    (url,) = bucket.runs()
    behind = board(url)
    assert (len(found.leaderboard()), len(behind)) == (14, 5)
    assert set(pointed_to(behind)) - set(pointed_to(board("run"))), "none of them has been freed"
    assert set(pointed_to(behind)) <= set(bucket.urls())
    assert "evolve resume run" in caplog.text

    faults.rule = None
    run("resume", "run")
    assert board(url) == board("run")
    assert bucket.urls("/blobs/") == pointed_to(board("run"))


def finished_in(bucket):
    return bucket.urls(".gz") and evolve.load(bucket.runs()[0]).leaderboard()


@pytest.mark.slow
def test_a_search_whose_head_is_gone_resumes_from_the_bucket(bucket, here):
    arguments = command(bucket, 20, executor="local", **{"bucket.mirror_every": 0.5})
    with started(*arguments, log=here / "log", env={"TOY_EPOCH_SECONDS": "0.1"}):
        until(lambda: len(finished_in(bucket)) >= 5)
    shutil.rmtree("run")
    (url,) = bucket.runs()
    segments = {name: bucket.file(name).download_as_bytes() for name in bucket.urls(".gz")}
    assert 5 <= len(finished_in(bucket)) < 20

    run("resume", url, "--out", "elsewhere", "--executor", "inline")
    assert outcomes(evolve.load("elsewhere")) == outcomes(search(None, 20, out="unbroken"))
    assert board(url) == board("elsewhere")
    assert bucket.urls("/blobs/") == pointed_to(board(url))
    assert all(bucket.file(name).download_as_bytes() == was for name, was in segments.items())


def test_a_folder_deleted_under_its_controller_loses_no_trial(bucket):
    def delete(trial, _):
        if trial.id == 5:
            shutil.rmtree("run")
            os.mkdir("run")  # as a worker's log or W&B may do

    with pytest.raises(evolve.RunError, match=f"evolve resume {bucket.url}/2"):
        search(bucket, 9, delete, **{"bucket.mirror_every": 20})
    (url,) = bucket.runs()
    assert len(finished_in(bucket)) == 6
    run("resume", url)
    resumed = evolve.load(f"runs/{url.rpartition('/')[2]}")
    assert outcomes(resumed) == outcomes(search(None, 9, out="unbroken"))


def test_an_old_folder_catches_up_unless_it_went_its_own_way(bucket):
    search(bucket, 3)
    (url,) = bucket.runs()
    shutil.copytree("run", "forked")
    evolve.load("forked").study.set_user_attr("seconds", 99)
    run("resume", url, "--out", "second", "--trials", 6)
    later = outcomes(evolve.load("second"))

    assert f"evolve resume {url} --out" in refused("resume", "forked", "--trials", 9)
    assert "different records" in refused("resume", url, "--out", "forked")
    run("resume", "run", "--trials", 7)
    assert outcomes(evolve.load(url))[:6] == later
    assert len(board(url)) == 7


def test_a_damaged_mirror_is_mended_from_the_folder(bucket):
    search(bucket, 3)
    (url,) = bucket.runs()
    bucket.file(bucket.urls(".gz")[-1]).upload_from_string("noise")
    assert "damaged" in run("leaderboard", url, code=1).err
    run("resume", "run")
    assert board(url) == board("run")


def test_a_copy_is_read_but_not_resumed(bucket):
    search(bucket, 2)
    (url,) = bucket.runs()
    copy = f"{bucket.url}-archive/best"
    for name in bucket.urls():
        bucket.file(name.replace(url, copy)).upload_from_string(
            bucket.file(name).download_as_bytes()
        )
    assert pointed_to(board(copy)) == bucket.urls(f"{copy}/blobs/")
    assert f"Resume {url}" in refused("resume", copy)


def test_a_second_controller_is_warned_off(bucket, here):
    paused, go_on = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(search, bucket, 3, lambda *_: (paused.set(), go_on.wait()))
        try:
            until(paused.is_set)
            shutil.copytree("run", "copy")
            assert "Another controller" in refused("resume", bucket.runs()[0], "--out", "second")
            assert "Another controller" in refused("resume", "copy")
        finally:
            go_on.set()
        assert len(first.result().leaderboard()) == 3
    assert not (here / "second").exists()


def test_the_heartbeat_of_a_machine_that_died_is_waited_out(bucket, caplog):
    search(bucket, 1)
    # Its clock was a year ahead.
    beat = {"format": 1, "host": "head-1", "pid": 7, "at": time.time() + 3e7, "lasts": 0.2}
    bucket.file(bucket.urls("/heartbeats/")[0]).upload_from_string(json.dumps(beat))
    run("resume", "run", "--trials", 2)
    assert "process 7 on head-1" in caplog.text
    assert len(board(bucket.runs()[0])) == 2


def test_of_two_that_claim_one_term_the_later_gives_way(bucket):
    prefix = Prefix.parse(bucket.url)
    first = Heartbeat(prefix, 1, 10)
    with pytest.raises(evolve.UsageError, match="Another controller"):
        Heartbeat(prefix, 1, 10)
    assert first.beat(prefix)
    assert len(bucket.urls()) == 1


def test_a_controller_that_was_replaced_stops_and_deletes_nothing(bucket):
    def take_over(trial, _):
        if trial.id == 2:
            Heartbeat(Prefix.parse(bucket.runs()[0]), 2, 10)
            bucket.file(f"{bucket.runs()[0]}/blobs/the-successors").upload_from_string("[]")

    with pytest.raises(evolve.RunError, match="taken the search over"):
        search(bucket, 4000, take_over)
    assert bucket.urls("the-successors")
    assert len(bucket.urls("-weights")) >= len(evolve.load("run").leaderboard())
