"""A run of `evolve.optimize` is an ordinary one: it resumes, imports, inherits and is shown."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import optuna
import pytest

import evolve
from commands import run as command
from commands import until
from evolve.record.study import Record
from optuna_objectives import quadratic
from sweeping import write
from wandb_files import offline_runs

pytestmark = pytest.mark.usefixtures("here")
optimize = partial(evolve.optimize, executor="inline", quiet=True)

SCRIPT = """
    import os, time
    import optuna
    import evolve

    def objective(trial):
        x = trial.suggest_float("x", 0, 4)
        if trial.suggest_categorical("kind", ["flat", "nested"]) == "nested":
            x -= trial.suggest_float("y", 0, x)
        with open("calls.txt", "a") as file:
            print(trial.number, trial.params, file=file)
        while os.environ.get("HOLD") == str(trial.number):
            time.sleep(0.05)
        for step in range(3):
            trial.report(abs(x - 1) + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned()
        return abs(x - 1)

    if __name__ == "__main__":
        evolve.optimize(objective, trials=16, workers=1, out=os.environ["OUT"], resume=True)
"""


def story(run):
    return [(t.genome, t.state, t.metrics, t.curves, t.parents) for t in run.trials]


@pytest.mark.slow
def test_a_killed_script_resumes_with_nothing_lost_or_repeated():
    write("tune.py", SCRIPT)
    calls, script = Path("calls.txt"), [sys.executable, "tune.py"]
    with subprocess.Popen(script, env=os.environ | {"OUT": "run", "HOLD": "12"}) as process:
        try:
            until(lambda: calls.exists() and calls.read_text().count("\n") == 13)
        finally:
            process.send_signal(signal.SIGKILL)
    until(lambda: not evolve.load("run").live)
    command("resume", "run")
    lines = calls.read_text().splitlines()
    assert [int(line.split()[0]) for line in lines] == [*range(13), *range(12, 16)]
    assert lines[12] == lines[13]

    subprocess.run(script, env=os.environ | {"OUT": "unbroken"}, check=True)
    run = evolve.load("run")
    assert story(run) == story(evolve.load("unbroken"))
    assert "complete" in command("rerun", "run", run.best.id).err
    assert calls.read_text().splitlines()[-1] == f"{run.best.id} {run.best.genome}"


def branching(trial):
    x = trial.suggest_float("x", 0, 4)
    if trial.suggest_categorical("kind", ["flat", "nested"]) == "nested":
        x -= trial.suggest_float("y", 0, x)
    trial.set_constraint("large", 0.5 - x)
    return abs(x - 1)


def test_a_run_that_is_extended_trial_by_trial_equals_an_unbroken_one():
    for trials in (3, 11, 12, 14, 18):
        run = optimize(branching, trials=trials, out="run", resume=True)
    assert story(run) == story(optimize(branching, trials=18))


def test_params_survive_a_crash_between_a_result_and_its_optuna_state():
    journal = optimize(quadratic, trials=2, out="run").folder / "study.journal"
    lines = journal.read_text().splitlines(keepends=True)
    last = max(n for n, line in enumerate(lines) if '"result"' in line)
    journal.write_text("".join(lines[: last + 2]) + lines[last + 2][:20])
    run = optimize(quadratic, trials=3, out="run", resume=True)
    recorded = Record(journal).study.trials
    assert [trial.params for trial in recorded] == [trial.genome for trial in run.trials]


def with_attributes(trial):
    x = trial.suggest_float("x", 0, 4)
    widths = trial.suggest_categorical("widths", [(8,), (8, 4)])
    trial.set_user_attr("note", f"{x:.1f}")
    trial.set_constraint("large", 1 - x)
    for step in range(2):
        trial.report(x + 1 - step, step)
    return x + len(widths)


def test_the_lines_that_follow_study_optimize_work_on_the_runs_study():
    run = optimize(with_attributes, trials=6)
    best, x = run.study.best_trial, run.best.genome["x"]
    assert (best.number, best.user_attrs) == (run.best.id, {"note": f"{x:.1f}"})
    assert best.params == {"x": x, "widths": tuple(run.best.genome["widths"])}
    assert (best.intermediate_values, best.constraints) == (
        {0: x + 1, 1: x + 1 - 1},
        {"large": 1 - x},
    )
    assert with_attributes(best) == run.study.best_value
    assert {"value", "params_x", "user_attrs_note"} <= set(run.study.trials_dataframe())
    assert [t.state.name.lower() for t in run.study.trials] == [t.state for t in run.trials]


def test_an_old_study_in_the_other_direction_is_refused_with_the_direction_to_give():
    optuna.create_study(storage="sqlite:///old.db", direction="maximize").optimize(quadratic, 1)
    with pytest.raises(evolve.UsageError, match=r"directions=\['maximize'\]"):
        optimize(quadratic, trials=1, from_run="sqlite:///old.db")


@pytest.mark.slow
def test_a_trial_whose_worker_dies_keeps_the_params_that_killed_it():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return os._exit(1) if trial.number == 0 else x

    run = evolve.optimize(objective, trials=2, workers=1, retries=0, quiet=True)
    assert [(t.state, *t.genome) for t in run.trials] == [("failed", "x"), ("complete", "x")]


def test_an_edited_objective_is_searched_in_its_new_ranges_and_choices():
    def before(trial):
        trial.suggest_float("gone", 0, 1)
        x = trial.suggest_float("x", -9, 9)  # the scores stay comparable, as remeasure=False says
        return (x - 300) ** 2 + len(trial.suggest_categorical("c", "ab"))

    def after(trial):
        return (trial.suggest_int("x", 1, 900) - 300) ** 2 + len(
            trial.suggest_categorical("c", "bz")
        )

    optimize(before, trials=12, out="run")
    run = optimize(after, trials=32, out="run", resume=True, remeasure=False)
    assert all(t.state == "complete" and t.genome.keys() == {"x", "c"} for t in run.trials[12:])
    assert min(abs(trial.genome["x"] - 300) for trial in run.trials[12:]) < 30


def test_an_old_study_is_imported_and_its_trials_guide_the_first_new_ones():
    study = optuna.create_study(
        storage="sqlite:///old.db", sampler=optuna.samplers.RandomSampler(0)
    )
    study.set_metric_names(["loss"])
    study.optimize(branching, 15)
    run = optimize(branching, from_run="sqlite:///old.db", trials=5, out="run")
    assert [trial.genome for trial in run.trials[:15]] == [trial.params for trial in study.trials]
    assert not run.best.imported and run.best.metrics["value"] < study.best_value

    more = optimize(branching, from_run="run", trials=1)
    assert story(more)[:20] == story(run) and not any(trial.guide for trial in more.trials)
    assert more.trials[20].parents


def test_given_values_are_tried_and_one_that_does_not_fit_is_reported(caplog):
    first = [{"x": 2, "y": 1}, {"x": 500, "z": 0}]
    run = optimize(quadratic, start_from=first, trials=2, out="run")
    assert run.trials[0].genome == {"x": 2.0, "y": 1} and run.trials[1].genome["x"] == 100
    assert "does not allow x=500" in caplog.text and "did not ask for z" in caplog.text

    with pytest.raises(evolve.UsageError, match="Unknown gene 'X'"):
        evolve.enqueue("run", X=1)
    evolve.enqueue("run", y=-1)
    run = optimize(quadratic, start_from=first, trials=3, out="run", resume=True)
    assert run.best.genome == {"x": 2.0, "y": -1}


def test_the_commands_and_the_report_show_the_params():
    run = optimize(branching, trials=6, out="run")
    rows = command("leaderboard", "run", "--format", "json").json()
    assert rows[0]["genome"] == run.best.genome
    assert run.best.genome["kind"] in command("inspect", "run").out
    command("report", "run", "--out", "report.html")
    assert "nested" in Path("report.html").read_text()
    again = evolve.rerun("run", run.best.id, function=branching)
    assert (again.genome, again.metrics) == (run.best.genome, run.best.metrics)
    assert json.dumps(evolve.status("run")["best"])


@pytest.mark.slow
def test_wandb_gets_each_trials_params_as_its_config():
    run = optimize(branching, trials=3, out="run", wandb="tuning")
    logged = [one for one in offline_runs("run").values() if one.run.job_type == "trial"]
    configs = {one.summary["trial/id"]: one.config for one in logged}
    assert configs == {trial.id: trial.genome for trial in run.trials}


def growing(trial):
    import torch

    fold = trial.suggest_int("fold", 0, 1)
    model = torch.nn.Linear(1, trial.suggest_int("width", 2, 40))
    torch.nn.init.zeros_(model.bias)
    evolve.inherit(model, torch.ones(1, 1))
    model.bias.data += 1
    return model.bias.max().item() + fold / 10


@pytest.mark.slow
def test_an_objective_inherits_within_a_fold_and_its_lineage_is_retrained():
    run = optimize(growing, direction="maximize", trials=12, out="run")
    children = [trial for trial in run.trials if trial.donor is not None]
    assert all(t.genome["fold"] == run.trials[t.donor].genome["fold"] for t in children)
    assert int(run.best.metrics["value"]) == len(run.schedule()) > 2
    again = evolve.retrain(run, function=growing, quiet=True).best
    assert (again.genome, again.metrics["value"]) == (run.best.genome, run.best.metrics["value"])
