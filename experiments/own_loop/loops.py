"""A transformer, a U-Net and an LSTM forecaster, each with its data and one plain training loop."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import char_transformer
import unet


@dataclass(frozen=True)
class Loop:
    """A model family and its task. `data` gives inputs and targets for train, val and test."""

    build: Callable
    parameters: dict
    data: Callable
    loss: Callable
    batch_size: int
    steps: int
    """The steps in one epoch."""

    @property
    def example(self):
        return self.data()["train"][0][: self.batch_size]

    def fit(self, model, lr, epochs, report):
        """Train with AdamW on one cycle, until `report(validation loss)` says to stop."""
        inputs, targets = self.data()["train"]
        optimiser = torch.optim.AdamW(model.parameters(), lr)
        total = epochs * self.steps
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, lr, total_steps=total)
        for _ in range(epochs):
            model.train()
            for _ in range(self.steps):
                batch = torch.randint(len(inputs), (self.batch_size,))
                self.loss(model(inputs[batch]), targets[batch]).backward()
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
            if report(self.score(model, "val")):
                return

    @torch.no_grad()
    def score(self, model, split):
        """Return the model's loss on a whole split."""
        inputs, targets = self.data()[split]
        return self.loss(model.eval()(inputs), targets).item()


@functools.cache
def text():
    """Python's reference manual. The validation and test windows come from its last tenth."""
    train, held_out = char_transformer.windows(None, count=768)
    tested = torch.arange(768) % 6 > 0
    splits = {"train": train, "val": held_out[~tested], "test": held_out[tested]}
    return {name: (windows[:, :-1], windows[:, 1:]) for name, windows in splits.items()}


@functools.cache
def pictures():
    """Tiles of handwritten digits, with a class for each pixel.

    They come in order of their writers, so they are shuffled to make validation and test alike.
    """
    splits = unet.pictures()
    whole = [torch.cat(side) for side in zip(*(s.tensors for s in splits.values()), strict=True)]
    order = torch.randperm(len(whole[0]), generator=torch.Generator().manual_seed(0))
    parts = order.split([len(split) for split in splits.values()])
    return {name: [side[rows] for side in whole] for name, rows in zip(splits, parts, strict=True)}


@functools.cache
def series(length=12_000, window=24, horizon=16):
    """A noisy Mackey-Glass series with delay 30, which is chaotic. The splits follow in time."""
    values = [1.2] * 31
    while len(values) < 2 * length + 1000:
        late = values[-31]
        values.append(0.9 * values[-1] + 0.2 * late / (1 + late**10))
    clean = np.array(values[1000::2])
    noisy = (clean - clean.mean()) / clean.std() + np.random.default_rng(0).normal(0, 0.1, length)
    parts = torch.tensor(noisy, dtype=torch.float32).split([length - 4000, 2000, 2000])
    windows = [part.unfold(0, window + horizon, 1) for part in parts]
    splits = {"train": windows[0], "val": windows[1][::8], "test": windows[2]}
    return {name: (w[:, :window, None], w[:, window:]) for name, w in splits.items()}


class Forecaster(nn.Module):
    """Reads a window of a series, and predicts its next 16 values."""

    def __init__(self, config):
        super().__init__()
        self.lstm = nn.LSTM(1, config["hidden"], config["layers"], batch_first=True)
        self.head = nn.Linear(config["hidden"], 16)

    def forward(self, window):
        return self.head(self.lstm(window)[0][:, -1])


def log_uniform(low, high):
    return {"distribution": "log_uniform_values", "min": low, "max": high}


LOOPS = {
    "transformer": Loop(
        char_transformer.build,
        char_transformer.PARAMETERS | {"lr": log_uniform(3e-4, 3e-2)},
        text,
        lambda logits, targets: functional.cross_entropy(logits.flatten(0, 1), targets.flatten()),
        batch_size=16,
        steps=25,
    ),
    "unet": Loop(
        lambda config: unet.UNet(config["width"], config["levels"], config["kernel"]),
        {
            "width": {"values": [4, 6, 8, 12, 16]},
            "levels": {"values": [1, 2, 3]},
            "kernel": {"values": [3, 5]},
            "lr": log_uniform(5e-4, 5e-2),
        },
        pictures,
        functional.cross_entropy,
        batch_size=8,
        steps=40,
    ),
    "lstm": Loop(
        Forecaster,
        {
            "hidden": {"values": [8, 16, 32, 48, 64]},
            "layers": {"values": [1, 2]},
            "lr": log_uniform(3e-4, 3e-2),
        },
        series,
        functional.mse_loss,
        batch_size=32,
        steps=100,
    ),
}
