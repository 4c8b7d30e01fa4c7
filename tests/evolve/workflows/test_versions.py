"""The version of the user's code that each trial records."""

import shutil
import sys
from pathlib import Path

import pytest

import evolve
from commands import run
from sweeping import LOSS, write

pytestmark = pytest.mark.usefixtures("here")
SWEEP = f"""
method: grid
command: [python, train.py, --config=base.yaml]
parameters: {{x: {{min: 1, max: 9}}}}
{LOSS}"""


def start(script, trials):
    for name, text in {"train.py": script, "lib/model.py": "", "base.yaml": "a: 1"}.items():
        write(f"code/{name}", text)
    file = write("code/sweep.yaml", SWEEP)
    return run("sweep", file, "--out", "run", "--trials", trials, "--executor", "inline").err


def versions():
    return [row["code"] for row in run("leaderboard", "run", "--all", "--format", "json").json()]


def test_a_resume_names_the_files_that_changed_and_no_others():
    start("open('copy.py', 'w'); print('loss=1')", 1)
    write("code/notes.txt", "")
    shutil.move("code", "moved")
    assert "changed" not in run("resume", "run", "--trials", 2, "--set", "sweep.folder=moved").err

    write("moved/lib/model.py", "WIDTH = 2")
    write("moved/base.yaml", "a: 2")
    said = run("resume", "run", "--trials", 3).err
    first, second, third = versions()
    assert first == second != third
    assert "The code has changed: base.yaml, lib/model.py. " in said
    assert f"version {third}, and are ranked with those of {first}" in said


def test_a_script_that_is_edited_while_the_sweep_runs_is_noticed():
    said = start("open('lib/model.py', 'w').write('WIDTH = 2'); print('loss=1')", 3)
    first, second, third = versions()
    assert first != second == third
    assert said.count("The code has changed: lib/model.py. ") == 1


def test_so_is_a_searchs_own_trainer(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("versioned.py", "def train(job, context): return {'loss': 1}")
    flags = ("--set", "trainer=versioned:train", "--objectives", "loss", "--executor", "inline")
    run("search", "--space", "toy:Toy", *flags, "--trials", 1, "--out", "run")
    Path("versioned.py").write_text("def train(job, context): return {'loss': 20}")
    assert "changed: versioned.py. " in run("resume", "run", "--trials", 2).err
    assert len({trial.code for trial in evolve.load("run").trials} - {None}) == 2
