"""The tables and the plot of front.py's results.

python experiments/speed/front_report.py experiments/speed/results/*.json --plot front.png
"""

import argparse
import math
import statistics
from pathlib import Path

import fronts
import store
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

_COLOURS = {"evolve": "C0", "baseline": "C3"}


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _seconds(seconds):
    return "miss" if seconds == math.inf else f"{seconds:.0f}"


def _sooner(baseline, seconds):
    return "miss" if seconds == math.inf else f"{seconds:.0f} s, {baseline / seconds:.1f}×"


def _times(results):
    for seed, sides in results["seeds"].items():
        ours, theirs, scale = sides["evolve"], sides["baseline"], results["scale"]
        total = theirs[-1]["at"]
        times = [
            *(fronts.time_to_match(ours, theirs, score, scale) for score in fronts.SCORES),
            *(fronts.time_to_cover(ours, theirs, score) for score in fronts.SCORES),
        ]
        yield [
            f"{results['dataset']}, {seed}",
            f"{total:.0f} s, {len(theirs)} trials",
            f"{fronts.time_to_match(theirs, theirs, 'test_acc', scale):.0f} s",
            *(_sooner(total, seconds) for seconds in times),
        ]


def _standings(results):
    scale, everything = results["scale"], results["seeds"].values()
    for side in dict.fromkeys(side for run in everything for side in run):
        runs = [run for run in everything if side in run]
        until = math.inf if side == "baseline" else results["equal_time"]
        members = [fronts.front(run[side], until) for run in runs]
        pairs = [([t for t in run[side] if t["at"] <= until], run["baseline"]) for run in runs]
        cells = [
            [f"{fronts.hypervolume(front, 'test_acc', scale):.2f}" for front in members],
            [f"{max(t['test_acc'] for t in front):.1f}" if front else "none" for front in members],
            [_seconds(fronts.time_to_match(*pair, "test_acc", scale)) for pair in pairs],
            [_seconds(fronts.time_to_cover(*pair, "test_acc")) for pair in pairs],
        ]
        trials = statistics.fmean(len(own) for own, _ in pairs)
        yield [f"{results['dataset']}, {side}", f"{trials:.0f}", *map(" / ".join, cells)]


def tables(everything):
    times = ["Run", "Baseline", "Its last gain", "Weights", "Architectures"]
    times += ["Every point", "Every point, retrained"]
    standings = ["Side", "Trials", "Hypervolume", "Best, %", "Weights, s", "Every point, s"]
    return "\n\n".join(
        markdown(header, [row for results in everything for row in rows(results)])
        for header, rows in ((times, _times), (standings, _standings))
    )


def _growth(axes, results, score):
    for sides in results["seeds"].values():
        for side in ("evolve", "baseline"):
            trials, colour = sides[side], _COLOURS[side]
            whole = side == "evolve" or score == "test_acc"
            times = [trial["at"] for trial in (trials if whole else trials[-1:])]
            volumes = [
                fronts.hypervolume(fronts.front(trials, at), score, results["scale"])
                for at in times
            ]
            axes.step(times, volumes, where="post", color=colour, marker="o", markevery=[-1])
    axes.set(xscale="log", xlabel="seconds", ylabel="hypervolume")


def _fronts(axes, results):
    for sides in results["seeds"].values():
        for side, colour in _COLOURS.items():
            until = math.inf if side == "baseline" else results["equal_time"]
            members = sorted(fronts.front(sides[side], until), key=lambda trial: trial["flops"])
            flops = [trial["flops"] / 1e6 for trial in members]
            accuracies = [trial["test_acc"] for trial in members]
            axes.plot(flops, accuracies, ".-", color=colour, lw=0.8, label=side)
    axes.set(xscale="log", xlabel="MFLOPs", ylabel="test accuracy, %")


def plot(everything, path):
    figure = Figure((13, 3.8 * len(everything)), layout="constrained")
    rows = figure.subplots(len(everything), 3, squeeze=False)
    for results, (weights, architectures, last) in zip(everything, rows, strict=True):
        _growth(weights, results, "test_acc")
        _growth(architectures, results, "retrained_acc")
        _fronts(last, results)
        weights.set_title(f"{results['dataset']}: weights")
        architectures.set_title("architectures, retrained")
        last.set_title(f"fronts at {results['equal_time']:.0f} s, and the baseline's last")
    for axes in rows.flat:
        axes.grid(alpha=0.25)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    lines, labels = last.get_legend_handles_labels()
    figure.legend(lines[:2], labels[:2], loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    everything = [store.read(file) for file in arguments.results]
    print(tables(everything))
    if arguments.plot:
        plot(everything, arguments.plot)


if __name__ == "__main__":
    main()
