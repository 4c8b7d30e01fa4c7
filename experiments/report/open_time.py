"""How long the report of a large run takes to write, and to open in headless Chromium.

    python experiments/report/open_time.py runs/large

The run is a real NSGA-II search of the micro space whose trainer makes its scores up. It is made
in the folder on first use, and kept. The page has opened once the front, the leaderboard and the
best trial's cells are on the screen.
"""

import argparse
import math
import random
import statistics
import sys
import time
from pathlib import Path

import evolve
from evolve.reporting.html import render

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
from browser import chromium, visit

EPOCHS = 8
# Two frames after the parts exist, they have been painted.
WHEN_DRAWN = """selectors => new Promise(done => {
    const look = () => requestAnimationFrame(selectors.every(s => document.querySelector(s))
        ? () => requestAnimationFrame(() => done(performance.now() / 1000)) : look);
    look();
})"""
OPEN = ["#front .point", "#leaderboard tbody tr", "#architecture svg"]


def pretend(job, context):
    """Convolutions and a long lineage help, and one trial in fifty fails."""
    rng = random.Random(job.seed)
    if rng.random() < 0.02:
        raise MemoryError(f"tried to allocate {rng.randrange(100, 900)} MiB")
    before = int(context.load_blob(job.start.blobs["weights"])) if job.start else 0
    merit = sum("conv" in str(value) for value in job.genome.values()) + rng.gauss(0, 1)
    for epoch in range(1, EPOCHS + 1):
        error = 5 + 20 * math.exp(-merit / 6) + 30 / (before + epoch) + 12 * rng.random() / epoch
        context.report({"valid_acc": 100 - error, "train_loss": error / 40})
    context.save_blob("weights", str(before + EPOCHS).encode())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    evolve.search(
        space="micro",
        dataset="digits",
        strategy="nsga2",
        trainer=pretend,
        executor="inline",
        stream="cpu",
        early_stopping={"enabled": False},
        trials=given.trials,
        out=str(given.folder),
        resume=True,
        quiet=True,
    )

    file, began = given.folder / "report.html", time.perf_counter()
    file.write_text(render([evolve.load(given.folder)]), encoding="utf-8")
    print(f"written in {time.perf_counter() - began:.1f} s, {file.stat().st_size / 1e6:.1f} MB")

    seconds = []
    for _ in range(given.repeats):
        with chromium() as browser, visit(browser, file) as page:  # a new one caches nothing
            seconds.append(page.evaluate(WHEN_DRAWN, OPEN))
    each = ", ".join(f"{value:.2f}" for value in seconds)
    print(f"{given.trials} trials open in {statistics.median(seconds):.2f} s (median of {each})")


if __name__ == "__main__":
    main()
