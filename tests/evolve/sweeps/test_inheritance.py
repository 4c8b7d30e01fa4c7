"""One line in the user's own loop."""

import os
from functools import partial

import pytest
import torch
from safetensors.torch import load

import evolve
from looping import EXAMPLE, WIDTHS, age, build, train, with_hugging_faces_trainer, with_lightning
from sweeping import sweep_script

pytestmark = pytest.mark.usefixtures("here")
sweep = partial(evolve.sweep, objectives="rounds:max", executor="inline", quiet=True)
grid = partial(sweep, parameters=WIDTHS, method="grid")
MANY = {"width": {"min": 2, "max": 40}, "lr": {"min": 0.0, "max": 1.0}}


def scores(run, name="rounds"):
    return [trial.metrics.get(name, trial.error) for trial in run.trials]


def test_outside_a_sweep_it_does_nothing():
    model = build({"width": 2})
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert evolve.inherit(model, EXAMPLE) == 0
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_children_go_on_from_their_donors_and_the_cost_is_recorded():
    def returning(config):
        evolve.inherit(model := build(config), EXAMPLE)
        return age(model)

    run = grid(returning, objectives="rounds:max,flops")
    assert scores(run) == [trial.lineage_epochs for trial in run.trials] == [1, 2, 3]
    assert (scores(run, "flops"), scores(run, "params")) == ([8, 12, 16], [11, 16, 21])
    assert [trial.inherited for trial in run.trials] == [0, 11 / 16, 16 / 21]
    assert [trial.details["transfer"] for trial in run.trials] == ["none", "traced", "traced"]


@pytest.mark.parametrize("strategy", ["surrogate", "nsga2", "optuna:tpe"])
def test_the_strategy_picks_donors_and_keeps_few(strategy):
    run = sweep(train, parameters=MANY, strategy=strategy, trials=14, evolution={"population": 3})
    assert all(trial.donor is not None for trial in run.trials[10:])
    assert scores(run) == [trial.lineage_epochs for trial in run.trials]
    tied = len(run.front)
    assert len(list(run.folder.glob("blobs/*"))) <= 3 + tied


def test_a_resumed_sweep_goes_on_as_an_unbroken_one():
    whole = sweep(train, parameters=MANY, trials=8)
    sweep(train, parameters=MANY, trials=5, out="run")
    parts = sweep(train, parameters=MANY, trials=8, out="run", resume=True)
    assert [(t.genome, t.donor) for t in parts.trials] == [
        (t.genome, t.donor) for t in whole.trials
    ]


@pytest.mark.parametrize("strategy", ["surrogate", "grid"])
def test_code_that_never_calls_it_has_no_donors_though_it_saves(strategy):
    def saving(config, trial):
        assert trial.load() is None
        trial.save(config)
        return config["width"]

    parameters = {"width": MANY["width"]}
    run = sweep(saving, parameters=parameters, strategy=strategy, trials=12)
    assert {(t.state, t.donor, t.inherited) for t in run.trials} == {("complete", None, 0)}
    assert [trial for trial in run.trials if trial.blobs] == run.front
    assert not any(trial.parents for trial in run.trials[:5])  # inheriting would open with four


def test_a_donors_checkpoint_is_not_handed_to_a_child_of_another_shape():
    def both(config, trial):
        assert trial.load() is None
        train(config, trial)
        trial.save(config)

    assert scores(grid(both)) == [1, 2, 3]


def test_each_of_several_models_has_its_own_donor():
    def two(config, trial):
        first, second = build(config), build({"width": 9})
        for model in (first, torch.compile(second, backend="eager")):
            trial.inherit(model, (EXAMPLE,))
        return {"rounds": age(first), "other": age(second, 10)}

    run = grid(two)
    assert (scores(run), scores(run, "other")) == ([1, 2, 3], [10, 20, 30])


def test_a_model_that_cannot_be_traced_inherits_by_name_and_the_record_says_so():
    def misfit(config, trial):
        trial.inherit(model := build(config), torch.ones(1, 7))
        return age(model)

    last = grid(misfit).trials[-1]
    assert (last.metrics["rounds"], last.details["transfer"]) == (3, "names")
    assert "cannot be multiplied" in last.details["untraced"]
    assert "could not be traced" in last.details["warnings"][0]


def test_diverged_weights_are_handed_to_nobody():
    def diverging(config, trial):
        trial.inherit(model := build(config), EXAMPLE)
        rounds = age(model)
        model[0].weight.data /= config["width"] != 3
        return rounds

    run = grid(diverging)
    assert [trial.donor for trial in run.trials] == [None, 0, 0]
    assert "not finite" in run.trials[1].details["warnings"][0]


DDP = """
    import sys, torch, evolve, looping
    from torch import distributed, multiprocessing

    def work(rank, width):
        distributed.init_process_group("gloo", rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(looping.build({"width": width}))
        evolve.inherit(model, looping.EXAMPLE + rank)
        both = [None, None]
        distributed.all_gather_object(both, model.state_dict())
        torch.testing.assert_close(*both, rtol=0, atol=0)
        evolve.log(rounds=looping.age(model.module))
        distributed.destroy_process_group()

    import torch._dynamo  # once, before the fork
    multiprocessing.start_processes(work, (int(sys.argv[1][-1]),), 2, start_method="fork")
"""


@pytest.mark.slow
def test_a_script_inherits_under_ddp(monkeypatch):
    support = os.path.dirname(build.__code__.co_filename)
    monkeypatch.setenv("PYTHONPATH", support, prepend=os.pathsep)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    file = "method: grid\nparameters: {width: {values: [2, 3]}}"
    flags = ("--objectives", "rounds:max,flops", "--executor", "inline")
    run, _ = sweep_script(DDP, file, *flags)
    assert (scores(run), scores(run, "flops")) == ([1, 2], [8, 12])
    assert (run.trials[1].donor, run.trials[1].inherited) == (0, 11 / 16)
    assert load(run.store.get(run.best.blobs["weights"]))["2.bias"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("fit", [with_lightning, with_hugging_faces_trainer])
def test_a_frameworks_trainer_goes_on_from_its_donor(fit, monkeypatch):
    """In a worker, since these libraries change the process that they are imported into."""
    monkeypatch.setenv("USE_TORCH_XLA", "0")
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v4-8")  # Lightning asks torch_xla, even for a CPU
    alone = {"executor": "local", "stream": "cpu", "workers": 1, "cpus_per_trial": 1}
    donor, child = grid(fit, objectives="after:min", trials=2, look_ahead="never", **alone).trials
    assert child.details.get("transfer") == "traced", child.log
    assert donor.metrics["after"] < donor.metrics["before"]
    assert child.metrics["before"] == pytest.approx(donor.metrics["after"], rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_trials_of_an_inheriting_sweep_span_each_range(seed):
    run = sweep(train, parameters=MANY, trials=4, seed=seed, look_ahead="never")
    rates = [trial.genome["lr"] for trial in run.trials]
    assert max(rates) - min(rates) > 0.5
