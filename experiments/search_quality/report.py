"""Print the results of `run.py` as Markdown tables, and plot them."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from ledger import DEFAULT, Ledger
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

PEERS = ("Optuna GP", "local search", "pymoo NSGA-II", "Optuna TPE", "Optuna NSGA-II", "random")
METHODS = ("evolve", "evolve, no free cost", *PEERS)


def resampled_medians(values: np.ndarray, stream: int = 0) -> np.ndarray:
    draws = np.random.default_rng(stream).choice(values, (4000, len(values)))
    return np.median(draws, axis=1)


def summary(curves: np.ndarray, trials: int) -> str:
    """The median regret after some trials, and its 95% bootstrap interval."""
    if not len(curves):
        return "not run"
    values = curves[:, trials - 1]
    if len(values) == 1:
        return f"{values[0]:.3g}"
    low, high = np.quantile(resampled_medians(values), [0.025, 0.975])
    return f"{np.median(values):.3g} ({low:.3g}–{high:.3g})"


def verdict(ledger: Ledger, task: str, trials: int) -> str:
    """The peers whose median is not above ours, "clearly" if the 95% interval excludes a tie."""
    ours, ahead = ledger.curves(task, "evolve")[:, trials - 1], []
    for peer in PEERS:
        if len(curves := ledger.curves(task, peer)):
            theirs = curves[:, trials - 1]
            gaps = resampled_medians(ours) - resampled_medians(theirs, stream=1)
            if np.median(theirs) <= np.median(ours):
                ahead.append(peer + " (clearly)" * int(np.quantile(gaps, 0.025) > 0))
    return ", ".join(ahead) or "none"


def trials_to_reach(curves: np.ndarray, regret: float) -> float:
    """When the median regret is first this low; infinite if never, NaN if nothing was run."""
    if not len(curves):
        return math.nan
    reached = np.flatnonzero(np.median(curves, axis=0) <= regret)
    return reached[0] + 1 if len(reached) else math.inf


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def regrets(ledger: Ledger, tasks: list[str], methods: Sequence[str], at: list[int]) -> str:
    rows = [
        [task if method == methods[0] else "", method, len(curves)]
        + [summary(curves, trials) for trials in at]
        for task in tasks
        for method in methods
        for curves in [ledger.curves(task, method)]
    ]
    return markdown(["Task", "Method", "Seeds", *(f"{trials} trials" for trials in at)], rows)


def verdicts(ledger: Ledger, tasks: list[str], at: list[int]) -> str:
    rows = [[task, *(verdict(ledger, task, trials) for trials in at)] for task in tasks]
    return markdown(["Task", *(f"Peers level or ahead at {trials}" for trials in at)], rows)


def trials_needed(ledger: Ledger, tables: list[str]) -> str:
    ours = ("evolve", "evolve, no free cost", "evolve, 8 in flight")
    rows, figures = [], []
    for table in tables:
        run = {peer: curves for peer in PEERS if len(curves := ledger.curves(table, peer))}
        target, peer = min((np.median(curves[:, -1]), peer) for peer, curves in run.items())
        needed = [trials_to_reach(ledger.curves(table, method), target) for method in ours]
        figures.append([*needed, needed[2] / needed[0]])
        rows.append([table, f"{peer}, {target:.3g}", *(f"{n:.3g}" for n in figures[-1])])
    rows.append(["median", "", *(f"{n:.3g}" for n in np.median(figures, axis=0))])
    return markdown(["Table", "Best peer at 200", *ours, "8 in flight ÷ 1"], rows)


def plot(ledger: Ledger, tables: list[str], path: Path) -> None:
    figure = Figure((11, 4 * math.ceil(len(tables) / 2)), layout="constrained")
    legend = {}
    for place, table in enumerate(tables, start=1):
        axes = figure.add_subplot(math.ceil(len(tables) / 2), 2, place)
        axes.set(title=table, xlabel="trials", ylabel="regret, %", yscale="log", xlim=(0, 200))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.25)
        for number, method in enumerate(METHODS):
            if len(curves := ledger.curves(table, method)):
                trials = np.arange(1, curves.shape[1] + 1)
                low, median, high = np.quantile(curves, [0.25, 0.5, 0.75], axis=0)
                colour, ours = f"C{number - 2}" if number > 1 else "black", number == 0
                style = {"ls": "--" if number == 1 else "-", "lw": 2.2 if ours else 1.2}
                (legend[method],) = axes.plot(trials, median, color=colour, **style)
                if ours:
                    axes.fill_between(trials, low, high, color=colour, alpha=0.12, lw=0)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=DEFAULT)
    parser.add_argument("--plot", type=Path, help="where to save the regret curves")
    parser.add_argument("--page", type=Path, help="a Markdown page whose tables to replace")
    args = parser.parse_args()
    ledger = Ledger(args.results)
    tables = ledger.tasks("local search")
    singles = [task for task in ledger.tasks("evolve") if task not in tables]

    inheriting = ("evolve, inheriting", "evolve, inheriting, uncorrected")
    report = [
        verdicts(ledger, tables, [50, 100, 200]),
        regrets(ledger, tables, METHODS, [50, 100, 200]),
        trials_needed(ledger, tables),
        regrets(ledger, ledger.tasks(inheriting[0]), inheriting, [50, 100]),
        verdicts(ledger, singles, [50, 100]),
        regrets(ledger, singles, ("evolve", "Optuna GP", "Optuna TPE", "random"), [50, 100]),
    ]
    print(*report, sep="\n")
    if args.page:
        page = re.sub(r"(?m)(^\|.*\n)+", lambda _: report.pop(0), args.page.read_text("utf-8"))
        args.page.write_text(page, "utf-8")
    if args.plot:
        plot(ledger, tables, args.plot)


if __name__ == "__main__":
    main()
