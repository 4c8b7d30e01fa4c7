"""Several trials in one worker."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import evolve
from commands import refused, run, started, until
from evolve.core import Categorical
from evolve.core.job import Placement
from evolve.errors import RunError
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve_trainers.devices.generator import Generator
from evolve_trainers.trainer import NetworkTrainer
from training import TINY, TINY_FLAGS, Dense, Rig, weights_of


class Moody(nn.Module):
    def __init__(self, mood):
        super().__init__()
        self.mood = mood
        self.layers = nn.Sequential(nn.Linear(64, 32), nn.Dropout(0.3), nn.Linear(32, 10))

    def forward(self, images):
        if not images.is_meta:
            print(f"feeling {self.mood}")
            time.sleep({"slow": 2, "hung": 600}.get(self.mood, 0.02))
            assert self.mood != "angry"
        if self.mood == "forgetful" and self.training:
            return checkpoint(self.layers, images.flatten(1), use_reentrant=False)
        return self.layers(images.flatten(1)) * (float("nan") if self.mood == "lost" else 1)


class Moods(Dense):
    genes = (Categorical("mood", ("a", "b", "c", "angry", "lost", "slow", "hung", "forgetful")),)

    def build(self, genome):
        return Moody(genome["mood"])


def test_threads_that_build_and_draw_side_by_side_end_as_they_do_alone(tmp_path):
    settings = {"network.auxiliary": True, "train": {"drop_path": 0.3, "crop": 1}}
    alone = Rig(tmp_path / "alone", **settings)
    shared = Rig(tmp_path / "shared", Placement(trials=3), **settings)
    genes = [{"normal.0.op0": op} for op in ("sep_conv_3x3", "max_pool_3x3", "conv_7x1_1x7")]
    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(lambda n: shared.train(genes[n], trial=n), range(3)))
    for changed, beside in zip(genes, together, strict=True):
        expected = alone.train(changed)
        torch.testing.assert_close(beside.tensors(), expected.tensors(), rtol=0, atol=0)
        assert beside.reports == expected.reports


def test_a_model_that_replays_its_own_draws_is_refused_rather_than_trained_wrongly(tmp_path):
    with pytest.raises(RunError, match="--trials-per-device 1"):
        Rig(tmp_path, Placement(trials=2), space=Moods).train({"mood": "forgetful"})


def moods(out, *names, **settings):
    seeds = [{"mood": name} for name in names]
    settings |= {"space": Moods, "workers": 1, "strategy": "random", "keep_blobs": "all"}
    return evolve.search(TINY | settings, start_from=seeds, trials=len(seeds), out=out)


@pytest.mark.slow
def test_a_neighbours_exception_divergence_or_timeout_changes_no_result(here):
    names = ("a", "angry", "lost", "slow", "b", "hung", "c")
    shared = moods("shared", *names, trials_per_device=3, trial_timeout="8s")
    errors = {name: trial.error for name, trial in zip(names, shared.trials, strict=True)}
    assert errors["angry"].startswith("AssertionError")
    assert errors["lost"].startswith("diverged")
    assert errors["slow"] == errors["hung"] == "it passed the trial_timeout of 8 s"
    alone = moods("alone", "a", "angry", "lost", "forgetful", "b", "slow", "c", trial_timeout="5s")
    for number in (0, 4, 6):
        assert shared.trials[number].details["trials_at_once"] > 1
        assert shared.trials[number].metrics == alone.trials[number].metrics
        expected = weights_of(alone, number)
        torch.testing.assert_close(weights_of(shared, number), expected, rtol=0, atol=0)
        lines = Path(f"shared/logs/trial-{number}.log").read_text().splitlines()
        assert set(lines) == {f"feeling {names[number]}"}


@pytest.mark.slow
def test_a_killed_run_of_trials_that_share_a_worker_resumes_to_the_same_weights(here):
    command = ("search", *TINY_FLAGS, "--strategy", "random", "--trials", 3, "--workers", 1)
    command += ("--epochs", 6, "--set", "train.drop_path=0.2", "--set", "keep_blobs=all")
    sharing = ("--trials-per-device", 2, "--set", "checkpoint_every=0.05s", "--out", "r")

    def checkpointed():
        trials = evolve.load("r").trials if Path("r/study.journal").exists() else []
        return sum(bool(trial.checkpoint and trial.curves) for trial in trials) == 2

    with started(*command, *sharing, log="log"):
        until(checkpointed)
    run("resume", "r", "--trials-per-device", "auto")
    run(*command, "--executor", "inline", "--out", "unbroken")
    resumed, unbroken = evolve.load("r"), evolve.load("unbroken")
    assert any(trial.attempt for trial in resumed.trials)
    for ours, theirs in zip(resumed.trials, unbroken.trials, strict=True):
        assert ours.curves == theirs.curves
        expected = weights_of(unbroken, ours.id)
        torch.testing.assert_close(weights_of(resumed, ours.id), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trials-per-device 0", "auto, or a whole number from 1 to 32"),
        ("--trials-per-device 2 --parallel ddp", "has them to itself"),
        ("--trials-per-device 2 --max-latency 5ms", "measured beside other trials"),
        ("--trials-per-device 2 --set train.compile=true", "train.compile does not work"),
    ],
)
def test_what_cannot_share_a_device_is_refused(here, flags, message):
    assert message in refused("search", *TINY_FLAGS, *flags.split())


@pytest.mark.parametrize(
    ("stream", "settings", "shares"),
    [
        ("gpu", {}, True),
        ("gpu", {"space": "macro"}, True),
        ("cpu", {}, False),
        ("tpu", {}, False),
        ("gpu", {"space": Dense}, False),
        ("gpu", {"max_latency": "5ms"}, False),
        ("gpu", {"trial_timeout": "1m"}, False),
        ("gpu", {"train.compile": True}, False),
        ("gpu", {"train.capture": "never"}, False),
    ],
)
def test_by_default_only_captured_built_in_networks_share_a_gpu(stream, settings, shares):
    workload = make_plan(Overrides().add({"stream": "cpu"} | settings)).workload
    assert workload.settings.trials_per_device == "auto"
    assert NetworkTrainer().gains_from_sharing(workload, Placement(stream)) == shares


def test_a_backward_pass_never_waits_for_a_neighbour_that_captures():
    lock, x = threading.RLock(), torch.ones(1, 1, 4, 8, requires_grad=True)
    attention = nn.functional.scaled_dot_product_attention
    loss = checkpoint(attention, x, x, x, use_reentrant=False).sum()

    def backward():
        with Generator(torch.default_generator, lock).seeded(0):
            loss.backward()

    with ThreadPoolExecutor() as pool, lock:
        pool.submit(backward).result(timeout=20)
    torch.testing.assert_close(x.grad, torch.ones_like(x))
