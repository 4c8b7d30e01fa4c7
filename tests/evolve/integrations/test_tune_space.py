"""Tune's domains as genes, held against Tune's own sampling."""

import numpy as np
import pytest
from ray import tune
from ray.tune.search.sample import Float, Sampler
from scipy.stats import ks_2samp

from evolve.core import Ordered
from evolve.core.problem import Problem
from evolve.errors import UsageError
from evolve.integrations.tune_space import TuneSpace
from evolve.settings import Settings

DOMAINS = {
    "uniform": tune.uniform(-5, -1),
    "quniform": tune.quniform(0.1, 0.9, 0.1),
    "loguniform": tune.loguniform(1e-9, 1e-1),
    "qloguniform": tune.qloguniform(1e-4, 1e-1, 5e-5),
    "randn": tune.randn(10, 2),
    "tiny randn": tune.randn(0, 1e-8),
    "qrandn": tune.qrandn(10, 2, 0.2),
    "randint": tune.randint(-9, 15),
    "one int": tune.randint(3, 4),
    "qrandint": tune.qrandint(-21, 12, 3),
    "qrandint by 1": tune.qrandint(0, 9, 1),
    "lograndint": tune.lograndint(8, 512),
    "qlograndint": tune.qlograndint(16, 512, 2),
    "choice": tune.choice([64, 8, 16]),
}
NESTED = {
    "data": "cifar",
    "model": {"norm": True, "widths": [tune.choice([8, 16]), 4], "pad": (1, tune.randint(0, 2))},
    "optimiser": tune.choice(
        [{"name": "sgd", "momentum": tune.uniform(0, 1)}, {"name": "adam"}, None]
    ),
}


def space_of(param_space):
    return TuneSpace(Settings(objectives=("loss",)), param_space)


def genomes(space, count):
    rng = np.random.default_rng(0)
    return [space.sample(rng) for _ in range(count)]


@pytest.mark.parametrize("name", DOMAINS)
def test_a_domain_has_the_prior_that_tune_gives_it(name):
    space, rng = space_of({"x": DOMAINS[name]}), np.random.default_rng(0)
    ours = [space.config(genome)["x"] for genome in genomes(space, 1500)]
    theirs = [DOMAINS[name].sample(random_state=rng) for _ in range(1500)]

    assert {type(value) for value in ours} == {type(value) for value in theirs}
    ours, theirs = ([float(f"{value:.10g}") for value in each] for each in (ours, theirs))
    assert ks_2samp(ours, theirs).statistic < 0.09
    if len(set(theirs)) < 30:
        assert set(ours) == set(theirs)


@pytest.mark.parametrize("param_space", [*({"x": d} for d in DOMAINS.values()), NESTED])
def test_a_config_reads_back_as_itself(param_space):
    space = space_of(param_space)
    for genome in genomes(space, 50):
        config = space.config(genome)
        assert space.config(space.values(config)) == config


def test_domains_may_lie_in_dicts_lists_tuples_and_choices():
    space = space_of(NESTED)
    genome = {"model/widths/0": 1, "model/pad/1": 0, "optimiser": 0, "optimiser/0/momentum": 0.5}
    searched = {"widths": [16, 4], "pad": (1, 0)}
    optimiser = {"name": "sgd", "momentum": 0.5}

    assert space.suggestion(genome) == {"model": searched, "optimiser": optimiser}
    assert space.config(genome)["model"] == {"norm": True, **searched}
    for genome in genomes(space, 20):
        assert ("optimiser/0/momentum" in genome) == (genome["optimiser"] == 0)


def test_a_choice_of_numbers_is_ordered_by_size():
    sizes, names = space_of({"a": DOMAINS["choice"], "b": tune.choice(["x", 1])}).genes
    assert sizes == Ordered("a", [1, 2, 0])
    assert not names.ordered


def test_equal_configs_share_a_key():
    problem = Problem(space_of({"a": tune.choice(["x", "x", "y"])}))
    assert len({problem.key(genome) for genome in problem.genomes()}) == 2


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"randint": 15}, r"'randint' to 15.*\(-9, 15\)"),
        ({"randint": 1.5}, "'randint' to 1.5"),
        ({"quniform": 0.25}, "'quniform' to 0.25"),
        ({"uniform": "-2"}, "'uniform' to '-2'"),
        ({"uniform": float("nan")}, "'uniform' to nan"),
        ({"choice": 32}, r"\[64, 8, 16\]"),
        ({"unifrom": -2}, "Did you mean 'uniform'"),
        ({"data": "mnist"}, "'data' to 'mnist'"),
        ({"model": {"widths": [8]}}, "'model/widths'"),
    ],
)
def test_a_point_outside_the_space_is_refused(point, message):
    with pytest.raises(UsageError, match=message):
        space_of(DOMAINS | NESTED).values(point)


def test_what_cannot_be_searched_is_refused():
    class Mine(Float):
        default_sampler_cls = Sampler

    with pytest.raises(UsageError, match=r"'a/b' is a tune.grid_search.*tune.choice"):
        space_of({"a": {"b": tune.grid_search([1, 2])}})
    with pytest.raises(UsageError, match="'a' has a domain of its own kind, Mine"):
        space_of({"a": Mine(0, 1)})
    with pytest.raises(UsageError, match="nothing to search"):
        space_of({"a": 1})
