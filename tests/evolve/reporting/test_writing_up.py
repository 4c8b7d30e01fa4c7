"""Seeds, figures, tables and repeating a run."""

import re
import shlex
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from PIL import Image

import evolve
from commands import refused, run
from evolve.core import DataInfo, Outcome
from evolve.core.problem import Problem
from evolve.reporting.comparison import band
from evolve.reporting.figures import charts
from evolve.reporting.typeset import number_format
from evolve.runs.groups import open_groups
from evolve.settings import Settings
from evolve.settings.components import make_space
from pages import TOY
from records import done, write_run
from sweeping import write

pytestmark = pytest.mark.usefixtures("here")
ROOT = Path(__file__).parents[3]
FLAGS = ("--space", "toy:Toy", "--executor", "inline", "--trials", 6)
HOSTILE = r"[a]_b & 5% #1 $x$ {y} \z ~^ <i>|*"


def test_the_manuals_four_commands_compare_two_strategies():
    page = (ROOT / "docs/guides/writing-up.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines()
    assert len(commands) == 4
    for command in commands:
        _, *words = shlex.split(command.partition(" > ")[0])
        ran = run(*words, *(FLAGS if words[0] == "search" else ()))
    assert Path("progress.pdf").read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in Path("progress.pdf").read_bytes()
    groups = open_groups(["runs/surrogate", "runs/random"])
    axes = Figure().add_subplot()
    charts.progress(axes, groups)
    rows = [line.split(" & ") for line in ran.out.splitlines() if " & " in line]
    for group, row, line in zip(groups, rows[1:], axes.lines, strict=True):
        cells = dict(zip(rows[0], row, strict=True))
        assert [found.settings.seed for found in group.runs] == [0, 1, 2]
        assert len({found.trials[0].key for found in group.runs}) == 3
        best = statistics.median(found.best.metrics["valid_acc"] for found in group.runs)
        assert (cells["run"], cells["seeds"]) == (group.name, "3")
        assert cells[r"best valid\_acc"].startswith(f"{best:.2f} (")
        assert cells[r"hypervolume \\"].startswith(f"{line.get_ydata()[-1]:.4f} (")
    run("plot", "runs/surrogate", "runs/random", "--kind", "front", "--out", "front.svg")
    assert "one run" in refused("plot", "runs/random", "--kind", "curves", "--out", "x.svg")


def test_seeds_never_overwrite_and_are_resumed_together():
    command = ("search", *FLAGS, "--strategy", "random", "--seed", 4, "--out", "r", "--seeds")
    run(*command, 1)
    assert "--resume" in refused(*command, 2)
    run(*command, 2, "--resume", "--trials", 7)
    assert [len(evolve.load(f"r/seed-{seed}").trials) for seed in (4, 5)] == [7, 7]


def test_a_band_begins_when_every_seed_has():
    curves = [([1, 3], [1, 5]), ([2, 4], [2, 8]), ([1], [3])]
    found = band([(np.array(x), np.array(y)) for x, y in curves])
    assert [part.tolist() for part in found] == [[2, 3, 4], [1.5, 2.5, 4], [2, 3, 5], [2.5, 4, 6.5]]


def test_a_curve_that_ends_within_an_epoch_keeps_its_other_points_at_whole_epochs():
    def train(job, context):
        for score in (1, 2, 3):
            context.report({"valid_acc": score})
        return Outcome({}, epochs=2.25)

    found = evolve.search(space="toy:Toy", trainer=train, trials=1, executor="inline")
    charts.curves(axes := Figure().subplots(), found)
    assert axes.collections[0].get_segments()[0].tolist() == [[1, 1], [2, 2], [2.25, 3]]


def test_every_kind_of_figure():
    evolve.search(**TOY, strategy="nsga2", trials=20, evolution={"population": 5}, out="r")
    for kind in ("front", "progress", "curves", "importance"):
        run("plot", "r", "--kind", kind, "--out", f"{kind}.svg")
    assert "lineage_epochs" in Path("curves.svg").read_text()
    assert "added error" in Path("importance.svg").read_text()
    run("plot", "r", "--out", "again.svg")
    assert Path("again.svg").read_bytes() == Path("front.svg").read_bytes()
    run("plot", "r", "--against", "time", "--out", "a.png", "--width", 4)
    assert Image.open("a.png").width == 1200
    assert "nothing for --kind front" in refused("plot", "r", "--trial", 1, "--out", "a.png")
    assert "no cells" in refused("plot", "r", "--kind", "network", "--out", "a.png")
    assert "ends in .pdf" in refused("plot", "r", "--out", "r/study.journal")


def test_a_networks_diagram():
    space = make_space(Settings(space="micro"), DataInfo())
    genome = Problem(space).sample(np.random.default_rng(0))
    write_run("r", ["valid_acc"], [done(genome, {"valid_acc": 1.0})], DataInfo(), space="micro")
    run("plot", "r", "--kind", "network", "--out", "cells.svg")
    ops = {b.op for graph in space.graphs(genome) for node in graph.nodes for b in node.branches}
    assert all(op in Path("cells.svg").read_text() for op in ops)


def test_tables_and_figures_keep_users_text():
    name = r"$\bad{ loss"
    trials = [
        done({HOSTILE: HOSTILE, "lr": 0.1}, {name: 9.5, "flops": 2_500_000}),
        done({HOSTILE: "two\nlines", "lr": 0.00025}, {name: 12.125, "flops": 31_000_000}),
    ]
    write_run("r", ["flops", f"{name}:min"], trials)
    lines = run("leaderboard", "r", "--format", "latex").out.splitlines()
    assert lines[:2] == [r"\begin{tabular}{rrrlr}", r"\toprule"]
    assert lines[2].split(" & ")[3] == (
        r"{[}a{]}\_b \& 5\% \#1 \$x\$ \{y\} \textbackslash{}z \textasciitilde{}"
        r"\textasciicircum{} \textless{}i\textgreater{}\textbar{}{*}"
    )
    assert lines[5] == r"1 & 31.00 & 12.12 & two lines & 0.00025 \\"

    text = run("leaderboard", "r", "--format", "markdown", "--front").out
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    cells = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    expected = ["id", "flops (M)", name, HOSTILE, "lr", "0", "2.500", "9.500", HOSTILE, "0.1000"]
    assert cells == [[("text", cell)] for cell in expected]

    write_run("s", ["$^^$:min"], [done({}, {"$^^$": 1.0})])
    run("plot", "s", "--out", "s.svg")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([3, 40.0], ["3", "40"]),
        ([91.256, 9.5], ["91.26", "9.50"]),
        ([-0.5, 0], ["-0.5000", "0.0000"]),
        ([0.1, 1e-9], ["1.00e-01", "1.00e-09"]),
        ([12345.6, 20], ["12346", "20"]),
    ],
)
def test_a_column_has_one_number_of_decimals(values, shown):
    assert list(map(number_format(values), values)) == shown


def test_a_run_records_its_making_and_is_repeated_from_its_folder(monkeypatch, caplog):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@b.test", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    Path("search.yaml").write_text("strategy: aging\nseed: 3\nevolution: {population: 2}")
    git("init")
    git("add", ".")
    git("commit", "-m", "first")
    monkeypatch.setenv("MY_TOKEN", "s3cret-value")
    Path("search.yaml").rename("s3cret-value")
    run("search", *FLAGS, "--config", "s3cret-value", "--out", "a")
    Path("s3cret-value").unlink()
    (known,) = run("repeat", "a", "--dry-run").json()["provenance"]
    assert known["command"].endswith("--trials 6 --config '***' --out a")
    assert known["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": True}
    assert known["versions"]["numpy"] == np.__version__
    assert known["hardware"]["devices"] == "this process"
    assert not any(b"s3cret" in p.read_bytes() for p in Path("a").rglob("*") if p.is_file())

    git("commit", "-am", "second")
    run("repeat", "a", "--out", "b")
    said = caplog.text
    assert f"git commit is {git('rev-parse', 'HEAD')} and was {known['git']['commit']}" in said
    first, second = evolve.load("a"), evolve.load("b")
    assert second.settings == first.settings
    assert [t.metrics for t in second.trials] == [t.metrics for t in first.trials]
    assert second.provenance[0]["git"]["dirty"] is False


def test_random_with_inheritance_draws_what_random_does():
    plain, inheriting = (
        evolve.search(**TOY, strategy=name, trials=6).trials
        for name in ("random", "random:inherit")
    )
    assert [trial.genome for trial in inheriting] == [trial.genome for trial in plain]
    assert [bool(trial.details["lineage"]) for trial in inheriting] == [False, *[True] * 5]
    assert not any(trial.details["lineage"] for trial in plain)


def test_a_sweep_is_repeated_for_each_seed():
    write("train.py", "import sys, evolve; evolve.log({'loss': float(sys.argv[1][4:])})")
    text = "program: train.py\nmethod: random\nmetric: {name: loss}\n"
    file = write("sweep.yaml", text + "parameters: {x: {min: 0.0, max: 1.0}}")
    run("sweep", file, "--trials", 1, "--seeds", 2, "--executor", "inline", "--out", "r")
    losses = {evolve.load(f"r/seed-{seed}").best.metrics["loss"] for seed in (0, 1)}
    (row,) = run("leaderboard", "r", "--format", "json").json()
    assert len(losses) == 2
    assert row["figures"]["best loss"]["median"] == pytest.approx(statistics.mean(losses))
