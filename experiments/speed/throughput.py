"""Training images a second on this machine: evolve against a plain loop, on the same genomes.

python experiments/speed/throughput.py fashion-mnist

Both sides validate after each epoch, and neither's start-up counts. Results are kept under
runs/throughput, so the benchmark continues after an interruption.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import joblib
import plain
import sizes
import torch

import evolve
from evolve_trainers import data
from evolve_trainers.attempt import Attempt
from evolve_trainers.trainer import NetworkTrainer

HOME = Path("runs/throughput")


class Timed(NetworkTrainer):
    """Notes the seconds inside the training loop, validation included."""

    def _attempt(self, job, context):
        return TimedAttempt(self.bench, job, context)


class TimedAttempt(Attempt):
    def _fit(self, *arguments):
        began = time.perf_counter()
        finished = super()._fit(*arguments)
        self.details["loop_seconds"] = time.perf_counter() - began
        return finished


def plain_side(plan, genomes, file):
    """Each genome's seconds and accuracy, one at a time on all cores."""
    results = json.loads(file.read_text()) if file.exists() else []
    on_gpu = plan.settings.stream == "gpu"
    torch.set_num_threads(joblib.cpu_count())
    recipe = plan.settings.train
    loaders = plain.loaders(data.load(plan.settings), recipe.batch_size, workers=4 * on_gpu)
    for genome in genomes[len(results) :]:
        began, layout = time.perf_counter(), plan.workload.space.layout(genome)
        accuracy = plain.train(layout, *loaders, recipe, "cuda" if on_gpu else "cpu")
        results.append([time.perf_counter() - began, accuracy])
        file.write_text(json.dumps(results))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes.add_arguments(parser)
    parser.add_argument("--genomes", type=int, default=6)
    arguments = parser.parse_args()
    settings = sizes.settings_of(arguments) | {"epochs": 1}
    plan = sizes.plan_of(settings)
    genomes, home = sizes.random_genomes(plan, arguments.genomes), HOME / arguments.size
    run = evolve.search(
        settings, trainer=Timed, start_from=genomes, trials=len(genomes), out=home, resume=True
    )
    batch_size = plan.settings.train.batch_size
    images = len(genomes) * (run.data.train_size // batch_size * batch_size)
    workers = len({trial.worker for trial in run.trials})
    # A search keeps every worker busy, so the idle end of so short a run does not count.
    ours = images * workers / sum(trial.seconds for trial in run.trials)
    accuracy = statistics.fmean(trial.metrics["valid_acc"] for trial in run.trials)
    outside = statistics.fmean(t.seconds - t.details["loop_seconds"] for t in run.trials)
    print(f"evolve: {ours:.0f} images/s on {workers} worker(s), mean accuracy {accuracy:.1f}%")
    print(f"  outside the loop: {outside:.2f} s a trial, which is {outside / 30:.1%} of 30 s")
    if compiles := [t.details["compile_seconds"] for t in run.trials if "compiles" in t.details]:
        return print(f"  compiling: {statistics.fmean(compiles):.1f} s a trial")
    seconds, accuracies = zip(*plain_side(plan, genomes, home / "plain.json"), strict=True)
    theirs = images / sum(seconds)
    print(f"plain:  {theirs:.0f} images/s, mean accuracy {statistics.fmean(accuracies):.1f}%")
    return print(f"evolve trains {ours / theirs:.2f}× as many")


if __name__ == "__main__":
    main()
