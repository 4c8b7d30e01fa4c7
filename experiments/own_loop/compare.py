"""What the `inherit` line is worth: the same sweep with it, without it, and Optuna's TPE.

python experiments/own_loop/compare.py results.jsonl

Each search has one core and the same time, and may choose how long its trials train. Each finished
search is added to the file, so repeating the command goes on where it stopped.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import moocore
import numpy as np
import optuna
import torch
from loops import LOOPS

import evolve

SIDES = ("inheriting", "scratch", "tpe")


def search(task):
    name, side, seed, seconds = task
    loop, now, trials = LOOPS[name], time.monotonic, []
    torch.set_num_threads(1)
    loop.fit(loop.build(loop.smallest), 1e-3, 2)  # no side pays for torch's first imports
    loop.flops(loop.smallest)
    began = now()

    def train(config, trial=None):
        torch.manual_seed(1000 * seed + len(trials))
        model = loop.build(config)
        if side == "inheriting":
            trial.inherit(model, loop.example)
        loss = loop.fit(model, config["lr"], config["steps"])
        flops = loop.flops(config)
        if (at := now() - began) <= seconds:
            trials.append({"at": at, "loss": loss, "flops": flops, "config": config})
        return loss, flops

    if side == "tpe":
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=seed)
        study = optuna.create_study(directions=["minimize"] * 2, sampler=sampler)
        while now() - began < seconds:
            study.optimize(lambda trial: train(suggest(trial, loop.parameters)), n_trials=1)
    else:
        with tempfile.TemporaryDirectory() as folder:
            evolve.sweep(
                train,
                parameters=loop.parameters,
                objectives="val_loss:min,flops",
                build=loop.build,
                example=loop.example,
                seed=seed,
                time=seconds,
                out=folder,
                quiet=True,
                executor="inline",
                stream="cpu",
                workers=1,
                cpus_per_trial=1,
            )
    return {"loop": name, "side": side, "seed": seed, "seconds": seconds, "trials": trials}


def suggest(trial, parameters):
    """Sizes are given as positions in their lists, so that TPE knows their order."""
    config = {}
    for name, spec in parameters.items():
        if "values" in spec:
            config[name] = spec["values"][trial.suggest_int(name, 0, len(spec["values"]) - 1)]
        else:
            config[name] = trial.suggest_float(name, spec["min"], spec["max"], log=True)
    return config


def points(run, until=math.inf):
    done = (t for t in run["trials"] if t["at"] <= until and math.isfinite(t["loss"]))
    return np.log([[t["loss"], t["flops"]] for t in done]).reshape(-1, 2)


def report(runs):
    """Hypervolumes are of log loss and log FLOPs, scaled to the range of all the final fronts."""
    print("| Loop | Seed | Side | Trials | Best loss | Hypervolume | Matches TPE | Covers TPE |")
    print("|---|---|---|---|---|---|---|---|")
    for name in LOOPS:
        own = {(run["seed"], run["side"]): run for run in runs if run["loop"] == name}
        if seeds := sorted(seed for seed, side in own if side == "tpe"):
            report_loop(name, own, seeds)


def report_loop(name, runs, seeds):
    fronts = np.vstack([moocore.filter_dominated(points(run)) for run in runs.values()])
    low, span, speed_ups = fronts.min(0), np.ptp(fronts, axis=0), []

    def volume(found):
        return moocore.hypervolume((found - low) / span, ref=(1.1, 1.1))

    for seed in seeds:
        theirs = points(runs[seed, "tpe"])

        def matches(ours, theirs=theirs):
            return volume(ours) >= volume(theirs) - 1e-12

        def covers(ours, theirs=theirs):
            return (ours[:, None] <= theirs).all(2).any(0).all()

        for side in (side for side in SIDES if (seed, side) in runs):
            run = runs[seed, side]
            times = [first_time(run, test) for test in (matches, covers)]
            best, count = math.exp(points(run)[:, 0].min()), len(run["trials"])
            cells = [name, seed, side, count, f"{best:.3f}", f"{volume(points(run)):.3f}"]
            cells += [f"{at:.1f} s" if at < math.inf else "never" for at in times]
            print("|", " | ".join(map(str, cells)), "|")
            if side == "inheriting":
                speed_ups.append(first_time(runs[seed, "tpe"], matches) / times[0])
    if speed_ups:
        median = statistics.median(speed_ups)
        print(f"| {name} | median | inheriting | | | | {median:.1f}× sooner than TPE did | |")


def first_time(run, holds):
    times = (trial["at"] for trial in run["trials"] if math.isfinite(trial["loss"]))
    return next((at for at in times if holds(points(run, at))), math.inf)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, default=50)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--cores", type=int, default=2)
    args = parser.parse_args()

    args.results.touch()
    runs = [json.loads(line) for line in args.results.read_text().splitlines()]
    done = {(run["loop"], run["side"], run["seed"]) for run in runs}
    tasks = [
        (name, side, seed, args.seconds)
        for seed, name, side in itertools.product(args.seeds, args.loops, args.sides)
        if (name, side, seed) not in done
    ]
    with multiprocessing.get_context("spawn").Pool(args.cores) as pool:
        for run in pool.imap_unordered(search, tasks):
            runs.append(run)
            with args.results.open("a") as file:
                print(json.dumps(run), file=file)
    report(runs)


if __name__ == "__main__":
    main()
