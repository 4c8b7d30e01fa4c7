"""Damaged sweep files, settings and printed lines each give a result or a clear error."""

import json
import math
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.errors import UsageError
from evolve.files.yaml import parse_yaml
from evolve.settings.overrides import Overrides, known_keys
from evolve.settings.sweeps.file import read_sweep
from evolve.workflows.dispatch import make_plan
from evolve.workflows.dry_run.sweep_preview import preview
from sweeping import printed_values

pytestmark = pytest.mark.usefixtures("here")
ROUNDS = 300
SWEEP = """
program: t.py
project: mine
method: METHOD
run_cap: 3
metric: {name: loss, goal: minimize, target: 0.1}
early_terminate: {type: hyperband, max_iter: 27, s: 2, eta: 3}
command: [python, "${program}", --out, "${trial_dir}", "${args}"]
evolve: {time: 1h, seed: 3, objectives: "loss:min", evolution: {population: 4}}
parameters:
  a: &a {values: [1, 2.5, x], probabilities: [0.5, 0.25, 0.25]}
  b: {<<: *a, when: {a: [1, x]}, perturb: false}
  c: {parameters: {d: {min: 1, max: 4}, e: {value: {k: [1]}}}}
  f: {distribution: q_uniform, min: 0, max: 8, q: 2}
"""
CONTINUOUS = """\
  g: {distribution: q_log_uniform_values, min: 1e-3, max: 10, q: 0.5}
  h: {distribution: q_log_normal, mu: 0, sigma: 1, q: 1}
  i: {distribution: q_beta, a: 2, b: 5, q: 0.1}
  j: {distribution: log_uniform, min: -5, max: 0}
"""
CONFIG = """
space: toy:Toy
strategy: nsga2
stream: cpu
executor: inline
objectives: [loss]
time: 1h30m
start_from: []
train: {lr: 0.1, epochs: 2}
genes: {train.lr: {min: 0.01, max: 0.1, log: true}, train.mixup: {values: [0, 1]}}
"""
ODD = [
    *("0", "-1", "1e308", "-1e308", "1e-320", "1e-30", ".inf", ".nan", "9" * 30, "9" * 400, "0x"),
    *("0x" + "f" * 5000, "0,5", "010", "1:30", "1" + ":1" * 300, "1e400s", "9" * 400 + ":00:00"),
    *("null", "true", "''", "[]", "{}", "[[]]", "[null]", "{a: 1}", "{1: 2}", "[{}]", "*a", "é"),
    *('"\\0"', '"\\ud800"', '"\\U99999999"', "!!binary aGk=", "!!set {a}", "!!int ''", "=", "<<"),
    *("!!float x", "!!timestamp []", "!!str {}", "!!omap [a: 1]", "&z [*z]", "x" * 300, "²", "~u"),
    *("grid", "pbt", "values", "parameters", "a:b", "-m", ":", "[", "'", "\t", "\n", "${port}"),
]
# Any word, a word or a collection, and numbers alone, whose damage gets furthest.
PIECES = [r"([\w.]+)", r"([\w.]+|\{[^{}]*\}|\[[^][]*\])", r"(?<=[ \[])(-?\d[\w.-]*)"]


def damaged(text, rng):
    parts = re.split(rng.choice(PIECES), text)
    for _ in range(rng.choice([1, 1, 2])):
        parts[rng.randrange(1, len(parts), 2)] = rng.choice(ODD)
    return "".join(parts)


def try_sweep(rng):
    method = rng.choice(["grid", "random", "bayes"])
    text = damaged(SWEEP.replace("METHOD", method) + CONTINUOUS * (method != "grid"), rng)
    read = read_sweep(parse_yaml(text, "s.yaml"), Path(), Overrides())
    for trial in preview(make_plan(read.given.add({"executor": "inline", "stream": "cpu"})), 2):
        assert not re.search(r"[ \[]NaN", json.dumps(trial))  # as a value, and not a name


def try_config(rng):
    given = Overrides().add_document(parse_yaml(damaged(CONFIG, rng), "c.yaml"), Path())
    json.dumps(make_plan(given).settings.model_dump(mode="json"), allow_nan=False)


def try_setting(rng):
    given = Overrides().add_assignment(f"{rng.choice(known_keys())}={rng.choice(ODD)}")
    json.dumps(given.settings({}).model_dump(mode="json"), allow_nan=False)


@pytest.mark.parametrize("attempt", [try_sweep, try_config, try_setting])
def test_each_input_gives_a_result_or_a_usage_error(attempt):
    accepted = 0
    for seed in range(ROUNDS):
        with suppress(UsageError):
            attempt(random.Random(seed))
            accepted += 1
    assert ROUNDS / 20 < accepted < ROUNDS  # too few would leave the later checks untried


@given(st.text("0123456789.,e+-:_ hmsdkM", max_size=10), st.sampled_from(["time", "max_flops"]))
def test_a_quantity_is_positive_and_finite_or_refused(text, name):
    with suppress(UsageError):
        assert 0 < getattr(Overrides().add({name: text}).settings({}), name) < math.inf


@given(
    st.floats(allow_nan=False, allow_infinity=False, min_value=-1e30, max_value=1e30),
    st.sampled_from(["", ".3f", ",.2f", ",.0f", "_.1f", ".2e", "+g"]),
    st.sampled_from(["", ".", ", acc=1", ",acc=1", "]", " (best)", "%"]),
)
def test_a_printed_number_is_read_whole_or_not_at_all(value, form, rest):
    text = format(value, form)
    found = printed_values(f"step 3: loss={text}{rest}").get("loss")
    in_doubt = "_" in text or (text.count(",") == 1 and "." not in text)
    assert found == (None if in_doubt else pytest.approx(float(text.replace(",", "")), rel=1e-15))


@pytest.mark.parametrize("piece", ["1", "a=", "1,", "\x1b[", "a", "a=1 000", "a= "])
def test_a_long_line_gives_no_number_cut_short(piece):
    assert "loss" not in printed_values("loss=" + piece * 60_000)
