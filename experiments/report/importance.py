"""Count how often each measure of importance ranks the true first parameter first.

    python experiments/report/importance.py runs/importance

Optuna's evaluators read complete trials only. Each is scored twice: on the run's study as it is,
and on a copy in which pruned trials have the final losses that evolve estimates for them.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import optuna

from evolve.reporting.html.importance import final_losses, importance

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
from known_functions import FIRST, PARAMETERS, sweep

EVALUATORS = {
    "PED-ANOVA": optuna.importance.PedAnovaImportanceEvaluator,
    "fANOVA": lambda: optuna.importance.FanovaImportanceEvaluator(seed=0),
    "MDI": lambda: optuna.importance.MeanDecreaseImpurityImportanceEvaluator(seed=0),
}


def with_pruned(run):
    study = optuna.create_study()
    for trial, loss in zip(run.study.trials, final_losses(run.trials, "loss"), strict=True):
        given = {"params": trial.params, "distributions": trial.distributions}
        study.add_trial(optuna.trial.create_trial(**given, value=loss))
    return study


def verdicts(run, truth):
    """Give each row of the table, with whether this sweep counts towards it."""
    found = importance(run.trials, "loss", list(PARAMETERS))
    right = list(PARAMETERS)[found["genes"][0][0]] == truth
    yield "evolve", right
    yield "evolve says that it is unsure", bool(found["doubt"])
    yield "evolve is wrong and does not say so", not right and not found["doubt"]
    for suffix, study in (("", run.study), (", with pruned trials", with_pruned(run))):
        for name, make in EVALUATORS.items():
            shares = optuna.importance.get_param_importances(study, evaluator=make())
            yield name + suffix, max(shares, key=shares.get) == truth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 120), metavar=("FROM", "TO"))
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table = {}
    for function, truth in FIRST.items():
        for seed in range(*given.seeds):
            run = sweep(function, seed, given.trials, given.folder / f"{function.__name__}-{seed}")
            for row, counts in verdicts(run, truth):
                table.setdefault(row, Counter())[function] += counts
    print("| |", " | ".join(f"`{function.__name__}`" for function in FIRST), "|")
    print("|---" * (len(FIRST) + 1) + "|")
    for row, counts in table.items():
        print(f"| {row} |", " | ".join(str(counts[function]) for function in FIRST), "|")


if __name__ == "__main__":
    main()
