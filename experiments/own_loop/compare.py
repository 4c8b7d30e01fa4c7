"""Measures what the `inherit` line is worth in a user's own loop.

python experiments/own_loop/compare.py results.jsonl

Three sides search the same space with the same loop, on one core each and for the same wall time:
evolve's sweep with the line, the same sweep without it, and Optuna's TPE with Hyperband. Each
side's winner by validation loss is scored on the test split, as it stands and again after it has
been retrained from scratch for the same number of steps.

Each finished case is added to the file, so repeating the command goes on where it stopped.
"""

import argparse
import copy
import dataclasses
import itertools
import json
import logging
import math
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import optuna
import torch
from loops import LOOPS

import evolve

SIDES = {"inheriting": "With the line", "scratch": "Without it", "tpe": "TPE with Hyperband"}
TRIAL_EPOCHS = 9
RETRAINING_EPOCHS = 27


@dataclasses.dataclass(frozen=True)
class Case:
    """One search, and the retraining of its winner."""

    loop: str
    side: str
    seed: int
    seconds: float
    scale: float
    """A factor on the steps in an epoch, for rehearsals."""


def measure(case):
    """Run a case, and return its line of the results."""
    torch.set_num_threads(1)
    loop = LOOPS[case.loop]
    loop = dataclasses.replace(loop, steps=max(round(case.scale * loop.steps), 4))
    with tempfile.TemporaryDirectory() as folder:
        # No side pays for the data, or for what torch and evolve import on first use.
        brief = dataclasses.replace(loop, steps=4)
        sweep(brief, True, 0, trials=2, out=Path(folder, "warm-up"))
        search = search_with_optuna if case.side == "tpe" else search_with_evolve
        return dataclasses.asdict(case) | search(loop, case, Path(folder))


def training_function(loop, inherits):
    def train(config, trial):
        model = loop.build(config)
        if inherits:
            trial.inherit(model, loop.example)
        epochs = int(trial.epochs or TRIAL_EPOCHS)
        loop.fit(model, config["lr"], epochs, lambda loss: trial.report(val_loss=loss))
        if not inherits:
            trial.save(model.state_dict())

    return train


def sweep(loop, inherits, seed, **settings):
    return evolve.sweep(
        training_function(loop, inherits),
        parameters=loop.parameters,
        objectives="val_loss",
        seed=seed,
        quiet=True,
        executor="inline",
        workers=1,
        **settings,
    )


def search_with_evolve(loop, case, folder):
    inherits = case.side == "inheriting"
    logging.getLogger("evolve").setLevel(logging.ERROR)

    def test_loss(run):
        if inherits:
            evolve.export(run, folder / run.id)
            return loop.score(evolve.load_model(folder / run.id, build=loop.build), "test")
        model = loop.build(run.best.genome)
        model.load_state_dict(run.checkpoint())
        return loop.score(model, "test")

    run = sweep(loop, inherits, case.seed, time=case.seconds, out=folder / "search")
    function = training_function(loop, inherits)
    retrained = evolve.retrain(
        run, [run.best.id], function=function, epochs=RETRAINING_EPOCHS, quiet=True
    )
    return {
        "trials": len(run.trials),
        "searched_for": run.seconds,
        "lineage": [trial.genome for trial in run.schedule()],
        "val": run.best.metrics["val_loss"],
        "test": test_loss(run),
        "retrained_epochs": retrained.best.epochs,
        "retrained_test": test_loss(retrained),
    }


def search_with_optuna(loop, case, _):
    """The winner is the best that any trial ended with, even one that was pruned or cut off."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    torch.manual_seed(case.seed)
    began, best = time.monotonic(), {"val": math.inf}

    def out_of_time():
        return time.monotonic() - began > case.seconds

    def objective(trial):
        config, losses = suggest(trial, loop.parameters), []

        def report(loss):
            losses.append(loss)
            trial.report(loss, len(losses))
            return trial.should_prune() or out_of_time()

        loop.fit(model := loop.build(config), config["lr"], TRIAL_EPOCHS, report)
        if losses[-1] < best["val"]:
            best.update(val=losses[-1], config=config, model=copy.deepcopy(model))
        if len(losses) < TRIAL_EPOCHS:
            raise optuna.TrialPruned
        return losses[-1]

    study = optuna.create_study(
        study_name=f"seed-{case.seed}",  # Hyperband's brackets depend on it
        sampler=optuna.samplers.TPESampler(seed=case.seed),
        pruner=optuna.pruners.HyperbandPruner(1, TRIAL_EPOCHS),
    )
    while not out_of_time():
        study.optimize(objective, n_trials=1)
    searched_for = time.monotonic() - began
    retrained = loop.build(best["config"])
    loop.fit(retrained, best["config"]["lr"], RETRAINING_EPOCHS, lambda _: False)
    return {
        "trials": len(study.trials),
        "searched_for": searched_for,
        "lineage": [best["config"]],
        "val": best["val"],
        "test": loop.score(best["model"], "test"),
        "retrained_epochs": RETRAINING_EPOCHS,
        "retrained_test": loop.score(retrained, "test"),
    }


def suggest(trial, parameters):
    """Draw a config. Sizes are drawn as positions in their lists, so that TPE knows their order."""
    config = {}
    for name, spec in parameters.items():
        if "values" in spec:
            config[name] = spec["values"][trial.suggest_int(name, 0, len(spec["values"]) - 1)]
        else:
            config[name] = trial.suggest_float(name, spec["min"], spec["max"], log=True)
    return config


def print_table(results):
    """Print the test losses as the mean over the seeds, followed by each seed's."""
    print("| Model | Test loss |", " | ".join(SIDES.values()), "|")
    print("|---|---|---|---|---|")
    rows = {"test": "As exported", "retrained_test": "Retrained"}
    for name, (key, title) in itertools.product(LOOPS, rows.items()):
        own = sorted((r for r in results if r["loop"] == name), key=lambda r: r["seed"])
        cells = [summary([r[key] for r in own if r["side"] == side]) for side in SIDES]
        if own:
            print(f"| {name} | {title} |", " | ".join(cells), "|")


def summary(losses):
    each = ", ".join(f"{loss:#.3g}" for loss in losses)
    return f"{statistics.fmean(losses):#.3g} ({each})" if losses else ""


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, default=55, help="of each search")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the steps in an epoch")
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--cores", type=int, default=2)
    args = parser.parse_args()

    args.results.touch()
    known = {}
    for result in map(json.loads, args.results.read_text().splitlines()):
        known[Case(*(result[field.name] for field in dataclasses.fields(Case)))] = result
    cases = [
        Case(name, side, seed, args.seconds, args.scale)
        for seed, name, side in itertools.product(args.seeds, args.loops, args.sides)
    ]
    results = [known[case] for case in cases if case in known]
    with multiprocessing.get_context("spawn").Pool(args.cores) as pool:
        for result in pool.imap_unordered(measure, [case for case in cases if case not in known]):
            assert result["retrained_epochs"] == RETRAINING_EPOCHS
            results.append(result)
            with args.results.open("a") as file:
                print(json.dumps(result), file=file)
    print_table(results)


if __name__ == "__main__":
    main()
