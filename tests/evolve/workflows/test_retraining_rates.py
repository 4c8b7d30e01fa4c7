"""The built-in trainer does not train from scratch at a rate that only suited fine-tuning."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import evolve
from looping import build


@pytest.mark.usefixtures("here")
def test_a_lineage_is_retrained_at_a_rate_that_can_train_from_scratch():
    x = torch.randn(96, 3, generator=torch.Generator().manual_seed(0))
    y = x.sum(1, keepdim=True)
    splits = {"train": TensorDataset(x[:64], y[:64]), "val": TensorDataset(x[64:], y[64:])}
    task = {"build": build, "loss": nn.functional.mse_loss, "dataset": splits, "quiet": True}
    settings = {"strategy": "grid", "executor": "inline", "stream": "cpu", "cpus_per_trial": 1}
    genes = {"width": [16], "train.lr": [0.05, 1e-5]}
    first = [{"width": 16, "train.lr": 0.05}]
    run = evolve.search(**task, **settings, genes=genes, epochs=15, start_from=first)
    assert (run.trials[1].donor, run.trials[1].genome["train.lr"]) == (0, 1e-5)

    again = evolve.retrain(run, trials=[1], epochs=15, **task).best
    assert again.genome["train.lr"] == 0.05
    assert again.metrics["valid_loss"] < y.var() / 10
    onward = evolve.retrain(run, trials=[1], epochs=1, onward=True, **task).best
    assert onward.genome["train.lr"] == 1e-5
