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


def lost_to_int8(rows, kind):
    return spread(p["float_test_acc"] - p["test_acc"] for p in winners(rows, kind, "int8").values())


def photo_measures(rows, kind):
    found = {side: winners(rows, kind, side) for side in ("fp32", "int8", "unlabelled")}
    return {
        "Points lost by the int8 winner": lost_to_int8(rows, kind),
        "int8 search against fp32": gains(found["int8"], found["fp32"]),
        "Gain from the unlabelled photos": gains(found["unlabelled"], found["fp32"]),
        **{
            f"Reported score above the test score, {side}": spread(
                point["valid_acc"] - point["test_acc"] for point in points.values()
            )
            for side, points in found.items()
        },
    }


def photo_summary(rows):
    small, large = (photo_measures(rows, kind) for kind in ("small photos", "large photos"))
    lines = [[name, small[name], large[name]] for name in small]
    return markdown(["Mean (each seed)", "Small photos, 0.3 ms", "Large photos, 5 ms"], lines)


def other_summary(rows):
    points = [point for row in rows.values() for point in row.get("front", ())]
    near = sum(abs(point["exported_ms"] / point["latency_ms"] - 1) <= 0.25 for point in points)
    lines = [
        ["Points lost by the int8 winner, text", lost_to_int8(rows, "text")],
        *(
            [
                f"Share of the full latency that keeps {KEPT:.0%} of the accuracy, text, {side}",
                ", ".join(text_shares(rows, side)) or "–",
            ]
            for side in ("fp32", "int8")
        ),
        ["Exported latency within 25% of the recorded, all searches", f"{near} of {len(points)}"],
    ]
    return markdown(["Measure", "Result"], lines)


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
    return "\n\n".join(table(rows) for table in (photo_summary, other_summary, each_winner))


if __name__ == "__main__":
    print(tables(read(Path(sys.argv[1]) if sys.argv[1:] else RESULTS)))
