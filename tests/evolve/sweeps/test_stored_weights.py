"""Which of a trial's weights are stored, and how often frozen ones are."""

import os
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load, load_file
from torch import nn
from torch.utils.data import TensorDataset

import evolve
from evolve.control.shared import SharedBlobs
from evolve.core import Trial
from evolve.core.job import Blob
from evolve.sweeps import snapshots
from looping import EXAMPLE, WIDTHS, age, build
from sweeping import sweep_script

pytestmark = pytest.mark.usefixtures("here")
sweep = partial(evolve.sweep, executor="inline", quiet=True, method="grid")
ACCURACIES = [0.5, 0.75, 0.625, 0.25, 0.375]
LOSSES = [0.9, 0.8, 0.3, 0.7, 0.6]


def stored_epoch(run):
    return load(run.store.get(run.best.blobs["weights"]))["2.bias"].item()


def train_for_five_epochs(report, result, config, trial):
    trial.inherit(model := build(config), EXAMPLE)
    for epoch in range(5):
        age(model)
        trial.report(report(epoch))
    age(model)  # training that no report has measured
    return result


HABITS = {
    "returns the best": (lambda n: {"acc": ACCURACIES[n]}, 0.75, 2),
    "returns nothing": (lambda n: {"acc": ACCURACIES[n]}, None, 5),
    "reports the best so far": (lambda n: {"acc": max(ACCURACIES[: n + 1])}, None, 2),
    "picks by loss": (lambda n: {"acc": ACCURACIES[n], "loss": LOSSES[n]}, 0.625, 3),
    "reports under another name": (lambda n: {"val_acc": ACCURACIES[n]}, 0.75, 2),
    "measures again at the end": (lambda n: {"acc": ACCURACIES[n]}, 0.7, 6),
    "meets its training accuracy": (lambda n: {"train_acc": ACCURACIES[n]}, 0.75, 6),
}


@pytest.mark.parametrize("habit", HABITS)
def test_the_stored_weights_are_those_that_earned_the_score(habit):
    report, result, epoch = HABITS[habit]
    train = partial(train_for_five_epochs, report, result)
    run = sweep(train, parameters=WIDTHS, trials=1, objectives="acc,params")
    assert stored_epoch(run) == epoch


def test_a_large_model_keeps_its_best_weights(monkeypatch):
    monkeypatch.setattr(snapshots, "_MOST_BYTES", 1)
    train = partial(train_for_five_epochs, *HABITS["returns the best"][:2])
    assert stored_epoch(sweep(train, parameters=WIDTHS, trials=1, objectives="acc")) == 2


def test_the_best_weights_are_copied_however_long_that_takes(monkeypatch):
    monkeypatch.setattr(snapshots, "_FREE_SECONDS", -1e9)
    train = partial(train_for_five_epochs, *HABITS["returns the best"][:2])
    run = sweep(train, parameters=WIDTHS, trials=1, objectives="acc")
    assert (stored_epoch(run), run.best.details.get("warnings")) == (2, None)


def normalised(config):
    return nn.Sequential(nn.Linear(3, config["width"]), nn.BatchNorm1d(config["width"]))


@torch.no_grad()
def distance(model):
    return (model.eval()(EXAMPLE).mean() - 1).abs().item()


def epochs(model):
    """Train so that the outputs' mean rises past 1, and yield the distance after each epoch."""
    optimiser = torch.optim.SGD(model[1].parameters(), 0.5)
    for _ in range(9):
        optimiser.zero_grad()
        (-model.train()(torch.randn(64, 3) / 10 + 1).mean()).backward()
        optimiser.step()
        yield distance(model)


def keep_the_best(model):
    best = float("inf")
    for value in epochs(model):
        best = min(best, value)
    return best


def keep_a_list(model):
    val_losses = []
    for value in epochs(model):
        val_losses += [value]
    return min(val_losses)


def keep_the_last(model):
    for val_loss in epochs(model):
        assert val_loss > 0
    return val_loss


@pytest.mark.parametrize("fit", [keep_the_best, keep_a_list, keep_the_last])
def test_the_export_has_the_score_of_code_that_reports_nothing(fit):
    def train(config, trial):
        trial.inherit(model := normalised(config), EXAMPLE)
        score = fit(model)
        assert (score < distance(model)) == (fit is not keep_the_last)
        return score

    run = sweep(train, parameters=WIDTHS, trials=1, objectives="loss")
    evolve.export(run, "model")
    assert distance(evolve.load_model("model", build=normalised)) == run.best.metrics["loss"]


def test_a_trial_says_when_its_scores_weights_were_too_large_to_keep(monkeypatch):
    monkeypatch.setattr(snapshots, "_MOST_BYTES", 1)
    train = partial(train_for_five_epochs, *HABITS["picks by loss"][:2])
    run = sweep(train, parameters=WIDTHS, trials=1, objectives="acc")
    assert "too costly to keep" in run.best.details["warnings"][0]


def test_the_export_scores_as_the_leaderboard_says_and_children_start_from_it():
    def error(model):
        return (model(EXAMPLE) - 3).abs().mean().item()

    def train(config, trial):
        trial.inherit(model := build(config), EXAMPLE)
        errors = []
        for _ in range(9):
            age(model)
            errors.append(error(model))
            trial.report(error=errors[-1])
        return min(errors)

    run = sweep(train, parameters=WIDTHS, objectives="error")
    evolve.export(run, "model")
    assert error(evolve.load_model("model", build=build)) == run.best.metrics["error"]
    assert max(trial.details["transfer_difference"] for trial in run.trials[1:]) < 1e-5


SCRIPT = """
    import evolve, looping
    {start}
    evolve.inherit(model := looping.build(dict(width=2)), looping.EXAMPLE)
    for acc in [0.5, 0.75, 0.625]:
        looping.age(model)
        {report}
    {end}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "report", "end"),
    [
        ("", "print('epoch', f'acc={acc}')", "print('best: acc=0.75')"),
        ("import wandb; wandb.init()", "wandb.log({'acc': acc})", "wandb.summary['acc'] = 0.75"),
        (
            "import torch; best, sgd = 0, torch.optim.SGD([torch.ones(1, requires_grad=True)])",
            "best = max(best, acc); sgd.step()",
            "evolve.log(acc=best)",
        ),
    ],
    ids=["prints", "uses wandb", "logs only its best"],
)
def test_a_script_stores_the_weights_that_earned_its_score(start, report, end, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(build.__code__.co_filename), os.pathsep)
    script = SCRIPT.format(start=start, report=report, end=end)
    file = "method: grid\nparameters: {width: {value: 2}}"
    run, _ = sweep_script(script, file, "--objectives", "acc", "--executor", "inline")
    assert (run.best.metrics["acc"], stored_epoch(run)) == (0.75, 2)


BASE_BYTES = 2 * 4 * 256 * 256
RANKS = {"rank": {"values": [1, 2, 3, 4, 5, 6]}}


class Adapted(nn.Module):
    """A frozen base, and an adapter of the swept rank."""

    def __init__(self, config):
        super().__init__()
        self.base = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(2)))
        for seed, weight in enumerate(self.base.parameters()):
            nn.init.normal_(weight, std=0.06, generator=torch.Generator().manual_seed(seed))
        self.base.requires_grad_(False)
        self.adapter = nn.Sequential(nn.Linear(256, config["rank"]), nn.Linear(config["rank"], 256))

    def forward(self, x):
        return self.base(x) + self.adapter(x)


def tune_adapter(config, trial):
    trial.inherit(model := Adapted(config), torch.ones(1, 256))
    model.adapter[1].bias.data += 1
    trial.report(gain=model(torch.ones(1, 256)).mean())


def copies_of_the_base(run):
    return sum(path.stat().st_size for path in run.folder.glob("blobs/*frozen*")) / BASE_BYTES


@pytest.mark.parametrize(
    "settings", [{}, {"method": "random", "workers": 3}, {"evolution": {"population": 2}}]
)
def test_a_frozen_base_is_stored_once_and_every_kept_trial_exports_whole(settings):
    tuning = partial(sweep, tune_adapter, parameters=RANKS, out="run", objectives="gain:max")
    tuning(trials=3, **settings)
    run = tuning(trials=6, resume=True, **settings)
    assert copies_of_the_base(run) == pytest.approx(1, abs=0.01)
    for trial in [trial for trial in run.trials if trial.blobs]:
        assert trial.blobs["weights"].size < BASE_BYTES / 10
        evolve.export(run, f"model-{trial.id}", trial.id)
        model = evolve.load_model(f"model-{trial.id}", build=Adapted)
        assert model(torch.ones(1, 256)).mean().item() == trial.metrics["gain"]


def test_a_shared_base_is_written_once_and_goes_along_to_other_runs(monkeypatch):
    written, write = [], evolve.blobs.folder.FolderStore.write

    def counting(store, name, content):
        written.extend([store.root] * ("frozen" in name))
        write(store, name, content)

    monkeypatch.setattr(evolve.blobs.folder.FolderStore, "write", counting)
    tuning = partial(sweep, tune_adapter, parameters=RANKS, objectives="gain:max")
    first = tuning(trials=3, out="first", look_ahead="never")
    second = tuning(from_run="first", out="second")
    assert len(written) == 2 * len(set(written)) == 4
    onward = evolve.retrain(second, onward=True, quiet=True)
    gains = [run.best.metrics["gain"] for run in (first, second, onward)]
    assert [gain - gains[0] for gain in gains] == pytest.approx([0, 3, 4], abs=1e-3)


def test_a_lost_base_is_stored_again():
    tuning = partial(sweep, tune_adapter, parameters=RANKS, objectives="gain:max", out="run")
    tuning(trials=1)
    for path in Path("run").glob("blobs/*frozen*"):
        path.unlink()
    run = tuning(trials=2, resume=True)
    evolve.export(run, "model", 1)
    assert "base.1.weight" in load_file("model/model.safetensors")


def test_a_frozen_average_that_moves_is_stored_as_it_was_at_the_score():
    def train(config, trial):
        trial.inherit(model := Adapted(config), torch.ones(1, 256))
        for epoch, accuracy in enumerate(ACCURACIES):
            model.base[0].weight.data.fill_(epoch)
            trial.report(acc=accuracy)
        return max(ACCURACIES)

    evolve.export(sweep(train, parameters=RANKS, trials=1, objectives="acc"), "model")
    assert load_file("model/model.safetensors")["base.0.weight"].unique().tolist() == [1]


@pytest.mark.parametrize("costed", [{}, {"build": Adapted, "example": torch.ones(1, 256)}])
def test_trainable_params_is_an_objective(costed):
    objectives = "gain:max,trainable_params"
    run = sweep(tune_adapter, parameters=RANKS, trials=2, objectives=objectives, **costed)
    assert [trial.metrics["trainable_params"] for trial in run.front] == [1282, 769]


def test_layers_that_are_frozen_after_inherit_do_not_count_as_trainable():
    def train(config, trial):
        trial.inherit(model := build(config), EXAMPLE)
        model[0].requires_grad_(False)
        return 1

    run = sweep(train, parameters=WIDTHS, trials=1, objectives="acc")
    assert (run.best.metrics["params"], run.best.metrics["trainable_params"]) == (11, 3)


@given(st.lists(st.tuples(st.sampled_from(["start", "finish", "fail"]), st.integers(0, 9))))
def test_a_shared_blob_is_held_exactly_while_a_stored_trial_or_a_job_has_it(events):
    shared, running, stored, seen = SharedBlobs([]), {}, {}, set()
    for number, (event, choice) in enumerate(events):
        if event == "start":
            running[number] = shared.offer(number)
        elif running:
            offered = running.pop(trial := sorted(running)[choice % len(running)])
            base = offered.get(checksum := str(choice % 2), Blob(f"by-{trial}", checksum, 1))
            blobs = shared.without_copies({"frozen-base": base}) if event == "finish" else {}
            shared.hold(blobs)
            stored[trial] = Trial(trial, {}, "", blobs=blobs)
            shared.release(trial, [stored.pop(old) for old in list(stored)[: choice // 4]])
            seen |= {base, *blobs.values()}
        needed = {blob for trial in stored.values() for blob in trial.blobs.values()}
        needed |= {blob for offered in running.values() for blob in offered.values()}
        assert set(filter(shared.holds, seen)) == needed
        assert len({blob.sha256 for blob in needed}) == len(needed)


def test_the_built_in_loop_stores_a_frozen_base_once_and_counts_what_it_trains():
    x = torch.randn(40, 256, generator=torch.Generator().manual_seed(0))
    task = {"build": Adapted, "genes": {"rank": [1, 2, 3]}, "loss": nn.functional.mse_loss}
    settings = {"strategy": "grid", "executor": "inline", "stream": "cpu", "keep_blobs": "all"}
    settings |= {"objectives": "valid_loss,trainable_params", "epochs": 1, "cpus_per_trial": 1}
    splits = {"train": TensorDataset(x[:30], x[:30]), "val": TensorDataset(x[30:], x[30:])}
    run = evolve.search(**task, **settings, dataset=splits, quiet=True)
    assert [trial.metrics["trainable_params"] for trial in run.trials] == [769, 1282, 1795]
    assert run.trials[2].details["transfer_difference"] < 1e-5
    assert copies_of_the_base(run) == pytest.approx(1, abs=0.01)
    evolve.export(run, "model")
    loss = nn.functional.mse_loss(evolve.load_model("model", build=Adapted)(x[30:]), x[30:])
    assert loss.item() == pytest.approx(run.best.metrics["valid_loss"])
