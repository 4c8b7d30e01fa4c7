"""Test accuracy at each cost for the same wall time: a search against not searching.

python experiments/no_search/run.py fashion-mnist cifar10_small.npz --seconds 96

Run nothing else meanwhile. Repeat the command to continue after an interruption.
"""

import argparse
import itertools
import json
import os
import tempfile
from pathlib import Path

import safetensors.torch
from controls import SIDES

import evolve
from evolve.core.job import Placement, Workload
from evolve.settings.components import make_space
from evolve_trainers.factory import TrainingFactory

RESULTS = Path(__file__).with_name("results.jsonl")
TEST_BATCHES = 16
"""Of about 250 images, from the start of the test split."""


def tested(run, trials):
    """Each trial's cost and accuracies."""
    settings = run.settings.model_copy(
        update={"train": run.settings.train.model_copy(update={"batch_size": 128})}
    )
    workload = Workload(settings, make_space(settings), run.data)
    factory = TrainingFactory(workload, Placement("cpu", os.cpu_count()))
    test = factory.load_test()
    for trial in trials:
        model = factory.network(trial.genome, 0)
        model.load_state_dict(safetensors.torch.load(run.store.get(trial.blobs["weights"])))
        scores = factory.start(model, settings.train, 0).evaluate(test, TEST_BATCHES)
        yield {
            "flops": trial.metrics["flops"],
            "valid_acc": round(trial.metrics["valid_acc"], 2),
            "test_acc": round(scores["valid_acc"], 2),
            "lineage_epochs": round(trial.lineage_epochs, 1),
        }


def is_done(results, case):
    results.touch()
    return case in [json.loads(line)["case"] for line in results.read_text().splitlines()]


def record(results, case, row):
    with results.open("a") as file:
        print(json.dumps({"case": case} | row), file=file)
    print(case, row, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--seconds", type=float, default=96)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()
    for seed, dataset, side in itertools.product(given.seeds, given.datasets, given.sides):
        if is_done(given.results, case := [Path(dataset).stem, given.seconds, seed, side]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            common = {"dataset": dataset, "time": given.seconds, "seed": seed, "out": f"{folder}/r"}
            run = evolve.search(SIDES[side] | common, quiet=True)
            row = {"seconds": round(run.seconds, 1), "trials": len(run.trials)}
            row["front"] = list(tested(run, run.front))
        record(given.results, case, row)


if __name__ == "__main__":
    main()
