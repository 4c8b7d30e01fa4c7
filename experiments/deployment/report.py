"""The tables of docs/benchmarks/deployment.md, from the rows that run.py has recorded."""

import json
import statistics
import sys
from pathlib import Path

RESULTS = Path(__file__).with_name("results.jsonl")
KEPT = 0.95
"""The share of the full text model's test accuracy that a smaller one must keep."""


def read(results):
    lines = results.read_text().splitlines() if results.exists() else []
    return {tuple(row["case"]): row for row in map(json.loads, lines)}


def markdown(header, lines):
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines]
    )


def winners(rows, kind, side):
    """Give the best network of each seed's search."""
    found = ((case[2], row) for case, row in rows.items() if case[:2] == (kind, side))
    return {seed: point for seed, row in found for point in row["front"] if point["best"]}


def spread(values, form="+.1f"):
    values = list(values)
    each = ", ".join(format(value, form) for value in values)
    return f"{statistics.fmean(values):{form}} ({each})" if values else "–"


def gains(ours, theirs):
    return spread(
        ours[seed]["test_acc"] - theirs[seed]["test_acc"] for seed in ours if seed in theirs
    )


def text_shares(rows, side):
    """For each seed, give the least share of the full latency that keeps enough accuracy."""
    for row in (row for case, row in rows.items() if case[:2] == ("text", side)):
        enough = KEPT * rows["text", "full accuracy"]["test_acc"]
        kept = [point["latency_ms"] for point in row["front"] if point["test_acc"] >= enough]
        yield f"{min(kept) / rows['text', 'full latency']['latency_ms']:.2f}" if kept else "none"


def summary(rows):
    photos = {side: winners(rows, "photos", side) for side in ("fp32", "int8", "unlabelled")}
    points = [point for row in rows.values() for point in row.get("front", ())]
    near = sum(abs(point["exported_ms"] / point["latency_ms"] - 1) <= 0.25 for point in points)
    lines = [
        [
            f"Points lost by the int8 winner, {kind}",
            spread(
                p["float_test_acc"] - p["test_acc"] for p in winners(rows, kind, "int8").values()
            ),
        ]
        for kind in ("photos", "text")
    ]
    lines += [
        ["int8 search against fp32, photos", gains(photos["int8"], photos["fp32"])],
        ["Gain from the unlabelled photos", gains(photos["unlabelled"], photos["fp32"])],
        *(
            [
                f"Winner's reported score above its test score, photos, {side}",
                spread(point["valid_acc"] - point["test_acc"] for point in found.values()),
            ]
            for side, found in photos.items()
        ),
        *(
            [
                f"Share of the full latency that keeps {KEPT:.0%} of the accuracy, text, {side}",
                ", ".join(text_shares(rows, side)) or "–",
            ]
            for side in ("fp32", "int8")
        ),
        ["Exported latency within 25% of the recorded", f"{near} of {len(points)}"],
    ]
    return markdown(["Measure", "Mean (each seed)"], lines)


def each_winner(rows):
    lines = [
        [
            ", ".join(map(str, case)),
            "{} at {}, depth {}".format(
                (genome := point["genome"])["model"].rpartition("/")[2].partition(".")[0],
                genome.get("resolution") or genome["length"],
                genome.get("depth", "all"),
            ),
            *(f"{point[name]:.1f}" for name in ("valid_acc", "test_acc")),
            *(f"{ms:.2f}" for ms in (row["limit_ms"], point["latency_ms"], point["exported_ms"])),
        ]
        for case, row in sorted(rows.items())
        for point in row.get("front", ())
        if point["best"]
    ]
    return markdown(
        ["Search", "Winner", "Reported", "Test", "Limit", "Recorded", "Exported"], lines
    )


def tables(rows):
    return f"{summary(rows)}\n\n{each_winner(rows)}"


if __name__ == "__main__":
    print(tables(read(Path(sys.argv[1]) if sys.argv[1:] else RESULTS)))
