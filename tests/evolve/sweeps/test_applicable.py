"""In a sweep, each setting acts or is refused."""

from unittest.mock import patch

import pytest

import evolve
from evolve.settings.overrides import Overrides, known_keys
from evolve.settings.sweeps.applicable import idle_settings

pytestmark = pytest.mark.usefixtures("here")
ACTING = {
    *("space", "trainer", "objectives", "strategy", "trials", "time", "seed", "start_from"),
    *("sweep", "evolution", "early_stopping", "stream", "workers", "cpus_per_trial", "executor"),
    *("devices_per_trial", "ray_address", "ray", "out", "blobs", "bucket", "wandb", "keep_blobs"),
    *("trial_timeout", "retries", "give_up_after", "recycle_after", "grace", "look_ahead"),
    *("from_run", "guide_only", "remeasure", "slurm"),
    *("build", "confirm", "latency", "max_latency"),
}
REFUSED_BY_THE_PLAN = {"max_flops", "max_params", "trials_per_device"}


def sweep(**more):
    keys = {"parameters": {"x": {"values": [1, 2, 3]}}, "method": "grid", "objectives": "loss"}
    return evolve.sweep(lambda config: config["x"], **keys | more, executor="inline", quiet=True)


def test_no_setting_is_left_undecided():
    for name in known_keys():
        if name.partition(".")[0] not in ACTING | REFUSED_BY_THE_PLAN:
            given = Overrides({"space": "sweep", "strategy": "grid", name: 1}, {name: ""})
            assert [fault.split()[0] for fault in idle_settings(given, [])] == [name]


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"weight_init": "lamarckian"}, "weight_init is a setting of the built-in trainer"),
        ({"confirm_epochs": 2}, "needs confirm"),
        ({"trials_per_device": 2}, "one trial at a time"),
        ({"max_flops": "5M"}, "cannot be applied"),
        ({"genes": {"train.lr": [0.1, 0.2]}}, "would not reach your code"),
        ({"checkpoint_every": 5}, "your code decides"),
        ({"early_stopping": {"grace": 3}}, "needs early_stopping.enabled"),
        ({"early_stopping": True, "early_terminate": {"min_iter": 1}}, "two ways"),
    ],
)
def test_a_setting_that_would_not_act_is_refused_before_a_run_is_made(here, settings, fault):
    with pytest.raises(evolve.UsageError, match=fault):
        sweep(**settings, out="run", resume=True)
    assert not list(here.iterdir())


def test_a_run_that_was_stored_with_such_a_setting_resumes(caplog):
    with patch("evolve.settings.sweeps.file.Sweep.check_settings"):
        sweep(weight_init="xavier", trials=1, out="run")
    swept = sweep(weight_init="xavier", trials=3, out="run", resume=True, confirm=False)
    assert [trial.metrics["loss"] for trial in swept.trials] == [1, 2, 3]
    assert "weight_init is a setting of the built-in trainer" in caplog.text
