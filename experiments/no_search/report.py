"""The table of docs/benchmarks/no-search.md. Validation chooses, and test scores."""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path


def savings(ours, theirs):
    """For each of their points, the FLOPs of our cheapest that is as accurate, over its own."""
    for point in theirs:
        matching = [mine["flops"] for mine in ours if mine["test_acc"] >= point["test_acc"]]
        yield min(matching, default=float("inf")) / point["flops"]


def best(front):
    if not front:
        return "–"
    point = max(front, key=lambda point: point["valid_acc"])
    return f"{point['test_acc']:.1f} at {point['flops'] / 1e6:.1f}"


def table(rows):
    cases = defaultdict(dict)
    for row in rows:
        cases[tuple(row["case"][:3])][row["case"][3]] = row["front"]
    sides = ("stages", "one by hand", "by hand", "micro", "three random")
    lines = [["Data, seconds, seed", *sides, "Points matched", "At FLOPs"]]
    lines.append(["---"] * len(lines[0]))
    for (data, seconds, seed), fronts in sorted(cases.items()):
        ratios = list(savings(fronts.get("stages", []), fronts.get("by hand", [])))
        matched = f"{sum(ratio <= 1 for ratio in ratios)} of {len(ratios)}" if ratios else "–"
        share = f"{statistics.median(ratios):.2f}×" if ratios else "–"
        bests = [best(fronts.get(side)) for side in sides]
        lines.append([f"{data}, {seconds:g}, {seed}", *bests, matched, share])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("results.jsonl")
    print(table(map(json.loads, path.read_text().splitlines())))
