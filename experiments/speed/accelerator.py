"""Training images a second on one device: a plain loop, and evolve eager, captured and shared.

python experiments/speed/accelerator.py

The networks are random ones of the `standard` size, or smaller without an accelerator, and the
images are noise of CIFAR-10's shape.
Everything between the first step and the last counts, capturing and validation included. On a GPU
it also gives the share of the time in which a kernel was running, as nvidia-smi samples it.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime

import numpy as np
import plain
import sizes
from timed import Timed, span

import evolve
from evolve.executors.devices import find_hardware

WAYS = {
    "eager": {"train.capture": "never"},
    "captured": {"train.capture": "always"},
    "2 at once": {"trials_per_device": 2},
    "4 at once": {"trials_per_device": 4},
    "auto": {"trials_per_device": "auto"},
}


@contextmanager
def sampled(stream):
    """A list that afterwards holds the time and the percentage of each sample."""
    samples = []
    if stream != "gpu":
        yield samples
        return
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["--query-gpu=timestamp,utilization.gpu", "--format=csv,noheader,nounits"]
    with tempfile.TemporaryFile("w+") as output:
        sampler = subprocess.Popen(["nvidia-smi", "-i", gpu, *query, "-lms", "200"], stdout=output)
        try:
            yield samples
        finally:
            sampler.terminate()
            sampler.wait()
        output.seek(0)
        for moment, _, percent in (line.strip().partition(", ") for line in output):
            if percent.isdigit():  # a MIG slice has none
                at = datetime.strptime(moment, "%Y/%m/%d %H:%M:%S.%f").timestamp()
                samples.append((at, int(percent)))


def show(name, images, began, ended, samples, baseline=None):
    speed = images / (ended - began)
    line = f"{name:>10}: {speed:9,.0f} images/s"
    line += f", {speed / baseline:.1f}× the plain loop" if baseline else ""
    if busy := [percent for at, percent in samples if began <= at <= ended]:
        line += f", a kernel running {statistics.fmean(busy):.0f}% of the time"
    print(line, flush=True)
    return speed


def measure(settings, count, folder):
    plan = sizes.plan_of(settings)
    stream, recipe, baseline = plan.settings.stream, plan.settings.train, None
    genomes = sizes.random_genomes(plan, count)
    epoch = plan.workload.data.train_size // recipe.batch_size * recipe.batch_size
    print(f"On {plan.hardware.label}")
    if stream != "tpu":  # the plain loop has no XLA form
        trainer = plain.Trainer(plan.workload)
        with sampled(stream) as samples:
            began = time.time()
            for genome in genomes:
                trainer.train(trainer.network(genome, seed=0))
            ended = time.time()
        baseline = show("plain", count * recipe.epochs * epoch, began, ended, samples)
    for name, way in WAYS.items():
        if name == "captured" and stream != "gpu":
            continue
        more = {"trainer": Timed, "start_from": genomes, "trials": count, "out": f"{folder}/{name}"}
        with sampled(stream) as samples:
            trials = evolve.search(settings | way | more, quiet=True).trials
        assert all(trial.state == "complete" for trial in trials), [t.error for t in trials]
        show(name, count * recipe.epochs * epoch, *span(trials), samples, baseline)
        for reason in {trial.details.get("not_captured") for trial in trials} - {None}:
            print(f"            not captured: {reason}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    real = find_hardware("auto").accelerated
    parser.add_argument("--size", choices=sizes.SIZES, default="accelerator" if real else "cpu")
    parser.add_argument("--genomes", type=int, default=8 if real else 4)
    parser.add_argument("--epochs", type=int, default=4 if real else 1)
    parser.add_argument("--images", type=int, default=50_000 if real else 2_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        images = np.random.default_rng(0).integers(0, 256, (arguments.images, 32, 32, 3), np.uint8)
        np.savez(f"{folder}/noise.npz", x_train=images, y_train=np.arange(len(images)) % 10)
        settings = {"preset": "standard", "dataset": f"{folder}/noise.npz", "train.flip": True}
        settings |= sizes.SIZES[arguments.size].shared | {"epochs": arguments.epochs}
        measure(settings | {"workers": 1, "strategy": "random"}, arguments.genomes, folder)


if __name__ == "__main__":
    main()
