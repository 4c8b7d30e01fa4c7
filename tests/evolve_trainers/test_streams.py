"""The three streams. XLA only ever runs in worker processes."""

import os
from pathlib import Path

import pytest
import torch

import evolve
from commands import refused, run
from evolve.executors import devices
from training import TINY_FLAGS, Dense, train, weights_of


class Dropping(Dense):
    def build(self, genome):
        return super().build(genome).insert(2, torch.nn.Dropout(0.2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "stream",
    [pytest.param("tpu", marks=pytest.mark.xla), pytest.param("gpu", marks=pytest.mark.gpu)],
)
def test_a_stream_gives_the_cpus_losses(here, monkeypatch, stream):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    settings = {"train.crop": 1, "train.flip": True, "train.cutout": 2, "network.auxiliary": True}
    cpu, other = train("cpu", "cpu", executor="inline", **settings), train("r", stream, **settings)
    for name in ("train_loss", "valid_loss"):
        assert other.trials[0].curves[name] == pytest.approx(cpu.trials[0].curves[name], rel=0.01)
    torch.testing.assert_close(weights_of(other), weights_of(cpu), rtol=0.02, atol=0.01)


@pytest.mark.slow
@pytest.mark.xla
def test_xlas_compiles_do_not_grow_with_training_and_its_children_inherit(here, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    Path("c.yaml").write_text(
        "genes: {train.epochs: [2, 6], train.batch_size: [16, 32]}\n"
        "train: {drop_path: 0.2, crop: 1, mixup: 0.2}\n"
        "evolution.population: 2\n"
        "network.ops: skip_connect,sep_conv_3x3\n"
        "start_from:\n"
    )
    with open("c.yaml", "a") as file:
        for epochs, batch_size, op in ((2, 32, "skip_connect"), (6, 16, "sep_conv_3x3")):
            cells = {
                f"{kind}.0.{gene}": value
                for kind in ("normal", "reduction")
                for gene, value in {"op0": op, "op1": op, "input0": 0, "input1": 1}.items()
            }
            file.write(f"- {cells | {'train.epochs': epochs, 'train.batch_size': batch_size}}\n")
    flags = ("--set", "network.blocks=1", "--strategy", "aging", "--trials", 3, "--workers", 1)
    ran = run("search", "--config", "c.yaml", *TINY_FLAGS, *flags, "--stream", "tpu", "--out", "r")
    assert "XLA on the CPU" in ran.err.splitlines()[0]
    short, long, child = evolve.load("r").trials
    assert short.details["device"] == "xla:CPU"
    assert short.details["compile_seconds"] > 0
    assert 0 < short.details["compiles"] <= 3
    assert child.inherited > 0
    assert short.details["step"] == "xla"
    assert long.details["compiles"] == 0  # done ahead of its turn
    assert child.details["compiles"] < short.details["compiles"]


@pytest.mark.slow
@pytest.mark.xla
def test_trials_that_share_an_xla_device_end_as_they_do_alone(here, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    settings = {"space": Dropping, "start_from": [{"width": 16}, {"width": 24}], "trials": 2}
    alone = train("alone", "tpu", look_ahead="never", **settings)
    shared = train("shared", "tpu", trials_per_device=2, **settings)
    for trial in shared.trials:
        assert trial.details["trials_at_once"] == 2
        assert 0 < trial.details["compiles"] <= 3
        torch.testing.assert_close(weights_of(shared, trial.id), weights_of(alone, trial.id))


@pytest.mark.slow
@pytest.mark.xla
def test_xla_trains_in_bf16_measures_latency_and_freezes(here, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    recipe = {"precision": "bf16", "optimizer": "adamw", "freeze_alpha": 0.3}
    settings = {"space": Dense, "start_from": [{"width": 16}], "train": recipe, "epochs": 3}
    trial = train("r", "tpu", **settings, objectives="valid_acc,latency_ms").trials[0]
    assert trial.curves["train_loss"][-1] < trial.curves["train_loss"][0]
    assert trial.metrics["latency_ms"] > 0
    assert (trial.details["precision"], trial.details["frozen_layers"]) == ("bf16", 2)


@pytest.mark.xla
def test_a_missing_device_stops_the_search_and_nothing_falls_back(here, monkeypatch):
    monkeypatch.delenv("PJRT_DEVICE", raising=False)
    monkeypatch.setenv("TPU_VISIBLE_CHIPS", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "PJRT_DEVICE=CPU" in refused("search", "--stream", "tpu")
    assert "torch finds none" in refused("search", "--stream", "gpu")
    assert not list(here.iterdir())


def test_a_schedulers_grant_is_respected(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-8932f937, MIG-4b5c")
    assert devices.visible_gpus(2) == ("GPU-8932f937", "MIG-4b5c")
    for slot, vendor in enumerate(["0x1ae0", "0x8086", "0x1ae0", "0x1ae0"]):
        (tmp_path / str(slot)).mkdir()
        (tmp_path / str(slot) / "vendor").write_text(f"{vendor}\n")
        (tmp_path / str(slot) / "device").write_text("0x005e\n")
    monkeypatch.delenv("TPU_VISIBLE_CHIPS", raising=False)
    assert devices.tpu_chips(tmp_path) == ("0", "1", "2")
    monkeypatch.setenv("TPU_VISIBLE_CHIPS", "2")
    assert devices.tpu_chips(tmp_path) == ("2",)

    granted = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(granted)])
    try:
        assert devices.find_hardware("cpu").label == "1 CPU core"
    finally:
        os.sched_setaffinity(0, granted)


@pytest.mark.slow
@pytest.mark.smoke
def test_a_short_search_learns_the_digits_on_the_best_device_here(here):
    size = "--init-channels 6 --epochs 2 --set network.blocks=3 --set evolution.population=2"
    how = "--strategy aging --trials 3 --workers 1 --cpus-per-trial 1 --out r"
    run("search", "--dataset", "digits", "--preset", "quick", *size.split(), *how.split())
    done = evolve.load("r")
    assert done.settings.stream == devices.find_hardware("auto").stream
    assert done.best.metrics["valid_acc"] > 90
    assert done.trials[2].parents
    assert done.trials[2].inherited > 0
