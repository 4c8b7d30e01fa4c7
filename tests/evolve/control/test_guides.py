"""How guides from another scale steer a strategy."""

import pytest

import evolve

pytestmark = pytest.mark.usefixtures("here")


def sweep(function, out, **more):
    parameters = {"x": {"min": 0.0, "max": 1.0}}
    settings = {"objectives": "loss", "executor": "inline", "workers": 1, "quiet": True, "seed": 0}
    return evolve.sweep(function, parameters=parameters, out=out, **settings, **more)


@pytest.mark.parametrize("strategy", ["nsga2", "optuna:tpe", "surrogate"])
def test_the_scale_of_guides_does_not_change_what_is_proposed(strategy):
    proposed = []
    for name, offset in (("low", -100), ("high", 100)):
        sweep(lambda config, by=offset: config["x"] + by, name, method="random", trials=24)
        run = sweep(
            lambda config: abs(config["x"] - 0.3),
            f"after-{name}",
            strategy=strategy,
            from_run=name,
            guide_only=True,
            trials=8,
            start_from=['{"x": 0.1}', '{"x": 0.9}'],
        )
        proposed.append([trial.genome["x"] for trial in run.trials[24:]])
        assert run.trials[0].metrics["loss"] == run.trials[0].genome["x"] + offset
    assert proposed[0] == pytest.approx(proposed[1], abs=1e-3)


def test_guides_with_far_lower_losses_do_not_hold_the_population_for_good():
    sweep(lambda config: config["x"] - 100, "before", method="random", trials=24)
    settings = {"strategy": "nsga2", "from_run": "before", "guide_only": True, "trials": 60}
    run = sweep(lambda config: 1 - config["x"], "after", **settings, **{"evolution.population": 4})
    assert all(parent >= 24 for trial in run.trials[-10:] for parent in trial.parents)
