"""How much sooner evolve reaches the front that NSGA-Net's method ends with.

python experiments/speed/front.py fashion-mnist

Run nothing else meanwhile. Repeat the command to continue after an interruption.
"""

import argparse
import math
from contextlib import closing

import front_report
import fronts
import sides
import sizes
import store
from judge import Judge

SHARES = (0.2, 0.5, 1.0)
"""Of the baseline's time. evolve runs for the first, and goes on only while it is behind."""
ABLATIONS = {
    "fixed epochs": {},
    "no surrogate": {"strategy": "nsga2"},
    "no inheritance": {"weight_init": "kaiming"},
    "plain loop": {"trainer": "slow_trainer:SlowTrainer", "workers": 1},
    "early stopping": {"early_stopping.enabled": True, "early_stopping.grace": 1},
}
"""Each is the search with fixed epochs, but for these settings."""
_OF_THE_TASK = ("dataset", "data.", "stream", "seed")
"""All that evolve is told, beside the space and the time."""
_PRIVATE = ("genome", "weights")


def race(shared, size, seconds, scale, home, judge, ablations):
    """Each side's trials for one seed, with scores for those that were ever on its front."""
    theirs = shared | {"preset": "nsganet", "time": seconds} | size.baseline
    baseline = sides.baseline(theirs, home / "baseline")
    judge.add_scores(fronts.entrants(baseline))
    judge.add_scores(fronts.front(baseline), retrained=True)

    ours = {name: value for name, value in shared.items() if name.startswith(_OF_THE_TASK)}
    ours["space"] = "micro"
    for share in SHARES:
        trials = sides.ours(ours | {"time": share * seconds}, home / "evolve")
        judge.add_scores(fronts.entrants(trials))
        judge.add_scores(fronts.entrants(trials), retrained=True)
        times = [fronts.time_to_match(trials, baseline, score, scale) for score in fronts.SCORES]
        if max(times) < math.inf:
            break

    fixed, others = shared | size.fixed | {"time": SHARES[0] * seconds}, {}
    for name in ablations:
        others[name] = sides.ours(fixed | ABLATIONS[name], home / name.replace(" ", "-"))
        judge.add_scores(fronts.entrants(others[name]))
    return {"baseline": baseline, "evolve": trials} | others


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes.add_arguments(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--minutes", type=float, help="the baseline's time for each seed")
    parser.add_argument("--errors", type=float, nargs=2, help="the errors in % that scale to 0, 1")
    parser.add_argument("--ablations", nargs="*", choices=ABLATIONS, help="all, or those named")
    arguments = parser.parse_args()
    size, shared = sizes.SIZES[arguments.size], sizes.settings_of(arguments)
    home, seconds = sizes.home_of("front", arguments), 60 * (arguments.minutes or size.minutes)
    known = [errors for word, errors in size.errors.items() if word in home.name.lower()]
    if not (arguments.errors or known):
        parser.error(f"no scale is fixed for {home.name}; give --errors BEST WORST")
    scale = {"errors": arguments.errors or known[0], "flops": size.flops}
    ablations = ABLATIONS if arguments.ablations == [] else arguments.ablations or ()

    if sizes.plan_of(shared).settings.stream == "tpu":
        parser.error("the baseline has no TPU loop; run this on a CPU or a GPU")
    equal_time = SHARES[0] * seconds
    results = store.read(home / "results.json", {"equal_time": equal_time, "seeds": {}})
    if results["equal_time"] != equal_time:
        parser.error(f"{home} was begun with other --minutes; move it away, or give those")
    results = store.write(home / "results.json", results | {"dataset": home.name, "scale": scale})
    with closing(Judge(shared, size, home / "scores")) as judge:
        for seed in arguments.seeds:
            seeded, place = shared | {"seed": seed}, home / str(seed)
            found = race(seeded, size, seconds, scale, place, judge, ablations)
            results["seeds"][str(seed)] = results["seeds"].get(str(seed), {}) | {
                side: [{k: v for k, v in trial.items() if k not in _PRIVATE} for trial in trials]
                for side, trials in found.items()
            }
            store.write(home / "results.json", results)
    print(front_report.tables([results]))


if __name__ == "__main__":
    main()
