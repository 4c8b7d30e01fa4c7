"""A user's model and loop, whose `rounds` count the trials that have trained its weights."""

import torch
from torch import nn

EXAMPLE = torch.ones(4, 3)
WIDTHS = {"width": {"values": [2, 3, 4]}}


def build(config):
    return nn.Sequential(nn.Linear(3, config["width"]), nn.ReLU(), nn.Linear(config["width"], 1))


def age(model, epochs=1):
    """Stands in for training. A fresh model's last bias is within 1 of zero."""
    bias = model[-1].bias.data
    return bias.copy_(bias.trunc() + epochs).item()


def train(config, trial):
    model = build(config)
    trial.inherit(model, EXAMPLE)
    for _ in range(trial.epochs or 1):
        trial.report(rounds=age(model))


def with_lightning(config, trial):
    import pytorch_lightning as lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = build(config)

        def forward(self, x):
            return self.network(x)

        def training_step(self, batch):
            return (self(batch) - 5).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    trial.inherit(model := Regression(), EXAMPLE)
    before = model.training_step(EXAMPLE)
    batches = torch.utils.data.DataLoader(EXAMPLE, 4)
    lightning.Trainer(accelerator="cpu", max_epochs=3, barebones=True).fit(model, batches)
    return {"before": before, "after": model.training_step(EXAMPLE)}


def with_hugging_faces_trainer(config, trial):
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    tokens = torch.arange(12).view(2, 6) % 5
    sizes = {"n_layer": config["width"] - 1, "n_inner": 4 * config["width"]}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=5, n_embd=8, n_head=2, **sizes))
    trial.inherit(model, {"input_ids": tokens})
    before = model.eval()(tokens, labels=tokens).loss
    options = {"learning_rate": 0.01, "save_strategy": "no", "report_to": "none"}
    arguments = TrainingArguments(str(trial.folder), use_cpu=True, **options)
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    Trainer(model, arguments, train_dataset=rows).train()
    return {"before": before, "after": model.eval()(tokens, labels=tokens).loss}
