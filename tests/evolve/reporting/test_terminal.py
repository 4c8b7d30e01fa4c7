import io
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from evolve.control.observer import Opening, Status
from evolve.core import DataInfo, Trial
from evolve.core.history import History
from evolve.core.job import Workload
from evolve.core.objectives import Objective
from evolve.reporting.terminal import LiveView, PlainLines, headline
from evolve.settings import Settings


def shown(kind, data=None, failed=()):
    file, history = io.StringIO(), History([Objective.parse("valid_acc")])
    display = kind(Console(file=file, markup=False))
    workload = Workload(Settings(), SimpleNamespace(), data)
    display.open(Opening("id", Path("my run"), workload, "cpu", None), history)
    for number, error in enumerate(failed):
        display.finished(Trial(number, {}, "", "failed", error=error), Status(history, 1, []))
    display.close()
    return file.getvalue().splitlines()


@pytest.mark.parametrize("kind", [PlainLines, LiveView])
def test_the_classes_and_splits_come_first(kind):
    data = DataInfo("pets", classes=("cat", "\x1b[2J"), train_size=2000, valid_size=6, test_size=7)
    assert (
        shown(kind, data)[1] == r"Data: 2,000 train, 6 validation, 7 test; 2 classes: cat, \x1b[2J"
    )


def test_many_classes_and_folds():
    data = DataInfo(classes=tuple(map(str, range(1000))), train_size=8, valid_size=2)
    workload = Workload(Settings(data={"folds": 5}), SimpleNamespace(), data)
    line = headline(workload, "cpu").splitlines()[1]
    assert line.startswith(
        "Data: 8 train, 2 validation (the first of 5 folds); 1,000 classes: 0, 1"
    )
    assert line.endswith("49, and 950 more")


@pytest.mark.parametrize("kind", [PlainLines, LiveView])
def test_a_failed_trial_gets_one_line_with_its_cause_log_and_command(here, kind):
    Path("my run/logs").mkdir(parents=True)
    Path("my run/logs/trial-0.log").write_text("Traceback")
    cause = "ValueError: a message that is long,\nand has two lines"
    first, second = (line for line in shown(kind, failed=[cause] * 2) if "failed" in line)
    assert first.endswith(
        "has two lines | log: my run/logs/trial-0.log | rerun: evolve rerun 'my run' 0"
    )
    end = "(as trial 0)" if kind is LiveView else "has two lines"
    assert second.endswith(f"{end} | rerun: evolve rerun 'my run' 1")


def test_the_live_view_shows_a_running_trials_curve(monkeypatch):
    monkeypatch.setattr("sys.stdout", io.StringIO())
    running = Trial(0, {}, "", curves={"valid_acc": [10.0, 80.0, 40.0]}, worker="cpu-0")
    file, history = io.StringIO(), History([Objective.parse("valid_acc")], [running])
    view = LiveView(Console(file=file, force_terminal=True, width=100))
    workload = Workload(Settings(), SimpleNamespace(), None)
    view.open(Opening("id", Path("r"), workload, "cpu", None), history)
    view.tick(Status(history, 1, ["cpu-0"]))
    view.close()
    assert "trial 0: valid_acc 40.00 at report 3 ▁█▄" in file.getvalue()
