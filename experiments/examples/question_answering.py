"""Tune extractive question answering on a file in SQuAD's format.

python question_answering.py distilbert/distilbert-base-uncased train-v1.1.json
"""

import functools
import json
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

import evolve

SWEEP = {
    "metric": {"name": "span_f1", "goal": "maximize"},
    "early_terminate": {"type": "hyperband", "min_iter": 1},
    "run_cap": 20,
    "parameters": {
        "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 2e-4},
        "batch_size": {"values": [8, 16, 32]},
    },
}


def encode(paragraphs, tokenizer, length):
    """A row for each question. An answer that is absent or cut off points at the first token."""
    rows = []
    for paragraph in paragraphs:
        for qa in paragraph["qas"]:
            row = tokenizer(
                qa["question"],
                paragraph["context"],
                truncation="longest_first",
                padding="max_length",
                max_length=length,
            )
            span = [0, 0]
            for answer in qa["answers"][:1]:
                first = answer["answer_start"]
                span = [
                    row.char_to_token(0, c, 1) for c in (first, first + len(answer["text"]) - 1)
                ]
            row["start_positions"], row["end_positions"] = [0, 0] if None in span else span
            rows.append({name: torch.tensor(value) for name, value in row.items()})
    return rows


def span_f1(output, batch):
    """For each question, the F1 of the likeliest span's tokens against the answer's."""
    scores = output.start_logits.cpu()[:, :, None] + output.end_logits.cpu()[:, None, :]
    backwards = torch.ones_like(scores, dtype=torch.bool).tril(-1)
    best = scores.masked_fill(backwards, -torch.inf).flatten(1).argmax(1)
    start, end = best // scores.shape[1], best % scores.shape[1]
    true_start, true_end = batch["start_positions"], batch["end_positions"]
    shared = (end.minimum(true_end) - start.maximum(true_start) + 1).clamp(min=0)
    return 2 * shared / (end - start + true_end - true_start + 2)


def train(config, trial, *, model_name, squad, epochs=3, length=384):
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    articles = json.loads(squad.read_text("utf-8-sig"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    held_out = max(len(paragraphs) // 10, 1)  # whole paragraphs, so that none is in both parts
    valid = DataLoader(encode(paragraphs[:held_out], tokenizer, length), 32)
    rows = encode(paragraphs[held_out:], tokenizer, length)

    torch.manual_seed(trial.seed)
    model = AutoModelForQuestionAnswering.from_pretrained(model_name).to(trial.device)
    optimiser = torch.optim.AdamW(model.parameters(), config["lr"])

    def forward(batch):
        return model(**{name: value.to(trial.device) for name, value in batch.items()})

    for _ in range(epochs):
        model.train()
        for batch in DataLoader(rows, config["batch_size"], shuffle=True):
            forward(batch).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        model.eval()
        with torch.no_grad():
            scores = torch.cat([span_f1(forward(batch), batch) for batch in valid])
        if trial.report(span_f1=100 * scores.mean()):
            return
    model.cpu().save_pretrained(trial.folder)


def sweep(model_name, squad, options=(), **settings):
    bound = {"model_name": model_name, "squad": Path(squad), **dict(options)}
    return evolve.sweep(functools.partial(train, **bound), SWEEP, **settings)


if __name__ == "__main__":
    run = sweep(*sys.argv[1:3])
    print(run.best.genome, f"The model is in {run.folder}/trials/{run.best.id}")
