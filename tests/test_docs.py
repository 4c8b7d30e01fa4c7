"""The manual's commands and examples, at a small size."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import evolve
from commands import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL = {"trials": 2, "epochs": 1, "init_channels": 4, "workers": 1, "cpus_per_trial": 1}
SMALL |= {"network.blocks": 1, "data.limit": 150}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def follow(page, monkeypatch):
    """Run a page's Python and its `evolve` commands in order, and count the commands."""
    search, commands = evolve.search, 0
    monkeypatch.setattr(evolve, "search", lambda **given: search(**given | SMALL), raising=False)
    for language, code in blocks(page):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "evolve":
                flags = [f"--set={name}={value}" for name, value in SMALL.items()]
                run(*words, *{"search": flags, "retrain": ["--epochs=1"]}.get(words[0], []))
                commands += 1
            else:
                assert program == "make"
                assert re.search(rf"^{words[0]}:", (ROOT / "Makefile").read_text(), re.M)
    return commands


@pytest.mark.slow
def test_the_readme(here, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    assert follow("README.md", monkeypatch) == 5
    assert evolve.load("runs/cells").best.details["device"] == "xla:CPU"
    assert evolve.load_model("model").classes == tuple("0123456789")


@pytest.mark.slow
def test_the_tutorial(here, monkeypatch):
    assert follow("docs/tutorial.md", monkeypatch) == 10
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + 360
    assert "test_acc" in evolve.load("runs/final").best.metrics


@pytest.mark.slow
def test_a_users_own_space(here, monkeypatch):
    (code,) = (code for language, code in blocks("docs/spaces.md") if language == "python")
    assert len(code.splitlines()) < 60
    Path("stacks.py").write_text(code)
    monkeypatch.setattr(sys, "path", list(sys.path))
    flags = (
        "--trials",
        5,
        "--epochs",
        1,
        "--workers",
        1,
        "--cpus-per-trial",
        1,
        "--set",
        "evolution.population=2",
    )
    run("search", "--space", "stacks:Stacks", *flags, "--strategy", "nsga2", "--out", "r")
    trials = evolve.load("r").trials
    assert {trial.state for trial in trials} == {"complete"}
    assert all(trial.inherited for trial in trials[2:])
    assert {trial.details["transfer"] for trial in trials[2:]} == {"traced"}


@pytest.mark.slow
def test_a_users_own_model_and_task(here):
    (code,) = (code for language, code in blocks("docs/own-model.md") if language == "python")
    made = {"__name__": "__main__"}
    exec(code.replace("trials=12", "trials=2, epochs=1, workers=1, executor='inline'"), made)
    assert made["model"](made["x"].float()).shape == (442, 1)
    assert made["final"].best.metrics["valid_mae"] < 0.6  # the mean alone scores 0.66


@pytest.mark.slow
def test_a_users_own_successive_halving(here, monkeypatch):
    (code,) = (code for _, code in blocks("docs/strategies.md") if code.startswith("# thirds"))
    assert len(code.splitlines()) < 60
    Path("thirds.py").write_text(code)
    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = SMALL | {"strategy": "thirds:Thirds", "executor": "inline", "trials": 14}
    trials = evolve.search(**settings).trials
    assert {(t.epochs, t.lineage_epochs) for t in trials} == {(1, 1), (2, 3), (6, 9)}
    for trial in (trial for trial in trials if trial.generation):
        rung = [t for t in trials[: trial.id] if t.generation == trial.generation - 1]
        scores = sorted((t.metrics["valid_acc"] for t in rung), reverse=True)
        assert trials[trial.donor].metrics["valid_acc"] >= scores[len(rung) // 3 - 1]
        assert (trial.start_mode, trial.genome) == ("continue", trials[trial.donor].genome)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
