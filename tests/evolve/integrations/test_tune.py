"""The Ray Tune searcher: alone, and then inside real Tuners on a local Ray."""

import math
import signal
import statistics
import subprocess
import sys

import cloudpickle
import pytest
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from evolve.errors import UsageError
from evolve.integrations.tune import EvolveSearch
from evolve.strategies import Proposal, Strategy

SPACE = {
    "lr": tune.loguniform(1e-5, 1),
    "model": {"width": tune.choice([8, 16, 32, 64]), "op": tune.choice(["conv", "pool", "skip"])},
}
SIX = {"a": tune.randint(0, 3), "b": tune.choice(["x", "y"])}


def scores(config):
    model = config["model"]
    loss = abs(math.log10(config["lr"]) + 2) + 8 / model["width"] + (model["op"] != "conv")
    return {"loss": loss, "size": model["width"]}


def searcher(strategy="surrogate", space=SPACE, **options):
    search = EvolveSearch(strategy, **{"metric": "loss", "seed": 0, **options})
    search.set_search_properties(None, None, space)
    return search


def drive(search, numbers, evaluate=scores):
    configs = []
    for number in numbers:
        configs.append(search.suggest(str(number)))
        search.on_trial_complete(str(number), evaluate(configs[-1]))
    return configs


def saved_trials(search, folder):
    search.save(folder / "state")
    return list(cloudpickle.loads((folder / "state").read_bytes())["trials"].values())


@pytest.mark.parametrize("mode", ["min", "max"])
def test_it_learns_in_the_direction_of_the_mode(mode):
    def late_losses(strategy):
        configs = drive(searcher(strategy, mode=mode), range(25))
        return statistics.median(scores(config)["loss"] for config in configs[15:])

    gain = late_losses("random") - late_losses("surrogate")
    assert (gain if mode == "min" else -gain) > 0.7


def test_a_strategy_knows_the_cost_of_a_whole_config_before_any_trial():
    class Thrifty(Strategy):
        def propose(self, history, rng):
            return Proposal(min(self.problem.genomes(), key=lambda g: self.problem.cost(g)["size"]))

    def cost(config):
        return abs(config["width"] - config["constant"])

    space = {"constant": 37, "width": tune.randint(1, 100)}
    search = searcher(Thrifty, space, metric=["loss", "size"], mode="min", cost=cost)
    assert search.suggest("0") == {"width": 37}


@pytest.mark.parametrize("strategy", ["surrogate", "nsga2", "aging", "optuna:nsga2"])
def test_a_restored_searcher_goes_on_as_an_unbroken_one(strategy, tmp_path):
    options = {"metric": ["loss", "size"], "mode": "min", "evolution": {"population": 4}}
    options["points_to_evaluate"] = [{"lr": 0.5}]
    unbroken = searcher(strategy, **options)
    drive(unbroken, range(12))
    in_flight = unbroken.suggest("in flight")
    unbroken.save(tmp_path / "state")

    restored = EvolveSearch(strategy, **options)  # with another seed, and no space
    restored.restore(tmp_path / "state")
    searches = [unbroken, restored, cloudpickle.loads(cloudpickle.dumps(unbroken))]
    for search in searches:
        search.on_trial_complete("in flight", scores(in_flight))
    first, *others = (drive(search, range(12, 15)) for search in searches)
    assert others == [first, first]


def test_a_checkpoint_of_something_else_is_refused(tmp_path):
    search = searcher(space=SIX)
    search.suggest("0")
    search.save(tmp_path / "state")
    other = searcher(space=SIX | {"b": tune.choice(["y", "x"])})
    with pytest.raises(UsageError, match="another param_space"):
        other.restore(tmp_path / "state")
    with pytest.raises(UsageError, match="another param_space"):
        search.set_search_properties(None, None, SIX | {"a": tune.randint(0, 9)})
    search.set_search_properties(None, None, SIX | {"a constant": 1})

    (tmp_path / "state").write_bytes(cloudpickle.dumps({"format": 2}))
    with pytest.raises(UsageError, match="saved by another searcher"):
        other.restore(tmp_path / "state")


def test_how_trials_end(tmp_path):
    search = searcher()
    for name in ("raised", "diverged", "text", "never ran", "paused", "rerun"):
        search.suggest(name)
    search.on_trial_result("raised", {"loss": 1})
    search.on_trial_complete("raised", error=True)
    search.on_trial_complete("diverged", {"loss": math.inf})
    search.on_trial_complete("text", {"loss": "n/a"})
    search.on_trial_complete("never ran")
    search.on_trial_result("paused", {"loss": 2})
    search.on_trial_complete("paused")
    search.on_trial_complete("rerun", error=True)
    search.on_trial_complete("rerun", {"loss": 3})
    search.on_trial_complete("a stranger", {"loss": 4})

    endings = [(t["state"], t["metrics"].get("loss")) for t in saved_trials(search, tmp_path)]
    assert endings == [*[("failed", None)] * 4, ("complete", 2), ("complete", 3)]


def test_a_strategy_that_waits_for_a_running_trial_is_asked_again():
    class OneAtATime(Strategy):
        def propose(self, history, rng):
            return None if history.pending or len(history) == 2 else self.explore(history, rng)

    search = searcher(OneAtATime)
    config = search.suggest("0")
    assert search.suggest("1") is None
    search.on_trial_complete("0", scores(config))
    drive(search, ["1"])
    assert search.suggest("2") == search.FINISHED


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "nsga"}, "Did you mean 'nsga2'"),
        ({"strategy": "pbt"}, "PopulationBasedTraining"),
        ({"strategy": dict}, "subclass of evolve.strategies.Strategy"),
        ({"strategy": "grid"}, "continuous gene 'lr'"),
        ({"metric": None}, "has no metric"),
        ({"metric": "score"}, "rise or fall.*mode"),
        ({"metric": ["a", "b"], "mode": ["min"]}, "for each"),
        ({"mode": "minimize"}, "'min' or 'max'"),
        ({"metric": list("abcde"), "mode": "min"}, "up to 4"),
        ({"cost": len}, "last of several"),
        ({"points_to_evaluate": {"lr": 0.1}}, "list of configs"),
        ({"points_to_evaluate": [{"lr": 2}]}, "'lr' to 2"),
        ({"evolution": {"populaton": 4}}, "evolution.population"),
    ],
)
def test_mistakes_are_named_before_any_trial(options, message):
    with pytest.raises(UsageError, match=message):
        searcher(**options)


def test_without_ray_the_extra_is_named():
    code = "import sys; sys.modules['ray'] = None; import evolve.integrations.tune"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs the 'ray' extra" in ran.stderr


@pytest.fixture(scope="module")
def cluster():
    # Workers cannot import this module, so its functions must travel whole.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    yield
    ray.shutdown()


def fit(trainable, space, folder, callbacks=None, **config):
    return tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(reuse_actors=True, **config),
        run_config=tune.RunConfig("run", str(folder), verbose=0, callbacks=callbacks),
    ).fit()


def checkpointed_trials(folder):
    newest = max((folder / "run").glob("searcher-state-*"))
    return cloudpickle.loads(newest.read_bytes())["trials"]


@pytest.mark.slow
def test_two_objectives_with_asha_and_points_to_evaluate(cluster, tmp_path):
    def train(config):
        assert config["double"] == 2 * config["lr"] and config["round"](1.5) in (1, 2)
        for epoch in range(1, 5):
            final = scores(config)
            tune.report({"valid": {"loss": final["loss"] + 1 / epoch}, "size": final["size"]})

    best = {"lr": 0.01, "model": {"width": 64, "op": "conv"}}
    extras = {
        "double": tune.sample_from(lambda config: 2 * config["lr"]),
        "round": tune.choice([math.floor, math.ceil]),
    }
    results = fit(
        train,
        SPACE | extras,
        tmp_path,
        search_alg=EvolveSearch(
            metric=["valid/loss", "size"],
            mode=["min", "min"],
            cost=lambda config: config["model"]["width"],
            points_to_evaluate=[best, {"model": {"op": "skip"}}],
            seed=0,
        ),
        scheduler=ASHAScheduler(metric="valid/loss", mode="min", max_t=4, reduction_factor=2),
        num_samples=12,
        max_concurrent_trials=1,
    )

    assert (len(results), results.num_errors) == (12, 0)
    assert best.items() <= results[0].config.items()
    assert results[1].config["model"]["op"] == "skip"
    assert {1, 4} <= {result.metrics["training_iteration"] for result in results}
    trials = checkpointed_trials(tmp_path)
    for result in results:
        reported = {"valid/loss": result.metrics["valid"]["loss"], "size": result.metrics["size"]}
        assert trials[result.metrics["trial_id"]]["metrics"] == reported
    assert any(trial["parents"] for trial in trials.values())


@pytest.mark.slow
def test_an_interrupted_run_is_restored_and_ends_when_the_space_is_used_up(cluster, tmp_path):
    mended = tmp_path / "mended"

    def train(config):
        if config["a"] == 1 and not mended.exists():
            raise OSError("the disk is full")
        return {"accuracy": config["a"]}

    class CtrlC(tune.Callback):
        def on_trial_error(self, **info):
            signal.raise_signal(signal.SIGINT)

    options = {"search_alg": EvolveSearch("grid"), "metric": "accuracy", "mode": "max"}
    broken = fit(train, SIX, tmp_path, [CtrlC()], num_samples=50, **options)
    assert broken.num_errors == 1 and len(broken) < 6
    assert "failed" in [trial["state"] for trial in checkpointed_trials(tmp_path).values()]

    mended.touch()
    results = tune.Tuner.restore(str(tmp_path / "run"), train, restart_errored=True).fit()

    tried = sorted((result.config["a"], result.config["b"]) for result in results)
    assert tried == [(a, b) for a in range(3) for b in "xy"]
    assert results.get_best_result().config["a"] == 2
    assert [trial["state"] for trial in checkpointed_trials(tmp_path).values()] == ["complete"] * 6
