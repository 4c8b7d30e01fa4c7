"""Training images a second on this machine: evolve against a plain loop, on the same genomes.

python experiments/speed/throughput.py fashion-mnist [--set train.precision=bf16]

Validation counts on both sides, and start-up on neither. Run nothing else meanwhile. Repeat the
command to continue after an interruption.
"""

import argparse
import itertools
import statistics
import time

import plain
import sizes
import store
import yaml
from timed import Timed

import evolve


def plain_side(plan, genomes, file):
    """Each genome's seconds and accuracy, one at a time on all cores."""
    results, trainer = store.read(file, []), plain.Trainer(plan.workload)
    for genome in genomes[len(results) :]:
        began = time.perf_counter()
        accuracy = trainer.train(trainer.network(genome, seed=0))
        results.append([time.perf_counter() - began, accuracy])
        store.write(file, results)
    return results


def outside_the_loop(trials):
    """For each child: its worker's seconds since the trial before, less those in the loop."""
    ordered = sorted(trials, key=lambda trial: (trial.worker, trial.finished_at))
    return [
        trial.finished_at - before.finished_at - trial.details["loop_seconds"]
        for before, trial in itertools.pairwise(ordered)
        if trial.worker == before.worker and trial.donor is not None and not trial.attempt
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes.add_arguments(parser)
    parser.add_argument("--genomes", type=int, default=6)
    parser.add_argument("--children", type=int, default=4, help="for the time outside the loop")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, on evolve's side")
    arguments = parser.parse_args()
    settings, home = sizes.settings_of(arguments), sizes.home_of("throughput", arguments)
    plan = sizes.plan_of(settings := settings | {"epochs": 1})
    genomes = sizes.random_genomes(plan, arguments.genomes)
    changes = {key: yaml.safe_load(value) for key, value in (s.split("=") for s in arguments.set)}
    run = evolve.search(
        settings | changes,
        trainer=Timed,
        start_from=genomes,
        trials=len(genomes) + arguments.children,
        out=home / "-".join([str(len(genomes)), *arguments.set]),
        resume=True,
    )
    fixed, batch_size = run.trials[: len(genomes)], plan.settings.train.batch_size
    images = len(genomes) * (run.data.train_size // batch_size * batch_size)
    workers = len({trial.worker for trial in run.trials})
    # The children keep every worker busy to the end of the fixed genomes, as in a search.
    ours = images * run.settings.train.epochs * workers / sum(trial.seconds for trial in fixed)
    accuracy = statistics.fmean(trial.metrics["valid_acc"] for trial in fixed)
    print(f"evolve: {ours:.0f} images/s on {workers} worker(s), mean accuracy {accuracy:.1f}%")
    if gaps := outside_the_loop(run.trials):
        gap = statistics.fmean(gaps)
        print(f"  outside the loop: {gap:.2f} s a child, which is {gap / 30:.1%} of 30 s")
    if compiles := [t.details["compile_seconds"] for t in fixed if "compiles" in t.details]:
        print(f"  compiling: {statistics.fmean(compiles):.1f} s a trial")
    if run.settings.stream != "tpu":
        results = plain_side(plan, genomes, home / "plain.json")[: len(genomes)]
        seconds, accuracies = zip(*results, strict=True)
        theirs = images / sum(seconds)
        print(f"plain:  {theirs:.0f} images/s, mean accuracy {statistics.fmean(accuracies):.1f}%")
        print(f"evolve trains {ours / theirs:.2f}× as many")


if __name__ == "__main__":
    main()
