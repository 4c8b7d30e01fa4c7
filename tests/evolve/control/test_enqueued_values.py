"""Enqueued trials run, however their values are spelled, or the user is told why they wait."""

import functools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evolve
from commands import run
from evolve.sweeps.distributions import read_gene
from evolve.sweeps.place import Place
from pages import TOY

pytestmark = pytest.mark.usefixtures("here")
DROP = {"distribution": "q_uniform", "min": 0.3, "max": 0.7, "q": 0.1}
sweep = functools.partial(
    evolve.sweep,
    lambda config: config["drop"] + 1 / config["width"],
    parameters={"drop": DROP, "width": {"values": [8, 16, 32]}},
    objectives="loss",
    out="run",
    resume=True,
    executor="inline",
    quiet=True,
)


def distinct(found):
    return len({(round(t.genome["drop"], 6), t.genome["width"]) for t in found.trials})


def test_a_value_typed_in_decimal_runs_and_is_not_proposed_again():
    sweep(trials=1)
    run("enqueue", "run", "drop=0.3", "width=16.0")
    found = sweep(trials=20)
    assert found.trials[1].genome == {"drop": 3 * 0.1, "width": 16}
    assert distinct(found) == len(found.trials) == 15


def test_a_run_that_recorded_a_value_off_the_grid_resumes():
    sweep(trials=1)
    evolve.enqueue("run", drop=0.6, width=8)
    sweep(trials=2)
    journal = Path("run/study.journal")
    journal.write_text(journal.read_text().replace(repr(6 * 0.1), "0.6"))
    assert evolve.load("run").trials[1].genome["drop"] == 0.6
    assert distinct(sweep(trials=20)) == 15


@given(
    st.integers(-30, 30),
    st.integers(1, 30),
    st.sampled_from([0.1, 0.05, 0.001, 0.3]),
    st.booleans(),
)
def test_each_level_is_found_from_its_decimal_form(first, count, q, grid):
    bounds = {"min": round(first * q, 9), "max": round((first + count) * q, 9)}
    gene = read_gene("x", {"distribution": "q_uniform", "q": q, **bounds}, Place(), grid)
    for level in gene.levels:
        assert gene.allows(typed := round(level, 9))
        assert gene.exact(typed) == level
        assert not gene.allows(typed + q / 3)


def test_a_trial_enqueued_in_a_run_without_time_waits_and_both_commands_say_so(caplog):
    evolve.search(**TOY, time="0.3s", out="run")
    run("enqueue", "run", "a=7")
    assert "used up its time" in caplog.text
    assert "1 enqueued trial(s) have not run" in run("resume", "run").err
    run("resume", "run", "--time", "1h", "--trials", 1)
    assert evolve.load("run").trials[-1].request
