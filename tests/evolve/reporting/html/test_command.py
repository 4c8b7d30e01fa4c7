"""`evolve report`: what it reads, what it writes, and what it refuses."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evolve
from bucket import bucket  # noqa: F401
from commands import refused, run
from evolve.core import DataInfo
from evolve.settings import Settings
from evolve_spaces.macro import MacroSpace
from records import done, write_run

pytestmark = pytest.mark.usefixtures("here")
TRIALS = [done({"a": n}, {"loss": n, "flops": -n}) for n in range(3)]


def reported(*runs):
    run("report", *runs, "--out", "made/for/it.html")
    page = Path("made/for/it.html").read_text(encoding="utf-8")
    return json.loads(re.search('type="application/json">(.*?)</script>', page)[1])


@pytest.mark.slow
def test_it_imports_neither_torch_nor_what_the_run_names():
    Path("theirs.py").write_text("raise SystemExit('imported')")
    genome = MacroSpace(Settings(), DataInfo()).parse("1" * 21)
    trials = [done(genome, {"loss": 1})]
    for name, space in (("ours", "macro"), ("foreign", "theirs:Space")):
        settings = {"space": space, "trainer": "theirs:train", "dataset": "moved/away"}
        write_run(name, ["loss:min"], trials, DataInfo(), **settings)
    script = (
        "import atexit, sys; from evolve.cli import main; "
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script, "report", "ours", "foreign"], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert "evolve_spaces.macro" in ran.stdout.split()
    assert not {"torch", "theirs", "evolve_trainers"} & set(ran.stdout.split())


@pytest.mark.slow
def test_a_run_in_a_bucket(bucket):  # noqa: F811
    settings = {"space": "toy:Toy", "strategy": "random", "executor": "inline", "quiet": True}
    found = evolve.search(**settings, trials=3, blobs=bucket.url, out="run")
    (remote,) = reported(f"{bucket.url}/{found.id}")["runs"]
    assert remote["name"] == found.id
    assert remote["trials"] == reported("run")["runs"][0]["trials"]


def test_runs_are_compared_on_the_objectives_that_they_share():
    write_run("a/run", ["flops:min", "loss:min"], TRIALS, DataInfo(fingerprint="a"))
    write_run("b/run", ["loss:min"], TRIALS, DataInfo(fingerprint="a"))
    data = reported("a/run", "b/run", "./a/run/")
    assert [each["name"] for each in data["runs"]] == ["a/run", "b/run"]
    assert (data["metrics"][0], data["maximize"]) == ("loss", [False])
    assert [trial["pareto"] for trial in data["runs"][0]["trials"]] == [True, False, False]
    (objectives,) = data["cautions"]
    assert "loss:min" in objectives

    write_run("other", ["loss:min"], TRIALS, DataInfo(fingerprint="b"))
    assert "different data" in refused("report", "b/run", "other")

    write_run("c", ["loss:max"], TRIALS)
    assert "b/run has loss:min; c has loss:max" in refused("report", "b/run", "c")


def test_a_long_curve_is_thinned_and_keeps_its_ends():
    write_run("run", ["loss:min"], [done({}, {"loss": 1}, curves={"loss": list(range(9000))})])
    length, *values = reported("run")["runs"][0]["trials"][0]["curves"][0]
    assert (length, len(values), values[0], values[-1]) == (9000, 200, 0, 8999)


def test_failures_are_grouped_by_cause():
    errors = ["KeyError: 'x'", "out of memory: 1.5 GiB", "out of memory: 20 GiB"]
    stopped = [done({}, {}, state="pruned", error=error) for error in (None, *["too slow"] * 3)]
    write_run(
        "run", ["loss:min"], [done({}, {}, state="failed", error=e) for e in errors] + stopped
    )
    assert reported("run")["runs"][0]["failures"] == [[1, 2], [0], [4, 5, 6]]


def test_it_replaces_only_its_own_file_unasked():
    write_run("run", ["loss:min"], TRIALS)
    Path("report.html").write_text("my thesis")
    assert "--out" in refused("report", "run")
    assert Path("report.html").read_text() == "my thesis"
    run("report", "run", "--out", "report.html")
    assert "Wrote report.html" in run("report", "run").err


def test_refusals(monkeypatch):
    write_run("run", ["loss:min"], TRIALS)
    assert "no run in absent" in refused("report", "run", "absent")
    assert "ends in .html" in refused("report", "run", "--out", "run/study.journal")
    assert "Cannot write" in refused("report", "run", "--out", "run/study.journal/a.html")
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert '".[report]"' in refused("report", "run")
    assert not Path("report.html").exists()
