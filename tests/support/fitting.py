"""Tiny trainings with Lightning. Import this only in a worker, whose process it changes."""

import importlib
import importlib.util

import torch
from torch import nn

lightning = importlib.import_module(
    "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
)
X = torch.linspace(-1, 1, 16).view(8, 2)


def batches(shift=0):
    return torch.utils.data.DataLoader(X + shift, 4)


def lightning_trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"accelerator": "cpu", "max_epochs": 3, "enable_checkpointing": False}
    return lightning.Trainer(callbacks=list(callbacks), **quiet | usual | options)


class Regression(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        width, self.lr = config["width"], config["lr"]
        self.network = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 1))
        self.example_input_array = X[:2]

    def forward(self, x):
        return self.network(x)

    def loss(self, x):
        return (self(x) - 5).square().mean()

    def on_train_start(self):
        self.loss_at_start = self.loss(X).item()

    def training_step(self, batch):
        self.log("train_loss", loss := self.loss(batch), on_step=False, on_epoch=True)
        return loss

    def on_train_epoch_end(self):
        self.log("epochs_done", self.current_epoch + 1.0)

    def validation_step(self, batch):
        self.log_dict({"val_loss": self.loss(batch), "val_flat": 1.0})

    def test_step(self, batch):
        self.log_dict({"val_loss": self.loss(batch), "test_loss": self.loss(batch)})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)
