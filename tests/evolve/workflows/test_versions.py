"""The version of the user's code that each trial records."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import evolve
from commands import refused, run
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
    first, second, third, fourth = versions()  # the two tied, so both are measured again
    assert first == second != third == fourth
    assert "The code has changed: base.yaml, lib/model.py. " in said
    assert "The 2 trial(s) so far now only guide" in said


def test_a_script_that_is_edited_while_the_sweep_runs_is_noticed():
    said = start("open('lib/model.py', 'w').write('WIDTH = 2'); print('loss=1')", 3)
    first, second, third = versions()
    assert first != second == third
    assert said.count("The code has changed: lib/model.py. ") == 1


def test_a_change_to_a_searchs_own_trainer_is_noticed(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("versioned.py", "def train(job, context): return {'loss': 1}")
    flags = ("--set", "trainer=versioned:train", "--objectives", "loss", "--executor", "inline")
    run("search", "--space", "toy:Toy", *flags, "--trials", 1, "--out", "run")
    Path("versioned.py").write_text("def train(job, context): return {'loss': 20}")
    assert "changed: versioned.py. " in run("resume", "run", "--trials", 2).err
    assert len({trial.code for trial in evolve.load("run").trials} - {None}) == 2


SCALED = "import os, sys; print('loss=%d' % (SCALE * int(sys.argv[-1][-1])))"


def start_scaled(scale, trials, code=0):
    write("code/train.py", SCALED.replace("SCALE", scale))
    text = SWEEP.replace("--config=base.yaml", "'${envvar:SCALE}', '${args}'")
    flags = ("--out", "run", "--resume", "--trials", trials, "--executor", "inline")
    return run("sweep", write("code/sweep.yaml", text), *flags, code=code)


def scores():
    return [
        (row["genome"]["x"], row["metrics"]["loss"]) for row in evolve.load("run").leaderboard()
    ]


def test_after_a_change_the_front_is_measured_again_even_if_the_trials_are_used_up(monkeypatch):
    monkeypatch.setenv("SCALE", "1")
    start_scaled("1", 3)
    start_scaled("10", 3)
    assert scores() == [(1, 10)]
    start_scaled("10", 5)
    assert scores() == [(1, 10), (4, 40)]
    table = run("leaderboard", "run", "--all").out
    assert (table.count("outdated"), table.count("remeasured")) == (3, 1)

    run("resume", "run", "--set", "remeasure=false")
    assert scores() == [(1, 1), (2, 2), (3, 3), (1, 10), (4, 40)]


def test_a_front_whose_new_measurement_failed_is_measured_after_the_next_change(monkeypatch):
    monkeypatch.setenv("SCALE", "1")
    start_scaled("1", 2)
    start_scaled("misspelt", 2, code=1)
    start_scaled("7", 2)
    assert scores() == [(1, 7)]


def test_a_variable_that_the_command_reads_counts_as_code(monkeypatch):
    for scale in ("1", "5"):
        monkeypatch.setenv("SCALE", scale)
        said = start_scaled("int(sys.argv[1])", 2).err
    assert "changed: $SCALE." in said
    assert scores() == [(1, 5)]


def test_a_file_that_every_trial_rewrites_does_not_keep_the_sweep_going_for_ever():
    start("open('lib/model.py', 'a').write('0;'); print('loss=1')", 6)
    assert evolve.load("run").best
    assert len(versions()) < 10


def test_a_changed_table_is_crowned_by_its_new_scores():
    flags = ("--space", "table:t.csv", "--strategy", "grid", "--out", "run", "--resume")
    write("t.csv", "x_a,valid_acc\n1,90\n2,80\n3,70\n")
    run("search", *flags, "--trials", 2)
    write("t.csv", "x_a,valid_acc\n1,40\n2,30\n3,70\n")
    run("search", *flags, "--trials", 4)
    assert [row["metrics"]["valid_acc"] for row in evolve.load("run").leaderboard()] == [70, 40]


def test_an_outdated_front_keeps_its_weights_and_hands_them_to_its_new_measurement(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("edited.py", "from toy import train")
    flags = ("--set", "trainer=edited:train", "--executor", "inline", "--strategy", "aging")
    run("search", "--space", "toy:Toy", *flags, "--trials", 4, "--out", "run")
    front = {trial.id for trial in evolve.load("run").front}
    write("edited.py", "from toy import train; CHANGED = 1")
    run("resume", "run")
    found = evolve.load("run")
    assert {trial.donor for trial in found.trials[4:]} == front
    assert all(found.store.get(found.trials[number].blobs["weights"]) for number in front)


@pytest.mark.slow
def test_giving_more_trials_in_the_script_that_starts_a_sweep_is_no_change():
    def outdated_after(scale, keywords):
        script = f"""
            import evolve

            def train(config):
                return {scale} * config["x"]

            x = {{"x": {{"values": [1, 2, 3]}}}}
            evolve.sweep(
                train, parameters=x, method="grid", objectives="loss", executor="inline", {keywords}
            )
        """
        subprocess.run([sys.executable, write("tune.py", script)], check=True)
        return [trial.outdated for trial in evolve.load("run").trials]

    assert outdated_after(1, "trials=1, out='run'") == [0]
    assert outdated_after(1, "trials=2, out='run', resume=True") == [0, 0]
    assert outdated_after(5, "trials=2, out='run', resume=True") == [1, 1, 0]


def test_comments_and_layout_are_no_change():
    start("print('loss=1')", 1)
    write("code/train.py", '# A note.\n\nprint( "loss=1" )  # Another.\n')
    assert "changed" not in run("resume", "run", "--trials", 2).err


def test_a_retraining_starts_anew_after_a_change_and_is_not_resumed():
    start("print('loss=1')", 1)
    for loss in (1, 20, 300, 300):
        write("code/train.py", f"print('loss={loss}')")
        run("retrain", "run")
    folders = sorted(Path("run").glob("retrain-*"))
    assert [evolve.load(folder).best.metrics["loss"] for folder in folders] == [1, 20, 300]
    assert "remeasure=false" in refused("resume", folders[0])
    run("resume", folders[0], "--set", "remeasure=false")


def once(config, scale=1):
    return scale * config["x"]


def tenfold(config):
    return 10 * config["x"]


def scaled_by(scale):
    def scaled(config):
        return scale["by"] * config["x"]

    return scaled


class Scaled:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, config):
        return self.scale * config["x"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (scaled_by({"by": 1}), scaled_by({"by": 10})),
        (Scaled(1), Scaled(10)),
        (once, tenfold),
        (partial(once, scale=1), partial(once, scale=10)),
        (
            lambda config: config["x"],
            lambda config: 10 * config["x"],
        ),
    ],
)
def test_another_function_from_the_same_file_does_not_keep_the_old_scores(first, second):
    def losses(function):
        settings = {"parameters": {"x": {"values": [1, 2]}}, "method": "grid", "executor": "inline"}
        done = evolve.sweep(function, **settings, objectives="loss", out="run", resume=True)
        return [row["metrics"]["loss"] for row in done.leaderboard()]

    assert losses(first) == losses(first) == [1, 2]
    assert losses(second) == [10]
