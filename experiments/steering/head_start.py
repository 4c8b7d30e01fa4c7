"""Is a run `--from` a narrower one ahead of a fresh run, at equal new trials?

    python experiments/steering/head_start.py TABLE.csv.gz --objectives valid_mse,params

The first run makes 30 trials in the table without one value of each of its first three genes. The
other two search the whole table. Their fronts are measured against the table's own.
"""

import argparse
import csv
import gzip
import logging
import statistics
import sys
import tempfile
from pathlib import Path

import evolve

sys.path.append(str(Path(__file__).parents[1] / "search_quality"))
from tasks import Table

FIRST_TRIALS = 30


def narrowed(path, table, target):
    """The table without the last value, in order, of each of its first three genes."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        header, *rows = csv.reader(file)
    lasts = [gene.values[-1] for gene in table.genes[:3]]
    kept = [
        rows[row]
        for genes, row in table.rows.items()
        if all(value != last for value, last in zip(genes, lasts, strict=False))
    ]
    with target.open("w", newline="") as file:
        csv.writer(file).writerows([header, *kept])
    return target


def regret(table, run):
    return table.regret([{n[2:]: v for n, v in trial.genome.items()} for trial in run.trials])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--objectives", required=True)
    parser.add_argument("--strategy", default="surrogate")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    logging.getLogger("evolve").setLevel(logging.ERROR)
    table, pairs, before, repeats = Table(given.table), [], [], 0
    with tempfile.TemporaryDirectory() as scratch:
        narrow = narrowed(given.table, table, Path(scratch, "narrow.csv"))
        for seed in range(given.seeds):
            same = {"objectives": given.objectives, "strategy": given.strategy, "seed": seed}
            same["quiet"], out = True, f"{scratch}/{seed}"
            wide = same | {"space": f"table:{given.table}", "trials": given.trials}
            first = evolve.search(**same, space=f"table:{narrow}", trials=FIRST_TRIALS, out=out)
            onward = evolve.search(**wide, from_run=out, out=f"{out}-onward")
            fresh = evolve.search(**wide, out=f"{out}-fresh")
            old, new = onward.trials[:FIRST_TRIALS], onward.trials[FIRST_TRIALS:]
            assert [trial.genome for trial in old] == [trial.genome for trial in first.trials]
            repeats += sum(trial.genome == other.genome for trial in new for other in old)
            before.append(regret(table, first)[-1])
            pairs.append((regret(table, onward)[-1], regret(table, fresh)[-1]))
    onward, fresh = map(statistics.median, zip(*pairs, strict=True))
    print(f"Hypervolume missing after {given.trials} new trials, median of {given.seeds} seeds:")
    print(
        f"--from {onward:.1f}% (it began at {statistics.median(before):.1f}%), fresh {fresh:.1f}%"
    )
    print(f"Ahead with {sum(a < b for a, b in pairs)} seeds. Trials repeated: {repeats}.")


if __name__ == "__main__":
    main()
