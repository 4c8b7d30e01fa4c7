"""How long the commands that only read take to answer.

python experiments/speed/commands.py
"""

import statistics
import subprocess
import sys
import time

import evolve
from evolve.core import Outcome

RUN = "runs/thousand"


def instant(job, context):
    """Curves of a real trial's length, so that the record has a real size."""
    for epoch in range(8):
        score = job.seed % 9973 / 200 + epoch
        names = ("valid_acc", "valid_loss", "balanced_acc", "macro_f1", "train_loss")
        context.report(dict.fromkeys(names, score))
    return Outcome()


def seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "evolve", *arguments], capture_output=True, check=True)
    return time.perf_counter() - began


def main():
    settings = {"trainer": instant, "executor": "inline", "strategy": "random", "trials": 1000}
    evolve.search(settings, out=RUN, resume=True, quiet=True)
    for arguments in (["--help"], ["leaderboard", RUN]):
        median = statistics.median(seconds(*arguments) for _ in range(5))
        print(f"evolve {' '.join(arguments)}: {median:.2f} s")


if __name__ == "__main__":
    main()
