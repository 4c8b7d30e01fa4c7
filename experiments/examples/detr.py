"""Tune DETR's fine-tuning, with a learning rate of its own for the backbone.

The annotations are in COCO's format, and name images from the folder that they lie in.

python detr.py facebook/detr-resnet-50 data/annotations.json
"""

import functools
import json
import sys
from collections import defaultdict
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader
from transformers import AutoImageProcessor, DetrForObjectDetection

import evolve

SWEEP = {
    "metric": {"name": "valid_loss", "goal": "minimize"},
    "early_terminate": {"type": "hyperband", "min_iter": 2},
    "run_cap": 20,
    "parameters": {
        "lr": {"distribution": "log_uniform_values", "min": 1e-5, "max": 3e-4},
        "backbone": {"values": ["frozen", "tuned"]},
        "backbone_lr": {
            "distribution": "log_uniform_values",
            "min": 1e-6,
            "max": 1e-4,
            "when": {"backbone": "tuned"},
        },
    },
}


def train(config, trial, *, model_name, annotations, epochs=10, batch_size=4):
    coco = json.loads(annotations.read_text("utf-8-sig"))
    labels = {category["id"]: number for number, category in enumerate(coco["categories"])}
    boxes = defaultdict(list)
    for box in coco["annotations"]:
        boxes[box["image_id"]].append(box | {"category_id": labels[box["category_id"]]})
    processor = AutoImageProcessor.from_pretrained(model_name)

    def collate(rows):
        images = [Image.open(annotations.parent / row["file_name"]).convert("RGB") for row in rows]
        targets = [{"image_id": row["id"], "annotations": boxes[row["id"]]} for row in rows]
        return processor(images=images, annotations=targets, return_tensors="pt")

    held_out = max(len(coco["images"]) // 10, 1)
    valid = DataLoader(coco["images"][:held_out], batch_size, collate_fn=collate)
    batches = DataLoader(coco["images"][held_out:], batch_size, shuffle=True, collate_fn=collate)

    torch.manual_seed(trial.seed)
    model = DetrForObjectDetection.from_pretrained(
        model_name, num_labels=len(labels), ignore_mismatched_sizes=True
    ).to(trial.device)
    model.model.backbone.requires_grad_(config["backbone"] == "tuned")
    rest = [value for name, value in model.named_parameters() if ".backbone." not in name]
    groups = [
        {"params": rest, "lr": config["lr"]},
        {"params": model.model.backbone.parameters(), "lr": config.get("backbone_lr", 0)},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=1e-4)

    def loss_of(batch):
        targets = [{k: v.to(trial.device) for k, v in each.items()} for each in batch["labels"]]
        pixels, mask = (batch[name].to(trial.device) for name in ("pixel_values", "pixel_mask"))
        return model(pixels, mask, labels=targets).loss

    for _ in range(epochs):
        model.train()
        for batch in batches:
            loss_of(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimiser.step()
            optimiser.zero_grad()
        model.eval()
        with torch.no_grad():
            valid_loss = sum(loss_of(batch).item() for batch in valid) / len(valid)
        if trial.report(valid_loss=valid_loss):
            return
    model.cpu().save_pretrained(trial.folder)


def sweep(model_name, annotations, options=(), **settings):
    bound = {"model_name": model_name, "annotations": Path(annotations), **dict(options)}
    return evolve.sweep(functools.partial(train, **bound), SWEEP, **settings)


if __name__ == "__main__":
    run = sweep(*sys.argv[1:3])
    print(run.best.genome, f"The model is in {run.folder}/trials/{run.best.id}")
