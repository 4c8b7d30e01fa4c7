"""Tune masked language modelling on a text file with one passage on each line.

python masked_lm.py distilbert/distilroberta-base corpus.txt
"""

import functools
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForMaskedLM, AutoTokenizer, DataCollatorForLanguageModeling

import evolve

SWEEP = {
    "metric": {"name": "valid_loss", "goal": "minimize"},
    "early_terminate": {"type": "hyperband", "min_iter": 1},
    "run_cap": 20,
    "parameters": {
        "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 1e-3},
        "weight_decay": {"min": 0.0, "max": 0.1},
        "masked_share": {"min": 0.1, "max": 0.4},
    },
}


def train(config, trial, *, model_name, corpus, epochs=4, length=128, batch_size=16):
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    lines = [line for line in corpus.read_text("utf-8-sig").splitlines() if line.strip()]
    # One length for all, since XLA compiles once for each shape.
    rows = [
        tokenizer(line, truncation=True, padding="max_length", max_length=length) for line in lines
    ]
    held_out = max(len(rows) // 10, 1)

    def batches(rows, masked_share, shuffle=False):
        mask = DataCollatorForLanguageModeling(tokenizer, mlm_probability=masked_share)
        return DataLoader(rows, batch_size, shuffle, collate_fn=mask)

    # Every trial is judged on the same masks, whatever share it trains with.
    torch.manual_seed(0)
    valid = list(batches(rows[:held_out], 0.15))
    torch.manual_seed(trial.seed)
    model = AutoModelForMaskedLM.from_pretrained(model_name).to(trial.device)
    model.tie_weights()  # moving to XLA unties them
    optimiser = torch.optim.AdamW(
        model.parameters(), config["lr"], weight_decay=config["weight_decay"]
    )

    def loss_of(batch):
        return model(**{name: value.to(trial.device) for name, value in batch.items()}).loss

    for _ in range(epochs):
        model.train()
        for batch in batches(rows[held_out:], config["masked_share"], shuffle=True):
            loss_of(batch).backward()
            optimiser.step()
            optimiser.zero_grad()
        model.eval()
        with torch.no_grad():
            losses = torch.tensor([loss_of(batch).item() for batch in valid])
        if trial.report(valid_loss=losses.nanmean()):  # NaN where a batch has nothing masked
            return
    model.cpu().save_pretrained(trial.folder)


def sweep(model_name, corpus, options=(), **settings):
    bound = {"model_name": model_name, "corpus": Path(corpus), **dict(options)}
    return evolve.sweep(functools.partial(train, **bound), SWEEP, **settings)


if __name__ == "__main__":
    run = sweep(*sys.argv[1:3])
    print(run.best.genome, f"The model is in {run.folder}/trials/{run.best.id}")
