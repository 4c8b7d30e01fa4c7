"""The tables of docs/benchmarks/no-search.md. Validation chooses, and test scores."""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from controls import SIDES


def savings(ours, theirs, cost="flops"):
    """For each of their points, the cost of our cheapest that is as accurate, over its own."""
    for point in theirs:
        matching = [mine[cost] for mine in ours if mine["test_acc"] >= point["test_acc"]]
        yield min(matching, default=float("inf")) / point[cost]


def best(front):
    if not front:
        return "–"
    point = max(front, key=lambda point: point["valid_acc"])
    return f"{point['test_acc']:.1f} at {point['flops'] / 1e6:.1f}"


def matched(ours, theirs):
    if not (ours and theirs):
        return "–"
    ratios = list(savings(ours, theirs))
    return f"{sum(r <= 1 for r in ratios)} of {len(ratios)}, {statistics.median(ratios):.2f}×"


def markdown(lines):
    lines = [lines[0], ["---"] * len(lines[0]), *lines[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(rows):
    cases = defaultdict(dict)
    for row in rows:
        cases[tuple(row["case"][:3])][row["case"][3]] = row["front"]
    ran = [side for side in SIDES if any(side in sides for sides in cases.values())]
    fronts = [side for side in ("by hand", "TPE", "MO-ASHA") if side in ran]
    bests, matches = [["Data, seconds, seed", *ran]], [["Data, seconds, seed", *fronts]]
    for (data, seconds, seed), sides in sorted(cases.items()):
        case = f"{data}, {seconds:g}, {seed}"
        bests.append([case, *(best(sides.get(side)) for side in ran)])
        matches.append([case, *(matched(sides.get("stages"), sides.get(side)) for side in fronts)])
    return f"{markdown(bests)}\n\n{markdown(matches)}"


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("results.jsonl")
    print(tables(map(json.loads, path.read_text().splitlines())))
