"""Trials that span two processes or two XLA devices, against one device."""

import gc
import json
import os
import signal
import weakref
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import torch

import evolve
from commands import refused
from evolve.core import Start
from evolve.core.job import Preempted
from evolve.errors import UsageError
from evolve.settings.deepspeed import DeepSpeedSettings
from evolve_trainers.trainer import NetworkTrainer
from training import TINY, TINY_FLAGS, Dense, Rig, weights_of

WIDE = {"width": 384}
RECIPES = [
    {"train.optimizer": "sgd", "train.lr": 0.02, "train.accumulate": 1},
    {"train.optimizer": "adamw", "train.lr": 1e-4, "train.accumulate": 3},
]
GENES = {name: [recipe[name] for recipe in RECIPES] for name in RECIPES[0]}
BASE = TINY | {"space": Dense, "batch_size": 31, "train.grad_clip": 0.5, "genes": GENES}


def search(out, seeds, **settings):
    defaults = BASE | {"workers": 1, "strategy": "random", "keep_blobs": "all"}
    done = evolve.search(defaults | settings, start_from=seeds, trials=len(seeds), out=out)
    assert [trial.error for trial in done.trials] == [None] * len(seeds), done.trials[-1].log
    return done


def assert_alike(first, second):
    for one, other in zip(first.trials, second.trials, strict=True):
        assert other.curves["train_loss"] == pytest.approx(one.curves["train_loss"], rel=1e-4)
        assert other.metrics == pytest.approx(one.metrics, rel=1e-3)
        expected, found = weights_of(first, one.id), weights_of(second, one.id)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


class PreemptedOnce(NetworkTrainer):
    """Trains up to a checkpoint in the second epoch, and then goes on from it with a new engine."""

    def train(self, job, context):
        saved, due = [], iter([False] * 5 + [True])

        def save(content):
            saved.append(self.store.put(f"rank-{context.placement.rank}-{job.trial}", content))
            raise Preempted

        self.store = context._store
        with (
            patch.object(type(context), "checkpoint_due", property(lambda _: next(due))),
            patch.object(context, "save_checkpoint", save),
            pytest.raises(Preempted),
        ):
            super().train(job, context)
        return super().train(replace(job, checkpoint=saved[0]), context)


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    return search(tmp_path_factory.mktemp("single"), [WIDE | r for r in RECIPES], executor="inline")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"parallel": "ddp"},
        *({"parallel": "deepspeed", "deepspeed.stage": stage} for stage in (1, 2, 3)),
        {"parallel": "deepspeed", "deepspeed.offload": True},
        pytest.param({"parallel": "spmd", "stream": "tpu"}, marks=pytest.mark.xla),
    ],
    ids=["ddp", "zero1", "zero2", "zero3", "offload", "spmd"],
)
def test_two_devices_train_checkpoint_and_validate_as_one_does(here, monkeypatch, single, settings):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    seeds = [trial.genome for trial in single.trials]
    if settings["parallel"] == "spmd":  # XLA keeps running variances in its own way
        single = search("one", seeds, stream="tpu")
    spread = search("r", seeds, devices_per_trial=2, trainer=PreemptedOnce, **settings)
    assert_alike(single, spread)
    assert spread.trials[0].details["devices"] == 2
    assert [len(curve) for curve in spread.trials[0].curves.values()] == [2] * 5


@pytest.mark.slow
def test_cells_under_ddp_freeze_progressively_as_on_one_device(here):
    settings = {"space": "micro", "genes": {}, "network.blocks": 5, "epochs": 2}
    settings |= {"train.freeze_alpha": 0.4, "train.lr": 1e-3}
    one = search("one", ["nsganet"], executor="inline", **settings)
    two = search("two", ["nsganet"], parallel="ddp", devices_per_trial=2, **settings)
    assert_alike(one, two)
    assert two.trials[0].details["frozen_layers"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_in_fp16_clips_gradients_only_once_they_are_unscaled(here, stage):
    seeds = [{"width": 24} | RECIPES[0] | {"train.accumulate": 1}]
    one = search("one", seeds, executor="inline")
    half = {"train.precision": "fp16", "parallel": "deepspeed", "deepspeed.stage": stage}
    zero = search("zero", seeds, trainer=PreemptedOnce, **half)
    expected = one.trials[0].curves["train_loss"]
    assert expected[1] < 0.97 * expected[0]
    assert zero.trials[0].curves["train_loss"] == pytest.approx(expected, rel=0.01)


class Watched(NetworkTrainer):
    """Reports how many earlier trials' models are still alive, and the memory held."""

    def prepare(self, workload, placement):
        super().prepare(workload, placement)
        self.models, build = [], self.factory.network

        def network(genome, seed):
            model = build(genome, seed)
            self.models += map(weakref.ref, model.parameters())
            return model

        self.factory.network = network

    def train(self, job, context):
        outcome = super().train(job, context)
        gc.collect()
        outcome.metrics["alive"] = sum(ref() is not None for ref in self.models)
        outcome.metrics["megabytes"] = psutil.Process().memory_info().rss / 1e6
        return outcome


HF_STYLE = {
    "fp16": {"enabled": "auto", "loss_scale": 0},
    "bf16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "eps": "auto"}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_min_lr": 0, "warmup_max_lr": "auto"}},
    "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto", "overlap_comm": False},
    "gradient_accumulation_steps": 2,
    "gradient_clipping": "auto",
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
}


@pytest.mark.slow
def test_two_zero3_workers_side_by_side_leak_nothing_and_have_single_device_children(here):
    Path("ds.json").write_text(json.dumps(HF_STYLE))
    rates = {"train.lr": {"min": 1e-4, "max": 1e-3}}
    settings = TINY | {
        "space": Dense,
        "genes": rates,
        "genome": WIDE,
        "epochs": 1,
        "data.limit": 50,
    }
    done = evolve.search(
        settings,
        trainer=Watched,
        parallel="deepspeed",
        devices_per_trial=2,
        workers=2,
        deepspeed={"config": "ds.json"},
        strategy="random",
        trials=20,
        out="r",
    )
    assert {trial.state for trial in done.trials} == {"complete"}
    assert (done.settings.train.optimizer, done.settings.train.accumulate) == ("adamw", 2)
    by_worker = [[t for t in done.trials if t.worker == f"cpu-{n}"] for n in (0, 1)]
    assert all(by_worker)
    busiest = max(by_worker, key=len)
    assert busiest[-1].metrics["alive"] == busiest[0].metrics["alive"]
    assert busiest[-1].metrics["megabytes"] < busiest[2].metrics["megabytes"] + 20

    rig = Rig(done.folder, space=Dense)
    start = Start(done.best.id, done.best.genome, done.best.blobs)
    child = rig.train(WIDE | {"train.lr": 1e-12}, start=start)
    assert child.outcome.inherited == 1
    parent = weights_of(done, done.best.id)
    torch.testing.assert_close(child.tensors()["2.linear.weight"], parent["2.linear.weight"])


def second_rank_dies(job, context):
    torch.distributed.init_process_group("gloo")
    if context.placement.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()


@pytest.mark.slow
def test_a_dead_rank_fails_its_trial_though_the_other_would_wait_for_ever(here):
    with pytest.raises(evolve.RunError, match="SIGKILL"):
        search(
            "r", [WIDE], trainer=second_rank_dies, parallel="ddp", devices_per_trial=2, retries=0
        )


def test_a_deepspeed_config_fixes_settings_or_leaves_them_to_the_recipe():
    def recipe(**changes):
        return DeepSpeedSettings(config=HF_STYLE | changes).recipe(ranks=4)

    fixed = {"train.optimizer": "adamw", "train.schedule": "constant", "train.accumulate": 2}
    assert recipe() == fixed
    assert recipe(train_micro_batch_size_per_gpu=8, bf16={"enabled": True}) == fixed | {
        "train.batch_size": 64,
        "train.precision": "bf16",
    }
    with pytest.raises(UsageError, match="Choose from: adam"):
        recipe(optimizer={"type": "Lamb"})
    with pytest.raises(UsageError, match="warmup_num_steps"):
        recipe(scheduler={"type": "WarmupLR", "params": {"warmup_num_steps": 100}})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--devices-per-trial 2", "Add --parallel"),
        ("--parallel spmd", "Use --parallel ddp or deepspeed"),
        ("--parallel deepspeed --set train.freeze_alpha=0.3", "Set train.frozen"),
        ("--parallel deepspeed --set deepspeed.config=absent.json", "Cannot read absent.json"),
        ("--parallel deepspeed --set deepspeed.config.train_batch_size=8", "Unknown setting"),
        ('--parallel deepspeed --set deepspeed.config={"train_batch_size":8}', 'Write "auto"'),
        ('--parallel deepspeed --set deepspeed.config={"bf16":{"enabled":"false"}}', "true or"),
        ('--parallel deepspeed --set deepspeed.config={"optimizer":"Adam"}', "Write an object"),
        (
            '--parallel deepspeed --set deepspeed.config={"optimizer":{"params":{"betas":[0,0]}}}',
            "always 0.999",
        ),
    ],
)
def test_what_does_not_fit_together_is_refused(here, flags, message):
    assert message in refused("search", *TINY_FLAGS, *flags.split())
    assert not list(here.iterdir())
