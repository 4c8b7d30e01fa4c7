"""What `evolve leaderboard` tells of stopped runs and failed trials, on any terminal."""

import csv
import io
import pty
import shlex
import sys
from pathlib import Path

import pytest

import evolve
from bucket import bucket  # noqa: F401
from commands import refused, run
from evolve.cli import main
from evolve.core.data import DataInfo
from evolve.record.folder import RunFolder
from evolve.record.mirror import Mirror
from evolve.record.study import Record
from records import done, write_run

pytestmark = pytest.mark.usefixtures("here")
UNFINISHED = [done({"a": 0}, {"loss": 1}), done({"a": 1}, {}, state="running")]


def rows(where):
    return run("leaderboard", where, "--all", "--format", "json").json()


def printed(monkeypatch, stdout, *arguments):
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit:
        patch.setattr(sys, "stdout", stdout)
        patch.setattr(sys, "argv", ["evolve", *arguments])
        patch.setattr("signal.signal", lambda *_: None)
        main()
    assert not exit.value.code
    stdout.flush()


def test_a_trial_is_running_only_while_a_controller_is():
    write_run("my run", ["loss:min"], UNFINISHED)
    for _ in ("with no lock file", "with one left behind"):
        stopped = run("leaderboard", "my run", "--all")
        assert "interrupted" in stopped.out and "running" not in stopped.out + stopped.err
        assert "evolve resume 'my run'" in stopped.err
        assert "--all adds 1 interrupted." in run("leaderboard", "my run").err
        states = [(row["state"], row["interrupted"]) for row in rows("my run")]
        assert states == [("complete", False), ("running", True)]
        with RunFolder("my run").locked():
            going = run("leaderboard", "my run", "--all")
            assert "running" in going.out and "evolve resume" not in going.err
            assert not rows("my run")[1]["interrupted"]


def test_a_trial_that_finishes_while_the_run_is_read_was_not_interrupted():
    write_run("run", ["loss:min"], [done({}, {}, state="running")])
    opened = evolve.load("run")
    Record(Path("run/study.journal")).finish(done({}, {"loss": 1}), [])
    assert not opened.interrupted


@pytest.mark.slow
def test_in_a_bucket_the_heartbeat_tells(bucket):  # noqa: F811
    write_run("run", ["loss:min"], UNFINISHED, blobs=bucket.url)
    with Mirror(RunFolder("run"), evolve.load("run").store.run, every=60):
        assert not rows(f"{bucket.url}/id")[1]["interrupted"]
    assert rows(f"{bucket.url}/id")[1]["interrupted"]


def test_a_failed_trial_shows_its_whole_cause_its_log_and_its_command(here):
    cause = f"ValueError: {'x' * 200}\nand a second line"
    failed = done({"rerun": 7}, {}, state="failed", error=cause)
    write_run("my run", ["loss:min"], [done({}, {"loss": 1}), failed, failed])
    log = here / "my run/logs/trial-1.log"
    log.parent.mkdir()
    log.write_text("Traceback")
    assert (
        f"Trial 1 failed: {cause}\n"
        "  log:    my run/logs/trial-1.log\n"
        "  rerun:  evolve rerun 'my run' 1\n"
    ) in run("leaderboard", "my run", "--all").out
    command = f"evolve rerun {shlex.quote(str(here / 'my run'))}"
    assert [(row["log_path"], row["rerun"]) for row in rows("my run")] == [
        *((None, None), (str(log), f"{command} 1"), (None, f"{command} 2"))
    ]
    table = run("leaderboard", "my run", "--all", "--format", "csv").out
    row = list(csv.DictReader(io.StringIO(table)))[1]
    assert (row["rerun"], row["trial.rerun"], row["log_path"]) == ("7", f"{command} 1", str(log))


def test_inspecting_a_failed_trial_says_why_it_failed():
    failed = done({"act": "die"}, {}, state="failed", error="KeyError: 'x'")
    write_run("run", ["valid_acc:max"], [failed], space="toy:Acts")
    shown = run("inspect", "run", "--trial", 0, "--format", "json")
    assert shown.json()["genome"] == {"act": "die"}
    assert "Trial 0 failed: KeyError: 'x'" in shown.err and "evolve rerun run 0" in shown.err


@pytest.mark.parametrize("encoding", ["latin-1", "ascii", "cp1252", "utf-8"])
def test_any_encoding_gives_an_aligned_table(monkeypatch, encoding):
    genes = ["x" * 50, "models/" + "y" * 50, "猫é", "\ud800"]
    trials = [done({"größe": gene, "z": 1}, {"loss": n}) for n, gene in enumerate(genes)]
    write_run("run", ["loss:min"], trials)
    shown = {}
    for form in ("table", "csv"):
        stdout = io.TextIOWrapper(io.BytesIO(), encoding)
        printed(monkeypatch, stdout, "leaderboard", "run", "--format", form)
        shown[form] = stdout.buffer.getvalue().decode(encoding)
        assert ("猫" if encoding == "utf-8" else "\\u732b") in shown[form]
    assert "x" * 27 + "..." in shown["table"]
    assert len({len(line) + line.count("猫") for line in shown["table"].splitlines()}) == 1


def test_a_csv_cannot_drive_a_terminal_and_is_exact_in_a_file(monkeypatch):
    write_run("run", ["loss:min"], [done({"\x1b[2J": "a\x1b]0;b\x07\r"}, {"loss": 1})])
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stdout:
        printed(monkeypatch, stdout, "leaderboard", "run", "--format", "csv")
    with open(screen, "rb") as lines:  # one read might come before both lines have arrived
        shown = (lines.readline() + lines.readline()).decode()
    assert "\x1b" not in shown and "\\x1b[2J" in shown and "a\\x1b]0;b\\x07\\r" in shown
    assert "a\x1b]0;b\x07\r" in run("leaderboard", "run", "--format", "csv").out


def test_runs_on_different_data_are_listed_but_never_put_on_one_scale():
    trials = [done({"a": n}, {"loss": 2 - n, "flops": 1 + n}) for n in range(2)]
    for name, fingerprint in (("a", "cats"), ("b", "cats"), ("c", "dogs")):
        write_run(name, ["loss:min", "flops:min"], trials, DataInfo(fingerprint=fingerprint))
    assert "hypervolume" in run("leaderboard", "a", "b").out
    listed = run("leaderboard", "a", "c", "--format", "json")
    assert [row["figures"]["best loss"]["median"] for row in listed.json()] == [1, 1]
    assert "hypervolume" not in listed.out
    assert "a and c were scored on different data" in listed.err
    for kind in ("front", "progress"):
        assert "different data" in refused("plot", "a", "c", "--kind", kind, "--out", "plot.svg")


def test_runs_on_a_table_that_was_rewritten_between_them_are_not_plotted_together():
    for out, score in (("a", 50), ("b", 90)):
        Path("table.csv").write_text(f"x_a,valid_acc\n1,{score}\n2,3\n")
        run("search", "--space", "table:table.csv", "--out", out)
    assert "different data" in refused("plot", "a", "b", "--out", "plot.svg")
