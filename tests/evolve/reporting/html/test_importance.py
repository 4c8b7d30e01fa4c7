"""Gene importance finds what matters, and says so when nothing does."""

import numpy as np

from evolve.reporting.html.importance import importance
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
    assert rest < 0.05 and found["explained"] > 0.6
    assert GENES.index("fixed") not in dict(found["genes"])


def test_a_lineages_training_is_not_credited_to_genes():
    found = importance(trials(lambda genome, before, rng: -before), "loss", GENES)
    assert found["genes"][0][0] == -1 and found["genes"][1][1] < 0.05


def test_noise_is_not_explained():
    assert importance(trials(lambda *given: given[2].random()), "loss", GENES)["explained"] < 0.1


def test_there_is_none_for_few_trials_or_a_constant():
    assert importance(trials(lambda genome, *_: genome["lr"], 11), "loss", GENES) is None
    assert importance(trials(lambda *_: 1), "loss", GENES) is None
