"""What only a real GPU can show."""

import json
from pathlib import Path

import pytest
import torch

import evolve
from commands import run, started, until
from evolve_trainers.kernels.fusing import NAMES
from training import (
    STAGES,
    Dense,
    bert_folder,
    digits_folder,
    reviews,
    timm_folder,
    train,
)

pytestmark = [pytest.mark.slow, pytest.mark.gpu]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_two_workers_share_a_gpu_in_mixed_precision(here, precision):
    settings = {"workers": 2, "trials_per_device": 1, "trials": 2, "epochs": 4}
    done = train("r", "gpu", **settings, train={"precision": precision})
    for trial in done.trials:
        assert trial.details["peak_memory_bytes"] > 0
        assert trial.curves["train_loss"][-1] < trial.curves["train_loss"][0]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_captured_trials_side_by_side_on_a_gpu_learn_as_eager_ones_do(here, precision, optimizer):
    recipe = {"precision": precision, "optimizer": optimizer, "drop_path": 0.2, "crop": 1}
    settings = {"trials": 3, "epochs": 4, "batch_size": 16, "train": recipe}
    eager = train("eager", "gpu", **settings, **{"train.capture": "never"})
    shared = train("shared", "gpu", **settings, trials_per_device=3)
    for ours, theirs in zip(shared.trials, eager.trials, strict=True):
        assert ours.details["step"] == "captured", ours.details
        assert theirs.details["step"] == "eager"
        assert ours.curves["train_loss"] == pytest.approx(theirs.curves["train_loss"], rel=0.05)


@pytest.mark.parametrize("space", ["stages", "micro", "macro"])
def test_every_kernel_works_and_trains_as_torchs_operators_do(here, space):
    settings = {"dataset": "digits", "preset": "quick", "space": space, "strategy": "random"}
    settings |= {"stream": "gpu", "workers": 1, "trials": 4, "epochs": 4, "train.crop": 1}
    plain = evolve.search(settings | {"train.kernels": False}, out="plain")
    fused = complete(evolve.search(settings, out="fused"))
    assert max(trial.details["trials_at_once"] for trial in fused.trials) > 1
    for ours, theirs in zip(fused.trials, plain.trials, strict=True):
        assert ours.details["kernels"] == list(NAMES), ours.details
        assert ours.details["step"] == "captured", ours.details
        losses = theirs.curves["train_loss"]
        assert ours.curves["train_loss"] == pytest.approx(losses, rel=0.1, abs=0.05)


class Reading(Dense):
    def build(self, genome):
        model = super().build(genome)
        model.register_forward_hook(lambda _, __, y: y if y.is_meta else y - y.mean().item())
        return model


def test_a_model_that_the_host_reads_trains_eagerly_on_a_gpu(here):
    details = train("r", "gpu", space=Reading, start_from=[{"width": 16}]).trials[0].details
    assert details["step"] == "eager"
    assert "the host takes part" in details["not_captured"]


def complete(done):
    assert {trial.error for trial in done.trials} == {None}
    assert all(trial.details["device"] != "cpu" for trial in done.trials)
    return done


@pytest.mark.parametrize("space", ["stages", "micro", "macro"])
def test_a_search_to_a_deadline_is_captured_retrained_and_exported(here, space):
    run("search", "--dataset", "digits", "--space", space, "--time", "40s", "--out", "r")
    done = evolve.load("r")
    assert done.best.metrics["valid_acc"] > 90
    assert not [trial.error for trial in done.trials if trial.state == "failed"]
    assert {trial.details.get("not_captured") for trial in done.trials} == {None}
    run("retrain", "r", "--trial", done.best.id, "--epochs", 20, "--out", "final")
    assert complete(evolve.load("final")).best.metrics["valid_acc"] > 90
    evolve.export("final", "model")
    assert evolve.load_model("model")(torch.rand(2, 1, 8, 8)).shape == (2, 10)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_efficientnet"])
def test_pretrained_models_are_screened_and_timed(here, architecture):
    settings = {"space": "pretrained", "models": timm_folder(here / "m", architecture)}
    settings |= {"dataset": digits_folder(here / "photos", train=60), "time": "1h", "trials": 5}
    settings |= {"strategy": "screening", "pretrained.resolutions": [32, 64], "max_latency": "1s"}
    done = complete(evolve.search(settings, out="r"))
    assert done.best.metrics["valid_acc"] > 80
    assert done.best.metrics["latency_ms"] > 0


@pytest.mark.parametrize(("space", "genome"), [(Dense, {"width": 16}), ("stages", "resnet8")])
def test_freezing_captures_the_step_anew(here, space, genome):
    recipe = {"optimizer": "adamw", "freeze_alpha": 0.3}
    settings = STAGES | {"space": space, "start_from": [genome], "train": recipe, "batch_size": 8}
    settings |= {"stream": "gpu", "dataset": "digits", "epochs": 4, "trials": 1}
    trial = evolve.search(settings, out="r").trials[0]
    assert trial.curves["train_loss"][-1] < trial.curves["train_loss"][0]
    assert trial.details["frozen_layers"] > 0
    assert trial.details["step"] == "captured", trial.details


def test_a_text_model_learns(here):
    lines = [json.dumps({"text": text, "label": label}) for text, label in reviews()]
    Path("reviews.jsonl").write_text("\n".join(lines))
    settings = {"space": "text", "models": bert_folder(here / "bert"), "trials": 1, "epochs": 12}
    settings |= {"train": {"lr": 0.005, "optimizer": "adamw"}, "pretrained.max_length": 8}
    done = evolve.search(settings, dataset="reviews.jsonl", batch_size=16, out="r")
    assert complete(done).best.metrics["valid_acc"] > 90


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_deepspeed_gives_the_plain_losses(here, stage):
    settings = {"space": Dense, "start_from": [{"width": 384}], "train.optimizer": "adamw"}
    plain = train("plain", "gpu", **settings)
    zero = train("zero", "gpu", **settings, parallel="deepspeed", deepspeed={"stage": stage})
    losses = [done.trials[0].curves["train_loss"] for done in (zero, plain)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_a_killed_search_goes_on_from_its_checkpoint_on_the_cpu(here):
    settings = STAGES | {"stream": "gpu", "dataset": "digits", "epochs": 300, "trials": 1}
    settings |= {"checkpoint_every": "0.1s"}
    Path("c.yaml").write_text(json.dumps(settings | {"start_from": ["resnet8"]}))
    with started("search", "--config", "c.yaml", "--out", "r", log="log"):
        until(
            lambda: list(Path("r").rglob("*checkpoint*")) and evolve.load("r").trials[0].checkpoint
        )
    run("resume", "r", "--set", "stream=cpu")
    assert len(evolve.load("r").best.curves["valid_acc"]) == 300
