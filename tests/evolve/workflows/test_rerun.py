"""`evolve rerun` gives a trial the job that it had, and leaves its run as it was."""

import json
import shlex
import sys
from pathlib import Path

import pytest

import evolve
import toy
from commands import refused, run
from evolve.runs.failures import explain_failure
from records import done, write_run
from sweeping import LOSS, sweep_script, write

pytestmark = pytest.mark.usefixtures("here")
INLINE = {"executor": "inline", "quiet": True, "out": "run"}
BRED = {"space": "toy:Toy", "strategy": "nsga2", "trials": 12, "evolution": {"population": 3}}
SWEPT = {"parameters": {"x": {"values": [1, 0]}}, "metric": {"name": "loss"}, "method": "grid"}


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path("run").rglob("*")}


def offered(number):
    return evolve.load("run").leaderboard(all=True)[number]["rerun"]


def test_a_trial_starts_from_its_donor_again_and_the_run_is_untouched():
    found = evolve.search(**BRED, **INLINE, keep_blobs="all")
    before, child = files(), max(found.trials, key=lambda trial: trial.lineage_epochs)
    again = evolve.rerun("run", child.id)
    assert child.details["lineage"] and again.details == child.details
    assert (again.metrics, again.curves, again.donor) == (child.metrics, child.curves, child.donor)
    assert f"{child.metrics['valid_acc']:.2f}" in run("rerun", "run", child.id).out
    assert files() == before


def test_it_says_when_the_donors_weights_are_gone(caplog):
    trials = evolve.search(**BRED, **INLINE).trials
    heirs = [trial for trial in trials if trial.donor is not None]
    freed = next(trial for trial in heirs if not trials[trial.donor].blobs)
    lost = next(trial for trial in heirs if trials[trial.donor].blobs)
    Path("run/blobs", trials[lost.donor].blobs["weights"].name).write_text("[]")
    for trial, why in ((freed, "they were not kept"), (lost, "is corrupt")):
        caplog.clear()
        again = evolve.rerun("run", trial.id)
        assert (again.state, again.donor, again.details["lineage"]) == ("complete", None, [])
        assert f"weights of trial {trial.donor}" in caplog.text and why in caplog.text


def test_objects_from_python_are_asked_for_and_taken():
    class Local(toy.Six):
        pass

    def train(job, context):
        return {"valid_acc": job.seed if job.trial else float("nan")}

    found = evolve.search(space=Local, trainer=train, strategy="grid", trials=2, **INLINE)
    assert offered(0) == f"evolve.rerun({str(Path('run').absolute())!r}, 0, space=..., trainer=...)"
    assert "evolve.rerun('run', 0, space=..., trainer=...)" in refused("rerun", "run", 0)
    failed, complete = (evolve.rerun("run", n, space=Local, trainer=train) for n in (0, 1))
    assert (failed.state, failed.error) == ("failed", found.trials[0].error)
    assert complete.metrics == found.trials[1].metrics


def test_a_swept_function_that_cannot_be_imported_is_given_again(capsys):
    evolve.sweep(lambda config: 1 / config["x"], **SWEPT, **INLINE)
    assert offered(1).endswith(", 1, function=...)")
    again = evolve.rerun("run", 1, function=lambda config: 1 / config["x"])
    assert "ZeroDivisionError" in again.error and "Traceback" in capsys.readouterr().err
    assert evolve.rerun("run", 1, function=lambda config: config["x"] + 5).metrics == {"loss": 5}


@pytest.mark.slow
def test_a_swept_function_is_imported(monkeypatch, here):
    write(
        "swept_to_rerun.py",
        "def train(config):\n    print('x is', config['x'])\n    return 1 / config['x']\n",
    )
    monkeypatch.syspath_prepend(here)
    evolve.sweep(__import__("swept_to_rerun").train, **SWEPT, workers=1, quiet=True, out="run")
    sys.path.remove(str(here))
    ran = run(*shlex.split(offered(1))[1:], code=1)
    assert "x is 0" in ran.err and "Trial 1 failed again: ZeroDivisionError" in ran.err


@pytest.mark.slow
def test_a_script_fails_again_until_it_is_mended():
    script = """
        import os, sys
        open(os.environ["EVOLVE_TRIAL_DIR"] + "/made", "w").write(str(os.getpid()))
        print("given", sys.argv[1])
        print(f"loss={8 / int(sys.argv[1][4:])}")
    """
    found, _ = sweep_script(
        script, f"method: grid\n{LOSS}parameters: {json.dumps(SWEPT['parameters'])}"
    )
    before, row = files(), found.leaderboard(all=True)[1]
    assert "given --x=0" in Path(row["log_path"]).read_text()
    assert explain_failure(found.folder, found.settings, found.trials[1]).endswith(
        "  log:    run/logs/trial-1.log\n  rerun:  evolve rerun run 1"
    )
    ran = run(*shlex.split(row["rerun"])[1:], code=1)
    assert "given --x=0" in ran.err and "Trial 1 failed again" in ran.err
    write("project/train.py", "print('loss=0.625')")
    ran = run("rerun", "run", 1)
    assert "0.625" in ran.out and "The run keeps it as failed." in ran.err
    assert files() == before


@pytest.mark.slow
@pytest.mark.parametrize(("act", "cause"), [("die", "SIGKILL"), ("hang", "trial_timeout of 1 s")])
def test_a_trial_from_a_cluster_that_dies_or_hangs_does_so_here(act, cause):
    cluster = {"executor": "ray", "ray_address": "127.0.0.1:9", "stream": "cpu,gpu"}
    trials = [done({"act": act}, {}, state="failed")]
    write_run("run", ["valid_acc:max"], trials, space="toy:Acts", **cluster)
    limit = ["--set", "trial_timeout=1s"] * (act == "hang")
    said = run("rerun", "run", 0, *limit, code=1).err
    assert f"trial 0 does {act}" in said and cause in said


@pytest.mark.slow
def test_a_network_scores_as_it_did():
    small = {"epochs": 1, "init_channels": 4, "network.blocks": 1, "data.limit": 150}
    bred = BRED | {"space": "micro", "trials": 3, "evolution": {"population": 2}}
    child = evolve.search(**bred, **small, **INLINE, keep_blobs="all", stream="cpu").trials[2]
    again = evolve.rerun("run", 2)
    assert child.inherited > 0
    assert (again.metrics, again.inherited) == (child.metrics, child.inherited)


def test_refusals():
    write_run("run", ["valid_acc:max"], [done({}, {}, state="failed")])
    assert "has no trial 1" in refused("rerun", "run", 1)
    assert "'train.lr'" in refused("rerun", "run", 0, "--set", "train.lr=1")
    assert "'trials'" in refused("rerun", "run", 0, "--set", "trials=9")
