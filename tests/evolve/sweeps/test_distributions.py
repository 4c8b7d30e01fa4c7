"""Each distribution against scipy's, with the same parameters."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evolve.sweeps.distributions import read_gene
from evolve.sweeps.place import Place
from sweeping import dry_run

E = math.e
BASES = {
    "uniform": ({"min": -2, "max": 30}, stats.uniform(-2, 32)),
    "log_uniform": ({"min": -1, "max": 3}, stats.loguniform(E**-1, E**3)),
    "log_uniform_values": ({"min": 0.5, "max": 40}, stats.loguniform(0.5, 40)),
    "normal": ({"mu": 3, "sigma": 4}, stats.norm(3, 4)),
    "log_normal": ({"mu": 2, "sigma": 0.5}, stats.lognorm(0.5, scale=E**2)),
    "beta": ({"a": 2, "b": 5}, stats.beta(2, 5)),
}
CONTINUOUS = [
    *((name, *base) for name, base in BASES.items()),
    ("inv_log_uniform", {"min": 1, "max": 4}, stats.loguniform(E**-4, E**-1)),
    ("inv_log_uniform_values", {"min": 0.01, "max": 0.9}, stats.loguniform(0.01, 0.9)),
    ("normal", {}, stats.norm()),
    ("log_normal", {}, stats.lognorm(1)),
    ("beta", {}, stats.uniform()),
    (None, {"min": 0, "max": "1e1"}, stats.uniform(0, 10)),
]
QUANTISED = [(name, q) for name in BASES for q in ([0.15] if name == "beta" else [3, 2.5, None])]


def gene_of(**spec):
    return read_gene("x", spec, Place(), grid=False)


def draws(gene):
    return [gene.from_unit(unit) for unit in np.random.default_rng(0).random(4000).tolist()]


@pytest.mark.parametrize(("name", "keys", "expected"), CONTINUOUS)
def test_a_continuous_distribution(name, keys, expected):
    values = draws(gene_of(distribution=name, **keys))
    assert {type(value) for value in values} == {float}
    assert stats.kstest(values, expected.cdf).pvalue > 0.01


@pytest.mark.parametrize(("name", "q"), QUANTISED)
def test_a_quantised_one_is_rounded_unclipped_and_whole_only_if_q_is(name, q):
    keys, base = BASES[name]
    gene = gene_of(distribution=f"q_{name}", **keys, **({"q": q} if q else {}))
    values, q = draws(gene), q or 1.0
    expected = np.round(base.rvs(4000, random_state=1) / q) * q

    assert {type(value) for value in values} == {type(q)}
    assert stats.ks_2samp(values, expected, method="asymp").pvalue > 0.01
    assert all(value == round(value / q) * q for value in values)
    if "uniform" in name:
        assert set(values) == set(expected) <= set(gene.levels)


@given(st.sampled_from(QUANTISED), st.booleans(), st.floats(0, 1))
def test_a_value_is_allowed_and_found_again_from_its_quantile(case, rounded, unit):
    name, q = case
    extra = {"distribution": f"q_{name}", "q": q or 1} if rounded else {"distribution": name}
    gene = gene_of(**BASES[name][0], **extra)
    value = gene.from_unit(unit)
    assert gene.allows(value)
    assert gene.from_unit(gene.to_unit(value)) == pytest.approx(value, rel=1e-3, abs=1e-9)


def test_random_draws_with_replacement_so_choices_follow_their_probabilities(here):
    trials, _ = dry_run("""
        method: random
        run_cap: 1500
        parameters:
          choice: {values: [a, b, c, never], probabilities: [0.1, 0.2, 0.7, 0]}
          twice: {values: [5, 1, 5]}
          whole: {min: 1, max: 3}
    """)
    for name, odds in {
        "choice": {"a": 0.1, "b": 0.2, "c": 0.7},
        "twice": {1: 1 / 3, 5: 2 / 3},
        "whole": dict.fromkeys((1, 2, 3), 1 / 3),
    }.items():
        seen = Counter(trial["config"][name] for trial in trials)
        assert seen.keys() == odds.keys()
        expected = [1500 * odds[value] for value in seen]
        assert stats.chisquare(list(seen.values()), expected).pvalue > 0.01
