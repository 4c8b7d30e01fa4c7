"""Regression on a table: MLPs for the progression of diabetes, from scikit-learn's 442 patients.

Run it with `python tabular.py`. It searches, retrains the front and exports the best network.
"""

import torch
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from torch import nn
from torch.utils.data import TensorDataset

import evolve

GENES = {
    "width": [8, 16, 32, 64],
    "depth": {"min": 1, "max": 4},
    "dropout": [0.0, 0.1, 0.3],
    "train.lr": {"min": 1e-3, "max": 3e-2, "log": True},
}


class Mlp(nn.Module):
    def __init__(self, width, depth, dropout):
        super().__init__()
        self.stem = nn.Linear(10, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width))
            for _ in range(depth - 1)
        )
        self.head = nn.Linear(width, 1)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x.relu())[:, 0]


def build(genome):
    return Mlp(genome["width"], genome["depth"], genome["dropout"])


def patients():
    """Each column is standardised by the training patients' mean and deviation."""
    table = [torch.tensor(part, dtype=torch.float32) for part in load_diabetes(return_X_y=True)]
    order = torch.randperm(442, generator=torch.Generator().manual_seed(0))
    splits = dict(zip(("train", "val", "test"), order.split([282, 80, 80]), strict=True))
    table = [(t - t[splits["train"]].mean(0)) / t[splits["train"]].std(0) for t in table]
    return {name: TensorDataset(*(t[rows] for t in table)) for name, rows in splits.items()}


METRICS = {
    "mae": lambda output, target: (output - target).abs().mean(),
    "r2": lambda output, target: r2_score(target, output),
}


def search(**settings):
    return evolve.search(
        build=build,
        genes=GENES,
        dataset=patients(),
        loss=nn.functional.mse_loss,
        metrics=METRICS,
        objectives="valid_mae:min,params",
        **settings,
    )


if __name__ == "__main__":
    run = search(trials=40)
    final = evolve.retrain(run, epochs=20, build=build, metrics=METRICS)
    print(final.best.genome, final.best.metrics)
    evolve.export(final, final.folder / "model")
