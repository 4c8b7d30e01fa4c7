"""Search a small character-level transformer in a training loop of one's own.

python char_transformer.py [TEXT_FILE]

Without a file it learns from the reference manual that comes with Python.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.nn import functional as F

import evolve

CONTEXT, BYTES, BATCH = 32, 128, 16
EXAMPLE = torch.zeros(1, CONTEXT, dtype=torch.long)
PARAMETERS = {
    "width": {"values": [16, 32, 48, 64, 96]},
    "depth": {"values": [1, 2, 3]},
    "expansion": {"values": [1, 2, 4]},
    "lr": {"distribution": "log_uniform_values", "min": 1e-3, "max": 2e-2},
}


class Block(nn.Module):
    def __init__(self, width, expansion):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        hidden = expansion * width
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, -1, 8)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, width, depth, expansion):
        super().__init__()
        self.embedding = nn.Embedding(BYTES, width)
        self.positions = nn.Parameter(0.1 * torch.randn(CONTEXT, width))
        self.blocks = nn.Sequential(*(Block(width, expansion) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, BYTES, bias=False)
        self.head.weight = self.embedding.weight
        nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.embedding(tokens) + self.positions)))


def build(config):
    return Transformer(config["width"], config["depth"], config["expansion"])


def windows(file, count=128):
    """Return every window of the first nine tenths of the text, and `count` from the rest."""
    text = Path(file).read_text("utf-8") if file else " ".join(dict.fromkeys(topics.values()))
    letters = bytearray(" ".join(text.split()), "ascii", "replace")
    tokens = torch.frombuffer(letters, dtype=torch.uint8).long()
    cut = len(tokens) * 9 // 10
    train, valid = (part.unfold(0, CONTEXT + 1, 1) for part in (tokens[:cut], tokens[cut:]))
    return train, valid[torch.linspace(0, len(valid) - 1, count).long()]


def loss_of(model, batch):
    return F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


def fit(model, lr, epochs=2, steps=50, file=None, report=lambda **_: False):
    """An ordinary loop, which gives the last validation loss."""
    train_set, valid_set = windows(file)
    optimiser = torch.optim.AdamW(model.parameters(), lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, lr, total_steps=epochs * steps)
    for _ in range(epochs):
        for _ in range(steps):
            loss_of(model, train_set[torch.randint(len(train_set), (BATCH,))]).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        with torch.no_grad():
            loss = loss_of(model, valid_set).item()
        if report(val_loss=loss):
            break
    return loss


def train(config, trial):
    torch.manual_seed(trial.seed)
    model = build(config)
    trial.inherit(model, EXAMPLE)
    epochs = round(trial.epochs or 2)
    fit(model, config["lr"], epochs, config["steps"], config["file"], trial.report)


def sweep(file=None, steps=50, **settings):
    parameters = PARAMETERS | {"file": {"value": file}, "steps": {"value": steps}}
    settings = {"objectives": "val_loss:min,flops", "trials": 40} | settings
    return evolve.sweep(train, parameters=parameters, build=build, example=EXAMPLE, **settings)


if __name__ == "__main__":
    for trial in sweep(*sys.argv[1:2]).front:
        print(trial.genome, dict(trial.metrics))
