"""Record the learning curves of small micro networks, from scratch and under inheritance.

    python experiments/early_stopping/record.py --dataset fashion-mnist --runs runs/curves

The searches resume, so the command can be repeated. replay.py reads the file that it writes.
"""

from __future__ import annotations

import argparse
import csv
from pathlib import Path

import evolve

SEARCHES = {"inherited": "surrogate", "scratch": "random"}
# The `standard` preset's schedule, on networks and data that one core trains in seconds.
SMALL = {
    "preset": "standard",
    "early_stopping": {"enabled": False},
    "network": {"init_channels": 8, "layers": 3, "blocks": 3},
    "data": {"limit": 800, "valid_share": 0.4, "image_size": 16},
    "train": {"batch_size": 32},
    "executor": "inline",
    "workers": 1,
    "cpus_per_trial": 1,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", default="fashion-mnist")
    parser.add_argument("--trials", type=int, default=36, help="for each search")
    parser.add_argument("--runs", type=Path, default=Path("runs/curves"), help="for run folders")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("cell_curves.csv"))
    args = parser.parse_args()

    rows: list[list[object]] = [["task", "flops", "prior_epochs", "valid_acc_curve"]]
    for task, strategy in SEARCHES.items():
        run = evolve.search(
            SMALL,
            dataset=args.dataset,
            strategy=strategy,
            trials=args.trials,
            out=str(args.runs / task),
            resume=True,
        )
        for trial in run.trials:
            if trial.state == "complete":
                curve = " ".join(f"{accuracy:.2f}" for accuracy in trial.curves["valid_acc"])
                rows.append([task, int(trial.metrics["flops"]), int(trial.prior_epochs), curve])
    with args.out.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
