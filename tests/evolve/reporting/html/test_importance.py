"""Gene importance finds what matters, and says so when nothing does."""

import random

import numpy as np
import pytest

from evolve.reporting.html.importance import final_losses, importance
from known_functions import PARAMETERS, bowl, sweep
from records import done

GENES = ["noise", "lr", "op", "momentum", "fixed"]


def trials(score, count=80):
    rng, made = np.random.default_rng(0), []
    for _ in range(count):
        genome = {"noise": rng.random(), "lr": 10 ** rng.uniform(-5, 0), "fixed": [1]}
        genome["op"] = str(rng.choice(["sgd", "adam", "lion"]))
        if genome["op"] == "sgd":
            genome["momentum"] = rng.random()
        before = int(rng.integers(20))
        made.append(done(genome, {"loss": score(genome, before, rng)}, prior_epochs=before))
    return made


def test_the_genes_that_matter_come_first_despite_a_diverged_trial():
    def score(genome, before, rng):
        return abs(np.log10(genome["lr"]) + 3) + 0.8 * (genome["op"] == "lion")

    diverged = done({"lr": 1, "fixed": [1]}, {"loss": 1e30})
    found = importance([*trials(score), diverged], "loss", GENES)
    (first, _), (second, _), (_, rest), *_ = found["genes"]
    assert (GENES[first], GENES[second]) == ("lr", "op")
    assert rest < 0.05 and found["explained"] > 0.6 and found["doubt"] is None
    assert GENES.index("fixed") not in dict(found["genes"])


def test_a_lineages_training_is_not_credited_to_genes():
    found = importance(trials(lambda genome, before, rng: -before), "loss", GENES)
    assert found["genes"][0][0] == -1 and found["genes"][1][1] < 0.05


@pytest.mark.slow
def test_the_true_first_parameter_comes_first_under_bayes_with_pruning(tmp_path):
    names, right = list(PARAMETERS), 0
    for seed in range(20):
        run = sweep(bowl, seed, 25, tmp_path / str(seed))
        assert any(trial.state == "pruned" for trial in run.trials)
        found = importance(run.trials, "loss", names)
        right += names[found["genes"][0][0]] == "lr"
        assert dict(found["genes"])[names.index("batch_size")] < 0.1 or found["doubt"]
    assert right >= 18


def test_a_maximised_metric_ranks_genes_as_its_negation_does():
    def score(genome, *_):
        return abs(np.log10(genome["lr"]) + 3) + 1e6 * (genome["noise"] > 0.97)

    negated = trials(lambda *given: -score(*given))
    assert importance(negated, "loss", GENES, True) == importance(trials(score), "loss", GENES)


def test_pruned_and_diverged_trials_get_final_losses():
    def ended(state, *curve):
        metrics = {} if curve[-1] is None else {"loss": curve[-1]}
        return done({}, metrics, curves={"loss": list(curve)}, state=state)

    complete = [ended("complete", 5, 3, 2), ended("complete", 6, 4, 3)]
    others = [ended("pruned", 9), ended("pruned", 9, 8), ended("pruned", 3)]
    others += [ended("failed", 4, None), ended("failed", 4), ended("running", 4)]
    losses = final_losses(complete + others, "loss")
    np.testing.assert_equal(losses, [2, 3, 6, 7, 2, 7, np.nan, np.nan])


def test_importance_is_unsure_of_noise():
    found = importance(trials(lambda *given: given[2].random()), "loss", GENES)
    assert found["explained"] < 0.1 and found["genes"][0][1] < 0.1
    assert "explain too little" in found["doubt"]


def test_importance_is_unsure_between_two_genes_that_always_agree():
    values = np.random.default_rng(0).random(30).tolist()
    twins = [done({"a": value, "b": value}, {"loss": value}) for value in values]
    found = importance(twins, "loss", ["a", "b"])
    assert found["explained"] > 0.9 and "unsure" in found["doubt"]


def test_there_is_none_for_few_trials_or_a_constant():
    assert importance(trials(lambda genome, *_: genome["lr"], 11), "loss", GENES) is None
    assert importance(trials(lambda *_: 1), "loss", GENES) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_importance_is_finite_for_any_values(seed):
    rng = random.Random(seed)
    numbers = [0, 1, -1, 0.5, 5e-324, 1e-300, 1e30, 1.7e308, -1.7e308, 1 + 2e-16, 2**53]
    pools = [rng.sample(numbers, rng.choice([2, 3, 11])) for _ in range(2)]
    pools += [[*numbers, "text", None, True, [1]], [1e300 * (1 + n * 3e-16) for n in range(30)]]
    scores = [*rng.sample(numbers, 3), *[rng.choice(numbers)] * rng.choice([0, 30])]

    def trial():
        genome = {str(n): rng.choice(pool) for n, pool in enumerate(pools) if rng.random() < 0.8}
        curve, state = rng.choices(scores, k=2), rng.choice(["complete", "pruned"])
        return done(genome, {"loss": curve[-1]}, curves={"loss": curve}, state=state)

    found = importance([trial() for _ in range(rng.choice([12, 30]))], "loss", list("0123"))
    assert found is None or all(0 <= share <= 1 for _, share in found["genes"])
