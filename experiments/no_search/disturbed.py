"""What a search to a deadline loses to a kill, an extension or a shared worker, and to compiling.

python experiments/no_search/disturbed.py cifar10_small.npz --seconds 96
python experiments/no_search/disturbed.py cifar10_small.npz --seconds 300 --cases xla --seeds 101

Run nothing else meanwhile. Repeat the command to continue after an interruption.
"""

import argparse
import itertools
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from run import is_done, record, tested

import evolve

RESULTS = Path(__file__).with_name("disturbed.jsonl")
EVOLVE = [sys.executable, "-m", "evolve"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def finish(*arguments):
    subprocess.run([*EVOLVE, *map(str, arguments)], check=True, **QUIET)


def interrupt(search, folder, after, how):
    """Signal a search's controller this many seconds after its run has been created."""
    with subprocess.Popen([*EVOLVE, *map(str, search)], **QUIET) as process:
        while process.poll() is None and not Path(folder, "study.journal").exists():
            time.sleep(0.05)
        with suppress(subprocess.TimeoutExpired):
            process.wait(after)
        process.send_signal(how)
    time.sleep(2)  # for the workers of a killed controller to end


def undisturbed(search, folder, seconds):
    finish(*search, "--time", seconds)


def killed(search, folder, seconds):
    interrupt([*search, "--time", seconds], folder, 0.92 * seconds, signal.SIGKILL)
    finish("resume", folder)


def extended(search, folder, seconds):
    interrupt([*search, "--time", seconds - 8], folder, 0.26 * seconds, signal.SIGINT)
    finish("resume", folder, "--time", seconds)


def shared(search, folder, seconds):
    finish(*search, "--time", seconds, "--trials-per-device", 3)


def xla(search, folder, seconds):
    finish(*search, "--time", seconds, "--stream", "tpu")


CASES = {case.__name__: case for case in (undisturbed, killed, extended, shared, xla)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--seconds", type=float, default=96)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:4])
    parser.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()
    for seed, dataset, name in itertools.product(given.seeds, given.datasets, given.cases):
        if is_done(given.results, case := [Path(dataset).stem, given.seconds, seed, name]):
            continue
        with tempfile.TemporaryDirectory() as parent:
            folder = f"{parent}/r"
            search = ["search", "--dataset", dataset, "--seed", seed, "--out", folder]
            CASES[name](search, folder, given.seconds)
            run = evolve.load(folder)
            starting = sum(trial.details.get("startup_seconds", 0) for trial in run.trials)
            workers = len({trial.worker for trial in run.trials} - {None})
            row = {"seconds": round(run.seconds, 1), "trials": len(run.trials)}
            row["startup_share"] = round(starting / workers / run.seconds, 3)
            row["best"] = next(tested(run, [run.best]))
        record(given.results, case, row)


if __name__ == "__main__":
    main()
