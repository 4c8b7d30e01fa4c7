"""Start-up, steady speed and a one-minute search on one GPU, against an eager bf16 loop.

python experiments/speed/accelerator.py [DATASET]

The data set is CIFAR-10, or another with a test split. Each part runs in a process of its own,
under a time limit, and the limits add up to eight minutes. Each result is printed and appended to
--results as it comes. Without a GPU it rehearses the same parts at a tiny size.
"""

import argparse
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import eager
import safetensors.torch
import sizes
import torch

import evolve
from evolve.core.job import Placement
from evolve_spaces.stages.designs import NAMED, Design
from evolve_trainers.factory import TrainingFactory

GPU = torch.cuda.is_available()
STREAM = "gpu" if GPU else "cpu"
SMALL, LARGE = (128, 512) if GPU else (4, 8)
"""The two batch sizes."""
AT_ONCE, SECONDS, SEARCH_SECONDS = (8, 2.0, 60) if GPU else (2, 0.05, 15)
LIMITS = {"evolve": 170, "eager": 150, "search": 160}
DESIGNS = {
    "tiny": Design("plain", 16, (0, 1, 1, 1), "pool", stem_stride=2),
    "plain16": Design("plain", 16, (0, 2, 2, 2), "pool"),
    "resnet20": NAMED["resnet20"],
    "plain64": Design("plain", 64, (0, 2, 2, 2), "pool"),
    "mobilenet": NAMED["mobilenet"],
}
RECIPE = {"optimizer": "muon", "lr": 0.2, "weight_decay": 2e-3, "grad_clip": 0, "epochs": 1000}
RECIPE |= {"crop": 2, "flip": True, "label_smoothing": 0.1}


def networks(dataset):
    """Give each network's name and genome, with a worker's device and data for its space."""
    for space in ("stages", "micro"):
        settings = {"dataset": dataset, "space": space, "stream": STREAM, "train": RECIPE}
        plan = sizes.plan_of(settings | {"preset": "standard" if GPU else "quick"})
        factory = TrainingFactory(plan.workload, Placement(STREAM, trials=AT_ONCE))
        if space == "micro":
            yield "micro", plan.problem.parse("nsganet"), factory
        for name, design in DESIGNS.items() if space == "stages" else ():
            yield name, design.genome(plan.problem.genes), factory


def started(factory, genome, batch_size):
    """Build a training, and take the steps that plan and capture."""
    recipe = factory.recipe(genome | {"train.batch_size": batch_size})
    training = factory.start(factory.network(genome, 0), recipe, seed=0)
    while not training.stepper.settled:
        training.step()
    factory.device.wait()
    return training


def start_up(factory, genome):
    """Time a new architecture up to the end of its first validation, and then a second one."""
    began = time.perf_counter()
    with factory.device.trial(), closing(started(factory, genome, SMALL)) as training:
        training.evaluate()
        first = time.perf_counter()
        training.evaluate()
        speed = len(training.task.fold.valid) / (time.perf_counter() - first)
        return {"start_up_seconds": first - began, "validation": speed, **training.facts()}


def throughput(factory, genome, batch_size, at_once):
    """Measure the images a second of the whole device, while this many trainings share it."""
    together = threading.Barrier(at_once, timeout=60)

    def train(_):
        with factory.device.trial(), closing(started(factory, genome, batch_size)) as training:
            together.wait()
            began, first = time.perf_counter(), training.progress.step
            while time.perf_counter() < began + SECONDS:
                training.step()
            factory.device.wait()
            span = began, time.perf_counter(), training.progress.step - first
            together.wait()
        return span

    with ThreadPoolExecutor(at_once) as threads:
        began, ended, steps = zip(*threads.map(train, range(at_once)), strict=True)
    return sum(steps) * batch_size / (max(ended) - min(began))


def evolve_part(dataset):
    for name, genome, factory in networks(dataset):
        yield name, start_up(factory, genome)
        for batch_size, at_once in itertools.product((SMALL, LARGE), (1, AT_ONCE)):
            yield (
                name,
                {f"{at_once} × {batch_size}": throughput(factory, genome, batch_size, at_once)},
            )


def eager_part(dataset):
    for name, genome, factory in networks(dataset):
        yield name, {"eager": eager.images_per_second(factory, genome, SMALL, SECONDS)}


def search_part(dataset):
    with tempfile.TemporaryDirectory() as folder:
        settings = {"dataset": dataset, "time": SEARCH_SECONDS, "stream": STREAM}
        run = evolve.search(settings, out=f"{folder}/run", quiet=True)
        yield "search", {"trials": len(run.trials), "seconds": run.seconds}
        plan = sizes.plan_of(settings)
        factory = TrainingFactory(plan.workload, Placement(STREAM))
        test = factory.load_test()
        for trial in run.front:
            model = factory.network(trial.genome, 0)
            model.load_state_dict(safetensors.torch.load(run.store.get(trial.blobs["weights"])))
            with closing(factory.start(model, factory.recipe(trial.genome), 0)) as training:
                accuracy = training.evaluate(test)["valid_acc"]
            yield "search", {"flops": trial.metrics["flops"], "test_acc": accuracy}


def run_part(part, dataset, results):
    measure = {"evolve": evolve_part, "eager": eager_part, "search": search_part}[part]
    for name, row in measure(dataset):
        with results.open("a") as file:
            print(json.dumps({"name": name} | row), file=file)
        print(name, row, flush=True)


def table(results):
    rows = {name: {} for name in (*DESIGNS, "micro")}
    for row in map(json.loads, results.read_text().splitlines()):
        rows.get(row["name"], {}).update(row)
    shared = f"{AT_ONCE} × {SMALL}"
    speeds = ["eager", f"1 × {SMALL}", shared, f"1 × {LARGE}", f"{AT_ONCE} × {LARGE}", "validation"]
    yield "Thousands of images a second, for trials at once × batch size"
    yield " | ".join(["network", "start-up, s", *speeds])
    for name, row in rows.items():
        cells = [f"{row[speed] / 1000:,.1f}" if speed in row else "–" for speed in speeds]
        yield " | ".join([name, f"{row.get('start_up_seconds', float('nan')):.2f}", *cells])
    if ratios := [r[shared] / r["eager"] for r in rows.values() if {shared, "eager"} <= r.keys()]:
        mean = statistics.geometric_mean(ratios)
        yield f"{shared} is {mean:.1f}× the eager loop, as a geometric mean of {len(ratios)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="cifar10" if GPU else None)
    parser.add_argument("--results", type=Path, default=Path("runs/accelerator.jsonl"))
    parser.add_argument("--part", choices=LIMITS, help="run only this part, with no time limit")
    given = parser.parse_args()
    if given.dataset is None:
        parser.error("There is no GPU. To rehearse on the CPU, name a small data set.")
    given.results.parent.mkdir(parents=True, exist_ok=True)
    if given.part:
        return run_part(given.part, given.dataset, given.results)
    given.results.write_text("")
    failed = []
    for part, limit in LIMITS.items():
        command = [sys.executable, __file__, given.dataset, "--results", given.results]
        with subprocess.Popen([*command, "--part", part], start_new_session=True) as process:
            try:
                process.wait(limit)
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(process.pid, signal.SIGKILL)
        failed += [part] if process.returncode else []
    print(*table(given.results), sep="\n")
    return f"These parts failed or ran out of time: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
