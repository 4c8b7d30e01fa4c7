"""The share of a worker's time spent outside training, when each blob transfer takes a second.

python experiments/speed/waiting.py fashion-mnist

One worker trains a lineage of networks of one size, for about 10 seconds each. All that is not the
training loop counts as waiting: proposing, fetching, building, inheriting, storing and recording.
"""

import argparse
import statistics
import tempfile
import time

import sizes
from timed import Timed, span

import evolve
from evolve.blobs import FolderStore

SECONDS = 10


def delayed(transfer):
    def slowly(*arguments):
        time.sleep(1)
        return transfer(*arguments)

    return slowly


class Distant(Timed):
    def prepare(self, workload, placement):
        FolderStore.read, FolderStore.write = delayed(FolderStore.read), delayed(FolderStore.write)
        super().prepare(workload, placement)


def search(settings, **more):
    with tempfile.TemporaryDirectory() as folder:
        return evolve.search(settings | more, trainer=Distant, out=f"{folder}/r", quiet=True).trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes.add_arguments(parser)
    parser.add_argument("--trials", type=int, default=12)
    arguments = parser.parse_args()
    settings = sizes.settings_of(arguments) | {"workers": 1, "cpus_per_trial": 1}
    settings |= {"genome": "nsganet", "genes": {"train.lr": {"min": 0.02, "max": 0.1}}}
    settings |= {"strategy": "aging", "evolution.population": 2}
    (probe,) = search(settings, trials=1, epochs=1)
    settings["epochs"] = max(round(SECONDS / probe.details["loop_seconds"]), 1)
    for look_ahead in ("never", "auto"):
        trials = search(settings, trials=arguments.trials, look_ahead=look_ahead)
        (began, ended), loops = span(trials), [t.details["loop_seconds"] for t in trials]
        # Between N loops lie N - 1 waits.
        wait, loop = (ended - began - sum(loops)) / (len(loops) - 1), statistics.fmean(loops)
        print(
            f"look_ahead={look_ahead}: {wait:.2f} s between loops of {loop:.1f} s, which is "
            f"{wait / (wait + loop):.1%}; {sum(t.inherited > 0 for t in trials)} trials inherited"
        )


if __name__ == "__main__":
    main()
