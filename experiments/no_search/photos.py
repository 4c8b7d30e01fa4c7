"""Test accuracy at each latency: a search of pretrained models against fine-tuning by hand.

python experiments/no_search/photos.py cifar10_small.npz fashion-mnist
python experiments/no_search/photos.py cifar10_small.npz fashion-mnist --photos 400 --seconds 60 \
    --sides search --export

Each seed draws its own photos. Run nothing else meanwhile, and repeat the command to continue.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from controls import Fixed
from PIL import Image
from report import markdown, savings
from run import is_done, record, tested

import evolve
from evolve.presets.table import PROBING_RECIPE
from evolve.settings import Settings
from evolve_trainers import data
from evolve_trainers.export.timing import median_ms, onnx_pass

RESULTS = Path(__file__).with_name("photos.jsonl")
TEST_PHOTOS = 1000
RATES = {"timm/resnet18.a1_in1k": 1e-3, "timm/mobilenetv3_small_100.lamb_in1k": 3e-4}
"""For each model the better of these two, on another seed."""


class FourByHand(Fixed):
    """Each model at each resolution."""

    epochs = 30

    def networks(self):
        evolves = "train.lr" in self.settings.genes
        return [
            {"model": model, "resolution": resolution} | ({"train.lr": rate} if evolves else {})
            for resolution, (model, rate) in itertools.product((128, 64), RATES.items())
        ]


BY_HAND = {
    "models": list(RATES),
    "strategy": "photos:FourByHand",
    "pretrained.resolutions": [64, 128],
    "objectives": "valid_acc,latency_ms",
    "keep_blobs": "all",
    "train.flip": True,
    "train.crop": "half",
    "train.precision": "fastest",
    "train.weight_decay": 0.01,
    "train.frozen": 0,
    "train.label_smoothing": 0.1,
}
SIDES = {
    "search": {},
    "by hand": BY_HAND | {"genes.train.lr": list(RATES.values())},
    "by hand, our recipe": PROBING_RECIPE | BY_HAND | {"train.lr": 2e-4},
}


def photo_folder(dataset, count, seed, folder):
    settings = Settings(dataset=dataset)
    loaded = data.load(settings)
    splits = {"train": (loaded.images, count)}
    splits["test"] = (data.load_test(settings, loaded.info), TEST_PHOTOS)
    for split, (images, size) in splits.items():
        for row in np.random.default_rng(seed).permutation(len(images.labels))[:size]:
            path = Path(folder, split, str(images.labels[row]), f"{row}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.squeeze(images.pixels[row])).save(path)
    return folder


def exported_latency(run, trial, path):
    evolve.export(run, path, trial.id)
    example = torch.rand(1, *run.data.input_shape)
    return median_ms(onnx_pass(Path(path).read_bytes(), example, run.settings.latency))


def measure(dataset, photos, seconds, seed, side, export):
    with tempfile.TemporaryDirectory() as folder:
        common = {"space": "pretrained", "latency_runtime": "onnx", "time": seconds, "seed": seed}
        common |= {"dataset": photo_folder(dataset, photos, seed, f"{folder}/photos")}
        run = evolve.search(SIDES[side] | common, out=f"{folder}/run", quiet=True)
        # Every network by hand counts, and of the search only its front, or just its best.
        trials = [run.best] if export else run.front
        trials = trials if side == "search" else [trial for trial in run.trials if trial.ranked]
        points = [
            point
            | {"genome": t.genome, "latency_ms": t.metrics["latency_ms"], "best": t is run.best}
            for t, point in zip(trials, tested(run, trials), strict=True)
        ]
        row = {"seconds": round(run.seconds, 1), "trials": len(run.trials), "front": points}
        if export:
            middle = run.front[len(run.front) // 2]
            row["latencies"] = [
                [t.metrics["latency_ms"], exported_latency(run, t, f"{folder}/{number}.onnx")]
                for number, t in enumerate((run.best, middle))
            ]
        return row


def table(rows):
    cases = defaultdict(dict)
    for row in (row for row in rows if "latencies" not in row):
        cases[tuple(row["case"][:4])][row["case"][4]] = row["front"]
    lines = [["Data, seed", "Control", "Its best", "evolve's best", "Matched", "At latency"]]
    for (dataset, _, _, seed), fronts in sorted(cases.items()):
        for side in [side for side in fronts if side != "search" and "search" in fronts]:
            ratios = list(savings(fronts["search"], fronts[side], "latency_ms"))
            matched = f"{sum(ratio <= 1 for ratio in ratios)} of {len(ratios)}"
            bests = (best(fronts[name]) for name in (side, "search"))
            lines.append(
                [f"{dataset}, {seed}", side, *bests, matched, f"{statistics.median(ratios):.2f}×"]
            )
    return markdown(lines)


def best(points):
    point = next(point for point in points if point["best"])
    return f"{point['test_acc']:.1f} at {point['latency_ms']:.2g}"


def honesty(rows):
    rows = [row for row in rows if "latencies" in row]
    gaps = [round(p["valid_acc"] - p["test_acc"], 1) for row in rows for p in row["front"]]
    ratios = [round(file / recorded, 2) for row in rows for recorded, file in row["latencies"]]
    return f"Reported less test accuracy: {gaps}\nExported over recorded latency: {ratios}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*")
    parser.add_argument("--photos", type=int, default=1500)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--export", action="store_true")
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()
    for seed, dataset, side in itertools.product(given.seeds, given.datasets, given.sides):
        case = [Path(dataset).stem, given.photos, given.seconds, seed, side]
        if not is_done(given.results, case):
            record(given.results, case, measure(dataset, *case[1:], given.export))
    rows = [json.loads(line) for line in given.results.read_text().splitlines()]
    print(table(rows), honesty(rows), sep="\n")


if __name__ == "__main__":
    main()
