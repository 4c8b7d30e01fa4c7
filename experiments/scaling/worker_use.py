"""How busy evolve and Ray Tune keep their workers, on the same sleeping trials of uneven length."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import optuna
import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

import evolve
from evolve.core import Numeric, Space

Span = tuple[float, float]
Nap = Callable[[float], dict[str, float]]


def nap(gate: Path, workers: int, mean_seconds: float, length: float) -> dict[str, float]:
    """Sleep for half to one and a half times the mean. The trial times itself.

    The first trials wait until every worker has one, or on a small machine the workers that start
    first would finish the work before the last had started.
    """
    (gate / str(os.getpid())).touch()
    deadline = time.monotonic() + 600
    while len(os.listdir(gate)) < workers:
        assert time.monotonic() < deadline, "not every worker has started"
        time.sleep(0.05)
    began = time.time()
    time.sleep(mean_seconds * (0.5 + length))
    return {"score": length, "began": began, "ended": time.time()}


class Naps(Space):
    genes = (Numeric("length", 0.0, 1.0),)
    objectives = ("score:max",)


def run_evolve(workers: int, trials: int, work: Nap, folder: Path) -> list[Span]:
    run = evolve.search(
        space=Naps,
        trainer=lambda job, context: work(job.genome["length"]),
        strategy="random",
        executor="ray",
        stream="cpu",
        workers=workers,
        trials=trials,
        out=folder,
        quiet=True,
    )
    return [(trial.metrics["began"], trial.metrics["ended"]) for trial in run.trials]


def run_tune(workers: int, trials: int, work: Nap, folder: Path) -> list[Span]:
    """Tune at its quickest: it keeps its actors, and may start them all at once."""
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(workers)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    results = tune.Tuner(
        lambda config: work(config["length"]),
        param_space={"length": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(sampler=optuna.samplers.RandomSampler(0)),
            metric="score",
            mode="max",
            num_samples=trials,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
    ).fit()
    return [(result.metrics["began"], result.metrics["ended"]) for result in results]


def use(spans: list[Span], workers: int, start: float, end: float) -> float:
    """The share of the workers' time from `start` to `end` that went into trials."""
    busy = sum(max(min(ended, end) - max(began, start), 0) for began, ended in spans)
    return busy / (workers * (end - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--trials", type=int, default=192)
    parser.add_argument("--seconds", type=float, default=10.0, help="a trial's mean length")
    parser.add_argument("--only", choices=["evolve", "tune"])
    options = parser.parse_args()
    workers = options.workers
    if options.trials < 2 * workers:
        parser.error("give at least two trials for each worker")

    rows = ["| Tuner | All busy after | Worker use | Whole run |", "|---|---|---|---|"]
    for name, run in {"evolve": run_evolve, "tune": run_tune}.items():
        if options.only not in (None, name):
            continue
        with (
            tempfile.TemporaryDirectory() as scratch,
            ray.init("local", num_cpus=workers, include_dashboard=False, logging_level="ERROR"),
        ):
            (gate := Path(scratch, "gate")).mkdir()
            work = partial(nap, gate, workers, options.seconds)
            began = time.time()
            spans = run(workers, options.trials, work, Path(scratch, name))
            ended = time.time()
        assert len(spans) == options.trials
        # After the last start, workers are idle because no work is left.
        full, last = min(spans)[0], max(spans)[0]
        rows.append(
            f"| {name} | {full - began:.0f} s | {use(spans, workers, full, last):.1%} "
            f"| {ended - began:.0f} s, {use(spans, workers, began, ended):.0%} use |"
        )
    print("\n".join(rows))


if __name__ == "__main__":
    main()
