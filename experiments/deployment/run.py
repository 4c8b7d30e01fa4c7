"""Searching for the model as it is deployed: in int8, with unlabelled photos, and for text.

python experiments/deployment/run.py cifar10_small.npz FOLDER_OF_SST2

The folder holds sst2_train.tsv and sst2_dev.tsv. Run nothing else meanwhile, and repeat the command
to continue after an interruption. report.py prints the tables.
"""

import argparse
import csv
import itertools
import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from report import RESULTS, read, tables

import evolve
from evolve_trainers.export.predict import predict
from evolve_trainers.export.timing import median_ms

LABELLED, UNLABELLED = 400, 2000
TEXT = {
    "space": "text",
    "models": "sentence-transformers/all-MiniLM-L6-v2",
    "pretrained.max_length": 64,  # which holds all but a few of SST-2's sentences
}
FULL_RECIPE = {
    "genome": TEXT["models"],
    "trials": 1,
    "epochs": 3,
    "train.lr": 1e-4,
    "workers": 1,
}
SHARE_OF_FULL_LATENCY = {"fp32": 1 / 3, "int8": 1 / 5}
PHOTOS = {
    "small photos": {"side": 32, "suffix": "png", "limit_ms": 0.3, "seconds": 120},
    "large photos": {"side": 256, "suffix": "jpg", "limit_ms": 5.0, "seconds": 150},
}
CASES = [
    *itertools.product(PHOTOS, ("fp32", "int8", "unlabelled")),
    *(("text", side) for side in SHARE_OF_FULL_LATENCY),
]


def draw_photos(source, kind, seed, folder):
    """Save a seed's labelled and unlabelled photos. Return the test images' folder and labels."""
    arrays, side, suffix = np.load(source), PHOTOS[kind]["side"], PHOTOS[kind]["suffix"]

    def save(pixels, inner, number):
        (folder / inner).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)
        image.save(folder / inner / f"{number:05}.{suffix}", quality=95)

    images, labels = arrays["x_train"], arrays["y_train"]
    rows = np.random.default_rng(seed).permutation(len(images))[: LABELLED + UNLABELLED]
    for place, row in enumerate(rows):
        save(images[row], f"data/{labels[row]}" if place < LABELLED else "more", row)
    for number, pixels in enumerate(arrays["x_test"]):
        save(pixels, "test", number)
    return folder / "test", list(map(str, arrays["y_test"]))


def copy_texts(source, folder):
    """Make SST-2's development set the test split. Return its file and labels."""
    (folder / "data").mkdir()
    shutil.copyfile(source / "sst2_train.tsv", folder / "data/train.tsv")
    test = shutil.copyfile(source / "sst2_dev.tsv", folder / "data/test.tsv")
    return test, [line.rpartition("\t")[2] for line in test.read_text().splitlines()[1:]]


def accuracy(model, inputs, labels):
    out = model.with_name(f"{model.name}.csv")
    predict(model, inputs, out)
    with out.open(newline="") as file:
        given = [row["label"] for row in csv.DictReader(file)]
    return round(100 * sum(a == b for a, b in zip(given, labels, strict=True)) / len(labels), 2)


def exported_latency(path, run, trial):
    """Time the file in plain ONNX Runtime, on one thread and one input of the greatest size."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    if length := trial.genome.get("length"):
        feed = {port.name: np.ones((1, length), np.int64) for port in session.get_inputs()}
    else:
        feed = {"inputs": np.random.default_rng(0).random((1, *run.data.input_shape), np.float32)}
    return median_ms(lambda: session.run(None, feed))


def deployed(run, trial, folder, test):
    """Export a trial, and put the file's accuracy and latency beside the recorded ones."""
    evolve.export(run, path := folder / f"{trial.id}.onnx", trial.id)
    point = {
        "genome": trial.genome,
        "best": trial.id == run.best.id,
        "lineage_epochs": round(trial.lineage_epochs, 2),
        "averaged": "average" in trial.blobs,
        "int8_share": trial.details.get("int8", {}).get("share"),
        "pseudo_labels": trial.details.get("pseudo_labels_used", 0),
        "valid_acc": round(trial.metrics["valid_acc"], 2),
        "latency_ms": trial.metrics["latency_ms"],
        "exported_ms": exported_latency(path, run, trial),
        "test_acc": accuracy(path, *test),
    }
    if "int8" in trial.details and point["best"]:
        evolve.export(run, folder / "float", trial.id)
        point["float_test_acc"] = accuracy(folder / "float", *test)
    return point


def searched(kind, side, seed, limit_ms, given, folder):
    if kind in PHOTOS:
        test = draw_photos(given.photos, kind, seed, folder)
        seconds = given.photo_seconds or PHOTOS[kind]["seconds"]
        settings = {"space": "pretrained", "time": seconds, "models": given.models}
    else:
        test, settings = copy_texts(given.texts, folder), TEXT | {"time": given.text_seconds}
    settings |= {"int8": {"quantize": "int8"}, "unlabelled": {"unlabeled": folder / "more"}}.get(
        side, {}
    )
    settings |= {"max_latency": f"{limit_ms}ms", "latency_runtime": "onnx", "seed": seed}
    settings |= {"dataset": folder / "data", "objectives": "valid_acc,latency_ms"}
    run = evolve.search(settings, out=folder / "run", quiet=given.quiet)
    trials = {trial.id: trial for trial in (run.best, *(run.front if kind == "text" else ()))}
    teachers = [trial for trial in run.trials if trial.notes.get("teacher")]
    return {
        "limit_ms": limit_ms,
        "seconds": round(run.seconds, 1),
        "trials": len(run.trials),
        "models": run.settings.models,
        "teachers": [
            {"genome": t.genome, "pseudo_labeled": t.details.get("pseudo_labeled", 0), **t.metrics}
            for t in teachers
        ],
        "front": [deployed(run, trial, folder, test) for trial in trials.values()],
    }


def full_accuracy(given, folder):
    """Fine-tune the whole model with its own classifier, for as long as three epochs take."""
    test = copy_texts(given.texts, folder)
    settings = TEXT | FULL_RECIPE | {"dataset": folder / "data"}
    run = evolve.search(settings, out=folder / "run", quiet=given.quiet)
    evolve.export(run, folder / "model")
    curve = run.best.curves["valid_acc"]
    return {"valid_acc": curve, "test_acc": accuracy(folder / "model", *test)}


def full_latency(given, folder):
    """Record the whole model's latency, from a trial of a few steps."""
    copy_texts(given.texts, folder)
    settings = TEXT | FULL_RECIPE | {"dataset": folder / "data", "epochs": 1, "data.limit": 40}
    run = evolve.search(settings, latency_runtime="onnx", out=folder / "run", quiet=given.quiet)
    return {"latency_ms": run.best.metrics["latency_ms"]}


def once(results, case, measure, *arguments):
    """Give a case's recorded row, or else measure it in a scratch folder and record it."""
    if case not in read(results):
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            row = measure(*arguments, Path(folder))
        with results.open("a") as file:
            print(json.dumps({"case": case} | row), file=file)
        print(f"{case} took {time.monotonic() - began:.0f} s: {row}", flush=True)
    return read(results)[case]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--photo-seconds", type=float, help="in place of each kind's own")
    parser.add_argument("--models", help="for the photos, in place of the space's own")
    parser.add_argument("--text-seconds", type=float, default=120)
    parser.add_argument("--seeds", type=int, nargs="*", default=[101, 102, 103])
    parser.add_argument("--only", nargs="+", choices=[*PHOTOS, "text"], default=[*PHOTOS, "text"])
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--verbose", dest="quiet", action="store_false")
    given = parser.parse_args()
    if "text" in given.only:
        once(given.results, ("text", "full accuracy"), full_accuracy, given)
    for seed, (kind, side) in itertools.product(given.seeds, CASES):
        if kind not in given.only:
            continue
        if kind in PHOTOS:
            limit_ms = PHOTOS[kind]["limit_ms"]
        else:
            full = once(given.results, ("text", "full latency"), full_latency, given)
            limit_ms = round(SHARE_OF_FULL_LATENCY[side] * full["latency_ms"], 3)
        once(given.results, (kind, side, seed), searched, kind, side, seed, limit_ms, given)
    print(tables(read(given.results)))


if __name__ == "__main__":
    main()
