"""Ray Tune's function trainables in `evolve.sweep`, with only the launching line changed."""

import io
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import ray
from ray import tune

import evolve
import trainables
from commands import run as command
from evolve.core.job import Preempted
from evolve.sweeps.tune.wrappers import resource_settings
from sweeping import write

pytestmark = pytest.mark.usefixtures("here")
LOCAL = {"executor": "local", "stream": "cpu", "workers": 1}
X = {"x": tune.grid_search([1, 2, 3])}


def sweep(function, parameters=X, objectives="loss:min", **more):
    keywords = {"executor": "inline", "quiet": True, "seed": 0} | more
    return evolve.sweep(function, parameters=parameters, objectives=objectives, **keywords)


def states(run):
    return [trial.error or trial.state for trial in run.trials]


def report_with_checkpoint(metrics, step):
    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/inner/step", str(step))
        tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


def step_of_checkpoint():
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            return int(Path(folder, "inner/step").read_text())
    return 0


def test_a_trainable_that_returns_its_score_tries_its_whole_grid_first():
    run = sweep(trainables.returning, trainables.RETURNING, "score:min", trials=8)
    assert [trial.genome["a"] for trial in run.trials[:4]] == [0.001, 0.01, 0.1, 1.0]
    assert len({trial.key for trial in run.trials}) == 8
    assert all(t.metrics["score"] == t.genome["a"] ** 2 + t.genome["b"] for t in run.trials)


def test_an_endless_trainable_is_ended_by_stop_or_stopped_early():
    rules = {"stop": {"training_iteration": 8}, "early_terminate": {"min_iter": 2, "eta": 2}}
    run = sweep(trainables.endless, trainables.ENDLESS, "mean_loss", trials=10, **rules)
    lengths = {(trial.state, len(trial.curves["mean_loss"])) for trial in run.trials}
    assert lengths - {("pruned", 4)} == {("complete", 8), ("pruned", 2)}


@pytest.mark.slow
def test_a_pytorch_trainable_gets_its_parameters_resources_and_own_folder():
    import torch

    run = sweep(trainables.wrapped_torch(), trainables.WITH_TORCH, trials=3, executor="local")
    assert states(run) == ["complete"] * 3
    assert (run.settings.cpus_per_trial, run.settings.stream) == (1, "cpu")
    epoch, weights, _ = torch.load(io.BytesIO(run.checkpoint()["files"]["checkpoint.pt"]))
    assert (epoch, len(weights["0.bias"])) == (3, run.best.genome["hidden"])
    assert len(list(Path().glob("**/trials/*/my_model"))) == 3 and not Path("my_model").exists()


def test_a_trainable_for_pbt_goes_on_from_its_parents_checkpoint():
    rounds = {"strategy": "pbt", "stop": {"training_iteration": 2}, "evolution": {"population": 2}}
    run = sweep(trainables.climbing, trainables.CLIMBING, "mean_accuracy:max", trials=6, **rounds)
    assert [t.curves["step"] for t in run.trials if t.generation == 2] == [[5, 6], [5, 6]]
    climbed = 2 * sum(past.genome["lr"] for past in run.schedule())
    assert run.best.metrics["mean_accuracy"] == pytest.approx(climbed)


def test_a_generator_yields_nested_metrics_over_a_nested_space():
    run = sweep(trainables.yielding, trainables.YIELDING, "valid/loss:min", trials=6, out="run")
    assert states(run) == ["complete"] * 6
    assert len(run.best.curves["valid/loss"]) == 3
    assert run.best.genome["model.activation"] == "tanh"
    assert run.best.details["sample_from"] == {"model.head": 2 * run.best.genome["model.widths.0"]}

    again = {"function": trainables.yielding, "executor": "inline", "quiet": True}
    with pytest.raises(evolve.EvolveError, match="same parameters= again"):
        evolve.retrain(run, **again)
    retrained = evolve.retrain(run, parameters=trainables.YIELDING, **again)
    assert retrained.best.metrics["valid/loss"] == run.best.metrics["valid/loss"]
    more = {"trials": 7, "out": "run", "resume": True}
    assert (
        len(sweep(trainables.yielding, trainables.YIELDING, "valid/loss:min", **more).trials) == 7
    )


@pytest.mark.slow
def test_a_lightning_trainable_reports_through_tunes_own_callback(monkeypatch):
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v4-8")  # Lightning asks torch_xla, even for a CPU
    run = sweep(trainables.with_lightning, trainables.WITH_LIGHTNING, trials=2, **LOCAL)
    assert [len(trial.curves["loss"]) for trial in run.trials] == [3, 3], states(run)
    assert list(run.checkpoint()["files"]) == ["checkpoint"]


WATCHED = """
    import json, os, signal, socket, sys, tempfile, time
    from pathlib import Path

    HERE = Path(__file__).absolute().parent

    def watch(event, arguments):
        connects = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
        starts_ray = event == "subprocess.Popen" and "/ray/core/" in str(arguments[1])
        if connects or starts_ray or event == "socket.getaddrinfo":
            (HERE / "contacted").write_text(f"{event} {arguments}")
            raise RuntimeError(event)

    sys.addaudithook(watch)
    import ray
    from ray import tune
    import evolve

    def train(config):
        start = 0
        if checkpoint := tune.get_checkpoint():
            start = int(Path(checkpoint.to_directory("restored"), "step").read_text())
        for step in range(start + 1, 5):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "step").write_text(str(step))
                metrics = {"loss": sum(config["sizes"]) / step, "start": start}
                metrics["ray"] = ray.is_initialized() + (type(config["sizes"]) is not tuple)
                tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
            if step == 2 and not (HERE / "killed").exists():
                (HERE / "killed").touch()
                time.sleep(0.5)
                os.kill(os.getpid(), signal.SIGKILL)

    if __name__ == "__main__":
        space = {"sizes": (tune.grid_search([12, 24]), 0)}
        evolve.sweep(train, parameters=space, objectives="loss", trials=1, workers=1, out="run")
        assert not ray.is_initialized()
"""


@pytest.mark.slow
def test_a_killed_trial_goes_on_from_its_checkpoint_and_ray_is_never_started():
    subprocess.run([sys.executable, write("watched.py", WATCHED)], check=True)
    command("resume", "run", "--trials", 2)
    killed, other = evolve.load("run").trials
    assert killed.curves == {"loss": [12, 6, 4, 3], "start": [0, 0, 2, 2], "ray": [0] * 4}
    assert other.curves["loss"] == [24, 12, 8, 6] and other.metrics["ray"] == 0
    assert not Path("contacted").exists()


@pytest.mark.parametrize("at", [2, 3])
def test_a_preempted_trial_trains_as_long_as_stop_says_in_all(at):
    def train(config):
        for step in range(step_of_checkpoint() + 1, 99):
            try:
                report_with_checkpoint({"loss": step}, step)
            finally:
                if step == at and not Path("preempted").exists():
                    Path("preempted").touch()
                    raise Preempted

    run = sweep(train, trials=1, stop={"training_iteration": 3})
    assert (states(run), run.best.curves["loss"]) == (["complete"], [1, 2, 3])
    assert Path("preempted").exists() and run.checkpoint()["files"] == {"inner/step": b"3"}


def test_a_trainable_that_never_loads_its_checkpoint_is_retried_from_its_start():
    def train(config):
        for step in (1, 2, 3):
            report_with_checkpoint({"loss": step}, step)
            if step == 2 and not Path("preempted").exists():
                Path("preempted").touch()
                raise Preempted

    run = sweep(train, trials=1)
    assert run.best.curves["loss"] == [1, 2, 3]
    assert run.checkpoint()["files"] == {"inner/step": b"3"}


def test_a_report_ends_the_trial_when_it_is_done_or_reaches_a_stop():
    def train(config):
        for step in range(1, 99):
            tune.report({"loss": 0, "acc": step * config["x"], "done": step == 4})

    run = sweep(train, stop={"acc": 6, "typo": 1})
    assert [(t.state, t.metrics["acc"]) for t in run.trials] == [("complete", n) for n in (4, 6, 6)]
    assert "never gave tune.report typo" in run.best.details["warnings"][0]


def test_trials_on_several_threads_each_report_to_their_own():
    def train(config):
        barrier = sys.modules["trainables"].barrier
        barrier.wait(60)
        tune.report({"loss": config["x"], "id": int(tune.get_context().get_trial_id()[-5:])})
        barrier.wait(60)

    trainables.barrier = threading.Barrier(3)
    run = sweep(train, workers=3, look_ahead="never")
    assert [t.metrics for t in run.trials] == [{"loss": n + 1, "id": n} for n in range(3)]
    with pytest.warns(UserWarning, match="meant to only be called inside"):
        assert tune.get_checkpoint() is None


def test_the_context_describes_the_trial():
    def train(config):
        context = tune.get_context()
        facts = [context.get_experiment_name(), context.get_trial_name()]
        facts.append(context.get_trial_resources().required_resources)
        write(f"{context.get_trial_dir()}/facts.json", json.dumps(facts))
        return 0

    sweep(train, trials=1, out="mine")
    assert json.loads(Path("mine/trials/0/facts.json").read_text()) == [
        *("mine", "mine_00000", {"CPU": 1})
    ]


def test_tune_report_works_beside_a_sweep_files_parameters():
    run = sweep(lambda config: tune.report({"loss": config["x"]}), {"x": {"values": [4]}}, trials=1)
    assert run.best.metrics == {"loss": 4}


@pytest.mark.parametrize("held_in", ["with_parameters", "closure", "space"])
def test_no_trial_gets_an_object_that_another_has_changed(held_in):
    seen = set()

    def train(config, given=None):
        mine = {"with_parameters": given, "closure": seen, "space": config["held"]}[held_in]
        mine.add(config["x"])
        return len(mine)

    run = sweep(tune.with_parameters(train, given=set()), X | {"held": set()})
    assert [trial.metrics["loss"] for trial in run.trials] == [1, 1, 1]


@pytest.mark.slow
def test_a_model_that_a_module_holds_is_new_in_each_trial(monkeypatch):
    module = """
        class Model:
            fits = 0

            def fit(self):
                self.fits += 1
                return self.fits

        model = Model()

        def train(config):
            return model.fit()
    """
    monkeypatch.syspath_prepend(write("code/holds_model.py", module).parent.absolute())
    import holds_model

    try:
        run = sweep(holds_model.train, **LOCAL)
    finally:
        del sys.modules["holds_model"]
    assert [trial.metrics["loss"] for trial in run.trials] == [1, 1, 1]


def test_a_function_with_a_tune_space_may_still_take_the_trial():
    run = sweep(lambda config, trial: trial.report(loss=config["x"] + trial.id))
    assert [trial.metrics["loss"] for trial in run.trials] == [1, 3, 5]


def test_build_gets_the_same_config_as_the_trainable():
    import torch

    def build(config):
        return torch.nn.Linear(*config["sizes"])

    space = {"sizes": [2, tune.grid_search([1, 3])]}
    run = sweep(lambda config: 0, space, "loss,params", build=build, example=torch.ones(1, 2))
    assert [trial.metrics["params"] for trial in run.trials] == [3, 9]


def test_a_secret_among_the_constants_reaches_the_trainable_and_not_the_record(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    space = X | {"wandb": {"api_key": "0123456789abcdef", "tags": ("a",)}}
    run = sweep(lambda config: len(config["wandb"]["api_key"]), space, trials=1, out="run")
    assert run.best.metrics["loss"] == 16
    assert b"0123456789abcdef" not in Path("run/study.journal").read_bytes()


@pytest.mark.parametrize(
    ("asked", "given", "settings"),
    [
        ({"cpu": 2.5}, {}, {"stream": "cpu", "cpus_per_trial": 3}),
        ({"gpu": 2}, {}, {"stream": "gpu", "devices_per_trial": 2}),
        (
            {"gpu": 0.25, "memory": 1e9},
            {"executor": "ray"},
            {"stream": "gpu", "ray.workers_per_gpu": 4, "ray.resources": {"memory": 1e9}},
        ),
    ],
)
def test_resources_become_settings(asked, given, settings):
    assert resource_settings(tune.with_resources(lambda config: 0, asked), given) == settings


class Stepping(tune.Trainable):
    def step(self):
        return {"loss": 0}


def needing(resources):
    return tune.with_resources(lambda config: 0, resources)


@pytest.mark.parametrize(
    ("function", "more", "message"),
    [
        (Stepping, {}, r"Stepping is a class trainable.*def train\(config\).*EvolveSearch"),
        (tune.with_parameters(Stepping, data=1), {}, "Stepping is a class trainable"),
        (needing(lambda config: {"cpu": 1}), {}, "given a function.*the most that a trial needs"),
        (needing(tune.PlacementGroupFactory([{"CPU": 1}] * 2)), {}, "one process"),
        (None, {}, "for a function trainable, and this sweep has none"),
        (abs, {"metric": "acc"}, 'objectives="acc:min"'),
        (abs, {"name": "experiment"}, "Write out="),
        (abs, {"num_samples": 3}, "Write trials="),
        (abs, {"scheduler": tune.schedulers.ASHAScheduler()}, "early_terminate="),
        (abs, {"stop": lambda trial_id, result: True}, "have the function return"),
        (abs, {"parameters": X | {"data": ray.ObjectRef.nil()}}, "tune.with_parameters"),
        (abs, {"parameters": X | {"f": abs}, "build": abs}, "Choose among names"),
    ],
)
def test_what_cannot_run_is_refused_before_a_run_is_made(here, function, more, message):
    with pytest.raises(evolve.UsageError, match=message):
        sweep(function, **more, out="run")
    assert not list(here.iterdir())


def test_a_space_in_the_place_of_a_sweep_file_is_refused():
    with pytest.raises(evolve.UsageError, match="parameters="):
        evolve.sweep(abs, X)
