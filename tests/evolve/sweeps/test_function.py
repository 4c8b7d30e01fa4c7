"""`evolve.sweep` on a Python function."""

import linecache
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import ModuleType

import numpy as np
import pytest
import torch

import evolve
from commands import refused, run
from evolve.sweeps import state
from evolve.sweeps.signature import count_arguments
from sweeping import LOSS, write

pytestmark = pytest.mark.usefixtures("here")
X = {"x": {"values": [1, 2, 3]}}


def sweep(function, **more):
    keys = {"parameters": X, "method": "grid", "objectives": "loss", "executor": "inline"}
    return evolve.sweep(function, **keys | more, quiet=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda config: config["x"],
        lambda config, scale=1: {"loss": np.float32(config["x"] * scale), "name": "text"},
        lambda config, trial: trial.report(loss=torch.tensor(config["x"])),
        lambda config: evolve.log({"loss": config["x"]}),
        lambda config: Decimal(config["x"]),
        lambda config: f"{config['x']}.0",
        lambda config: evolve.log(loss=Fraction(config["x"]), many=np.ones(2)),
        lambda config: evolve.log(loss=f" {config['x']}e0"),
        lambda config: ThreadPoolExecutor().submit(evolve.log, loss=config["x"]).result(),
    ],
)
def test_every_way_of_reporting(function):
    assert [trial.metrics for trial in sweep(function).trials] == [{"loss": x} for x in (1, 2, 3)]


def test_a_parameter_that_the_function_never_reads_is_warned_of(caplog):
    def reads_another(config):
        return config.get("lr", 0.1)

    def hands_it_on(config):
        return len(dict(**config)) + config.get("lr", 0.1)

    sweep(hands_it_on)
    assert not caplog.text
    sweep(reads_another)
    assert "not seen to read x," in caplog.text and "It read lr," in caplog.text


def test_optional_arguments_are_filled_only_if_they_are_meant_for_the_sweep():
    wandb = None
    counts = {
        lambda epochs=3: 0: 0,
        lambda checkpoint=None: wandb: 0,
        lambda config=None, checkpoint=None: wandb: 1,
        lambda config=None, trial=None: wandb: 2,
        lambda c=None: 0: 1,
    }
    assert list(map(count_arguments, counts)) == list(counts.values())


def test_log_does_nothing_outside_a_sweep(capsys):
    assert evolve.log(loss=1) is False
    assert capsys.readouterr() == ("", "")


def test_a_file_with_several_objectives_gives_a_front():
    file = write(
        "sweep.yaml",
        """
        method: bayes
        metrics: [{name: cost}, {name: score, goal: maximize}]
        parameters: {net: {parameters: {x: {values: [1, 2, 3]}}}}
        """,
    )
    score = {1: 5, 2: 4, 3: 9}
    swept = evolve.sweep(
        lambda config: (config["net"]["x"], score[config["net"]["x"]]), file, executor="inline"
    )
    assert [trial.genome for trial in swept.front] == [{"net.x": 1}, {"net.x": 3}]


def test_a_function_learns_that_it_should_stop():
    def train(config, trial):
        for _ in range(5):
            if trial.report(loss=config["x"]):
                assert trial.should_stop
                break

    swept = sweep(train, early_terminate={"type": "hyperband", "min_iter": 2})
    assert [(t.state, t.epochs) for t in swept.trials[:2]] == [("complete", 5), ("pruned", 2)]


@pytest.mark.slow
def test_a_function_for_wandbs_agent_runs_unchanged_and_leaves_the_client_as_it_was():
    import wandb

    def train():
        wandb.init(mode="online", config={"x": 0, "epochs": 3})
        for _ in range(wandb.config.epochs):
            wandb.log({"loss": wandb.config.x})
            logged.append(wandb.config.x)
        return "a model"

    logged, before = [], (wandb.init, wandb.Run.log, dict(os.environ))
    swept = sweep(train, trials=2, early_terminate={"type": "hyperband", "min_iter": 2})
    assert [(t.state, t.curves["loss"]) for t in swept.trials] == [
        ("complete", [1, 1, 1]),
        ("pruned", [2, 2]),
    ]
    assert logged == [1, 1, 1, 2]
    assert (wandb.init, wandb.Run.log, dict(os.environ)) == before
    with pytest.raises(evolve.RunError, match="never saw its values"):
        sweep(lambda: 1)


def test_the_cause_of_a_failure_is_its_whole_exception():
    def train(config):
        if config["x"] == 2:
            raise ValueError("sizes differ:\n  a is 3\n  ^^^^")
        return 1.0 if config["x"] == 1 else compile("x = = 1", "model.py", "exec")

    assert [trial.error for trial in sweep(train).trials[1:]] == [
        "ValueError: sizes differ:\n  a is 3\n  ^^^^",
        "SyntaxError: invalid syntax (model.py, line 1)",
    ]


def test_mistakes_are_explained():
    with pytest.raises(evolve.UsageError, match=r"takes \(config\) or \(config, trial\)"):
        sweep(lambda config, trial, data: 1)
    with pytest.raises(evolve.UsageError, match=r"parameters\.x\.values\.0 is <class"):
        sweep(print, parameters={"x": {"values": [int]}})
    with pytest.raises(evolve.RunError, match="returned 'fine'"):
        sweep(lambda config: "fine")
    with pytest.raises(evolve.RunError, match=r"Save its state_dict\(\)"):
        sweep(lambda config, trial: trial.save(torch.nn.ReLU()))
    with pytest.raises(evolve.UsageError, match="save none"):
        sweep(lambda config: 1, strategy="pbt", trials=9)


@pytest.mark.slow
def test_a_checkpoint_comes_back_as_it_went():
    model = torch.nn.BatchNorm1d(3).to(torch.bfloat16)
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 3, dtype=torch.bfloat16)).sum().backward()
    optimiser.step()
    tensors = [
        model.state_dict(),
        optimiser.state_dict()["state"],
        torch.eye(3).T[1:],
        torch.ones(0),
    ]
    plain = {"a": (1, 2.5, None, True), 3: ["dict", b"", b"raw"], (1, 2): np.int64(4)}
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(2.0), np.zeros((0, 2))]

    back = state.unpack(state.pack([tensors, plain, arrays]))
    torch.testing.assert_close(back[0], tensors, rtol=0, atol=0)
    assert back[1] == plain
    for found, expected in zip(back[2], arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


SCRIPT = """
    import os, sys, evolve

    def train(config, trial):
        start = trial.load() or 0
        for epoch in range(start, 3):
            trial.report(loss=config["x"] + epoch, started=start)
            trial.save(epoch + 1)
            if trial.id == 0 and epoch == 1:
                os.kill(os.getpid(), 9)

    if __name__ == "__main__":
        evolve.sweep(train, "sweep.yaml", trials=1, workers=1, out="../run")
"""


@pytest.mark.slow
def test_a_scripts_function_recovers_from_its_checkpoint_and_resumes_from_the_record():
    write("code/sweep.yaml", "method: grid\nparameters: {x: {values: [10, 20]}}\n" + LOSS)
    write("code/tune.py", SCRIPT)
    subprocess.run([sys.executable, "tune.py"], cwd="code", check=True)
    run("resume", "run", "--trials", 2)

    swept = evolve.load("run")
    assert [trial.curves for trial in swept.trials] == [
        {"loss": [10, 11, 12], "started": [0, 0, 2]},
        {"loss": [20, 21, 22], "started": [0, 0, 0]},
    ]
    assert [trial.epochs for trial in swept.trials] == [3, 3]
    assert swept.checkpoint() == 3


def test_a_notebooks_function_reaches_workers_and_resumes_by_another_call():
    cell = {"__name__": "__main__", "offset": 5}
    exec("def train(config): return config['x'] + offset", cell)
    sweep(cell["train"], executor="local", workers=1, trials=1, out="run")

    assert "resume=True" in refused("resume", "run", "--trials", 2, "--executor", "inline")
    swept = sweep(cell["train"], trials=3, out="run", resume=True)
    assert [trial.metrics["loss"] for trial in swept.trials] == [6, 7, 8]


MODEL = "class Model:\n    def loss(self, x):\n        return x + {}\n"
OBJECTIVE = """
def objective(trial, high):
    return Model().loss(trial.suggest_float("x", 0, high))
class Objective:
    def __call__(self, trial):
        return objective(trial, 1)
"""


@pytest.mark.parametrize("objective", ["lambda trial: objective(trial, 1)", "Objective()"])
def test_a_notebooks_scores_are_outdated_by_an_edited_model_and_not_by_more_trials(
    objective, monkeypatch
):
    notebook, cells = ModuleType("__main__"), iter(range(99))
    notebook.optimize = partial(evolve.optimize, executor="inline", out="run", resume=True)
    monkeypatch.setitem(sys.modules, "__main__", notebook)

    def execute(*sources):
        for source in sources:
            name = f"<cell {next(cells)}>"
            monkeypatch.setitem(linecache.cache, name, (0, None, source.splitlines(True), name))
            exec(compile(source, name, "exec"), vars(notebook))
        return [bool(trial.outdated) for trial in notebook.run.trials]

    launch = f"run = optimize({objective}, trials={{}})\n"
    execute(MODEL.format(0), OBJECTIVE, launch.format(1))
    assert execute(launch.format(2)) == [False, False]
    assert execute(MODEL.format(10), launch.format(4))[:3] == [True, True, False]
    assert notebook.run.best.metrics["value"] >= 10
