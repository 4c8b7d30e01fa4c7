"""A Tune `param_space` as a sweep's parameters, held against Tune's own sampling."""

import json
import random
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune
from scipy.stats import ks_2samp

from evolve.core.genes import assemble, every_genome
from evolve.errors import UsageError
from evolve.sweeps.parameters import config_of, read_parameters
from evolve.sweeps.place import Place
from evolve.sweeps.tune.layout import Layout
from evolve.sweeps.tune.sampling import complete_config
from evolve.sweeps.tune.translation import translate

DOMAINS = {
    "uniform": tune.uniform(-5, -1),
    "quniform": tune.quniform(0.1, 0.9, 0.1),
    "fine quniform": tune.quniform(0, 500, 1),
    "loguniform": tune.loguniform(1e-9, 1e-1),
    "qloguniform": tune.qloguniform(1e-4, 1e-1, 5e-5),
    "randn": tune.randn(10, 2),
    "qrandn": tune.qrandn(10, 2, 0.2),
    "randint": tune.randint(-9, 15),
    "one int": tune.randint(3, 4),
    "qrandint": tune.qrandint(-21, 12, 3),
    "wide qrandint": tune.qrandint(0, 4000, 8),
    "lograndint": tune.lograndint(8, 512),
    "qlograndint": tune.qlograndint(16, 512, 2),
    "choice": tune.choice([64, 8, 16, 16]),
    "powers": tune.sample_from(lambda _: 2 ** np.random.randint(2, 9)),
    "skewed": tune.sample_from(lambda: random.choice([1, 1, 1, 5])),
    "continuous": tune.sample_from(lambda spec: 10 ** (-10 * np.random.rand())),
}


def genomes_and_configs(space, count=30):
    """Draw some trials, through the JSON that a run stores."""
    found, rng = translate(space), np.random.default_rng(0)
    parameters = read_parameters(json.loads(json.dumps(found.parameters)), Place(), False)
    layout = Layout.read(json.dumps(asdict(found.layout)))
    for _ in range(count):
        genome = assemble([p.gene for p in parameters], lambda gene: gene.from_unit(rng.random()))
        yield genome, complete_config(layout, config_of(parameters, genome), found.objects)[0]


def configs(space, count=30):
    return [config for _, config in genomes_and_configs(space, count)]


@pytest.mark.parametrize("name", DOMAINS)
def test_a_domain_is_a_gene_with_tunes_values_and_distribution(name):
    pairs = list(genomes_and_configs({"x": DOMAINS[name]}, 1000))
    assert all(genome == config for genome, config in pairs)
    random.seed(1), np.random.seed(1)
    ours, theirs = [c["x"] for _, c in pairs], [DOMAINS[name].sample({}) for _ in range(1000)]

    assert {type(value) for value in ours} == {type(value) for value in theirs}
    ours, theirs = ([float(f"{value:.10g}") for value in each] for each in (ours, theirs))
    assert ks_2samp(ours, theirs).statistic < 0.1
    if len(set(theirs)) < 30:
        assert set(ours) == set(theirs)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
KEYS = st.text("abc", min_size=1) | st.integers(0, 3)
VALUES = st.recursive(
    LEAVES | st.sampled_from([abs, Path("data"), b"bytes"]),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@given(VALUES)
def test_any_value_reaches_the_trainable_as_it_was_written(value):
    space = {"c": value, "in": [tune.randint(0, 1), (value,)], "one": tune.choice([value])}
    assert repr(configs(space, 1)) == repr([{"c": value, "in": [0, (value,)], "one": value}])


def test_the_options_of_a_choice_are_named_and_their_domains_conditional():
    sgd = {"name": "sgd", "momentum": tune.uniform(0, 1)}
    space = {
        "optimiser": tune.choice([sgd, {"name": "adam", "betas": (0.9, 0.99)}, None]),
        "hidden": tune.choice([(8, 8), (16,)]),
        "activation": tune.choice([np.tanh, None, "gelu"]),
        "steps": tune.choice(np.arange(2)),
    }
    pairs = list(genomes_and_configs(space))
    for genome, config in pairs:
        assert config["optimiser"] == {
            "sgd": {"name": "sgd", "momentum": genome.get("optimiser.sgd.momentum")},
            "adam": {"name": "adam", "betas": (0.9, 0.99)},
            "None": None,
        }.pop(genome["optimiser.option"])
        assert ("optimiser.sgd.momentum" in genome) == (genome["optimiser.option"] == "sgd")
        assert genome["hidden"] == str(config["hidden"]) and type(config["steps"]) is int
    activations = {genome["activation"]: config["activation"] for genome, config in pairs}
    assert activations == {"tanh": np.tanh, "None": None, "gelu": "gelu"}


def test_a_sample_from_that_reads_the_config_gets_a_seed_only_if_it_draws():
    space = {
        "a": tune.randint(5, 10),
        "twice": tune.sample_from(lambda spec: 2 * spec.config.a),
        "below": tune.sample_from(lambda config: np.random.randint(0, config["twice"])),
    }
    pairs = list(genomes_and_configs(space))
    assert {name for genome, _ in pairs for name in genome} == {"a", "below.draw"}
    assert all(c["below"] < c["twice"] == 2 * c["a"] for _, c in pairs)
    assert len({config["below"] for _, config in pairs}) > 6
    assert [config for _, config in pairs] == configs(space)


def test_translating_leaves_the_callers_generators_alone():
    random.seed(3), np.random.seed(3)
    expected = random.random(), np.random.rand()
    random.seed(3), np.random.seed(3)
    translate({"a": DOMAINS["powers"], "b": DOMAINS["skewed"]})
    assert (random.random(), np.random.rand()) == expected


def test_a_space_is_a_grid_if_only_grid_search_varies():
    grid = {"a": tune.grid_search(n for n in (3, 1)), "b": [tune.grid_search(range(2))], "c": 5}
    found = translate(grid | {"d": tune.sample_from(lambda config: config["c"])})
    genes = [parameter.gene for parameter in read_parameters(found.parameters, Place(), True)]
    assert found.is_grid
    assert [(g["a"], g["b.0"]) for g in every_genome(genes)] == [(3, 0), (3, 1), (1, 0), (1, 1)]
    mixed = translate({"a": tune.grid_search([1, 2]), "b": tune.choice([1, 2])})
    assert (mixed.is_grid, mixed.layout.grid) == (False, ["a"])


def test_a_grid_over_a_quantised_range_includes_both_ends():
    found = translate({"x": tune.quniform(0, 200, 1)}, for_grid=True)
    (parameter,) = read_parameters(found.parameters, Place(), True)
    assert list(parameter.gene.levels) == list(range(201))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _: np.random.default_rng().random(), "'b' gave .* from one seed.*tune.uniform"),
        (lambda config: config["typo"], r"'b' raised KeyError\('typo'\)"),
    ],
)
def test_a_sample_from_that_fails_or_cannot_be_repeated_is_refused(function, message):
    with pytest.raises(UsageError, match=message):
        translate({"a": tune.uniform(0, 1), "b": tune.sample_from(function)})
