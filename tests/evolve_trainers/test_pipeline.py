"""Trials on an elastic pipeline, against one device."""

import itertools
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers

import evolve
from cluster import ray_cluster
from commands import refused
from evolve.core import Start
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve_trainers.parallel.pipeline.check import check_chain
from evolve_trainers.parallel.pipeline.layout import Planner, balanced, lengths
from evolve_trainers.trainer import NetworkTrainer
from training import Rig, bert_folder, reviews, timm_folder, weights_of

COMMON = {"stream": "cpu", "cpus_per_trial": 1, "workers": 1, "keep_blobs": "all"}
IMAGES = COMMON | {
    "space": "pretrained",
    "dataset": "digits",
    "data.limit": 113,
    "pretrained.resolutions": 32,
    "train.crop": 0,
    "train.flip": False,
    "train.grad_clip": 0.5,
}


def small_vit(folder):
    sizes = {"depth": 8, "embed_dim": 24, "num_heads": 2, "patch_size": 8, "img_size": 32}
    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", **sizes)
    timm.models.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    return str(folder)


def search(out, settings, seeds, **more):
    done = evolve.search(
        settings | more, strategy="random", start_from=seeds, trials=len(seeds), out=out
    )
    assert [trial.error for trial in done.trials] == [None] * len(seeds), done.trials[-1].log
    return done


def assert_alike(first, second, trial=0):
    one, other = first.trials[trial], second.trials[trial]
    for curve in ("train_loss", "valid_loss", "valid_acc"):
        assert other.curves[curve] == pytest.approx(one.curves[curve], rel=1e-4)
    expected, found = weights_of(first, trial), weights_of(second, trial)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def shapes(trial):
    layouts = ((one["stages"], one["replicas"]) for one in trial.details["layouts"])
    return [shape for shape, _ in itertools.groupby(layouts)]


class KilledOnce(NetworkTrainer):
    """In the second trial, a rank is killed one step after the pipeline has first halved."""

    def train(self, job, context):
        start, save = self.factory.start, context.save_checkpoint

        def started(*arguments):
            training = start(*arguments)
            step = training.step
            type(context).checkpoint_due = property(lambda _: training.engine.replicas == 2)

            def stepped():
                if training.engine.replicas == 2 and training.progress.step % 3 == 1:
                    context.flush()
                    self.factory.group.any(True)
                    if context.placement.rank == 3:
                        os.kill(os.getpid(), signal.SIGKILL)
                step()

            training.step = stepped
            return training

        def saved(content):
            if context.placement.rank == 0:
                Path("checkpoint").write_bytes(content)
                Path("seed").write_text(str(job.seed))
            save(content)

        if job.trial == 1 and job.checkpoint is None:
            self.factory.start, context.save_checkpoint = started, saved
        return super().train(job, context)


@pytest.mark.slow
def test_four_stages_become_four_replicas_and_end_as_one_device_does_even_if_killed(here):
    model = small_vit(here / "vit")
    recipes = [("sgd", 0.02, 2), ("adamw", 3e-4, 1)]
    names = ("train.optimizer", "train.lr", "train.accumulate")
    genome = {"model": model, "resolution": 32, "train.frozen": 0.0, "train.label_smoothing": 0.1}
    genome |= {"train.weight_decay": 0.01}
    seeds = [genome | dict(zip(names, recipe, strict=True)) for recipe in recipes]
    # Neither 27 examples nor the 23 that validate divide among stages, replicas or passes.
    settings = IMAGES | {"models": model, "batch_size": 27, "epochs": 7, "train.freeze_alpha": 0.4}
    settings |= {"genes.train.optimizer": ["sgd", "adamw"], "genes.train.accumulate": [1, 2]}
    settings |= {"genes.train.lr": [0.02, 3e-4]}
    one = search("one", settings, seeds, executor="inline")
    spread = {"parallel": "pipeline", "devices_per_trial": 4}
    four = search("four", settings, seeds, trainer=KilledOnce, **spread)
    for trial in four.trials:
        assert shapes(trial) == [(4, 1), (2, 2), (1, 4)]
        assert len(trial.details["layouts"]) == 7
        assert trial.details["frozen_cached"]
        assert_alike(one, four, trial.id)

    assert [trial.losses for trial in four.trials] == [0, 1]

    expected = weights_of(one, 1)
    whole = 3 * sum(tensor.nbytes for tensor in expected.values())
    held = four.trials[1].details["layouts"][0]["state_bytes"]
    assert sum(held) == pytest.approx(whole, rel=0.01)
    assert max(held) < 0.33 * whole

    rig, parent = Rig(four.folder, base=settings, strategy="random"), four.trials[1]
    checkpoint = rig.setup.store.put("c", Path("checkpoint").read_bytes())
    resumed = rig.train(parent.genome, seed=int(Path("seed").read_text()), checkpoint=checkpoint)
    assert len(resumed.reports) < 7
    torch.testing.assert_close(resumed.tensors(), expected, rtol=1e-3, atol=1e-4)
    child = rig.train(parent.genome, start=Start(1, parent.genome, parent.blobs))
    assert child.outcome.inherited == 1


@pytest.mark.slow
def test_batch_norms_see_micro_batches_and_are_shared_among_replicas(here):
    model = timm_folder(here / "resnet", "test_resnet")
    settings = IMAGES | {"models": model, "batch_size": 30, "epochs": 2, "train.optimizer": "muon"}
    genome = {"model": model, "resolution": 32, "train.lr": 1e-5, "train.weight_decay": 0.01}
    seeds = [genome | {"train.label_smoothing": 0.0, "train.frozen": f} for f in (0.0, 1.0)]
    settings |= {"genes.train.accumulate": [1, 2]}
    passes = [seeds[0] | {"train.accumulate": 2}, seeds[1] | {"train.accumulate": 1}]
    one = search("one", settings, passes, executor="inline")
    seeds = [seed | {"train.accumulate": 1} for seed in seeds]
    two = search("two", settings, seeds, parallel="pipeline", devices_per_trial=2)
    assert [shapes(trial) for trial in two.trials] == [[(2, 1)], [(1, 2)]]
    for trial in (0, 1):
        assert_alike(one, two, trial)


@pytest.mark.slow
@pytest.mark.ray
def test_a_text_encoder_keeps_its_masks_on_stages_that_are_on_two_ray_nodes(here):
    lines = [json.dumps({"text": text, "label": label}) for text, label in reviews(60)]
    Path("reviews.jsonl").write_text("\n".join(lines))
    model = bert_folder(here / "bert")
    settings = COMMON | {"space": "text", "models": model, "dataset": "reviews.jsonl", "epochs": 2}
    settings |= {"pretrained.max_length": 8, "batch_size": 16, "train.optimizer": "sgd"}
    settings |= {"genes.train.lr": [0.05, 0.1]}
    seeds = [{"model": model, "train.lr": 0.1, "train.weight_decay": 0.01, "train.frozen": 0.0}]
    one = search("one", settings, seeds, executor="inline")
    spread = {"parallel": "pipeline", "devices_per_trial": 2, "pipeline.micro_batches": 3}
    with ray_cluster(here / "cluster", CPU=1) as cluster:
        cluster.add("second", CPU=1)
        two = search("two", settings | spread, seeds, ray_address=cluster.address)
    assert_alike(one, two)
    assert [layout["micro_batches"] for layout in two.trials[0].details["layouts"]] == [3, 3]


@pytest.mark.parametrize(
    "name", ["test_vit", "test_convnext", "test_efficientnet", "test_nfnet", "test_byobnet"]
)
def test_timms_families_can_be_cut_after_every_layer(name):
    model = timm.create_model(name).eval()
    check_chain(model, torch.rand(2, *model.pretrained_cfg["input_size"]))
    assert next(model.parameters()).isnan().all()


def test_a_model_whose_layers_share_weights_is_refused(here):
    folder = bert_folder(here / "albert")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    transformers.AlbertConfig(vocab_size=16, embedding_size=8, **sizes).save_pretrained(folder)
    Path("a.csv").write_text("text,label\n" + "".join(f"{t},{n}\n" for t, n in reviews()))
    flags = ("--space", "text", "--models", folder, "--dataset", "a.csv", "--stream", "cpu")
    assert "cannot cut" in refused("search", *flags, "--parallel", "pipeline", "--out", "r")
    assert not Path("r").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--space micro", "only the models of --space pretrained"),
        ("--set train.precision=fp16", "Use bf16 or fp32"),
        ("--set train.compile=true", "train.compile does not work"),
        ("--set pipeline.micro_batches=1", "must be from 2"),
        ("--set pipeline.micro_batches=17", "to 16"),
        ("--batch-size 3", "Raise --batch-size"),
        ("--parallel ddp --set pipeline.elastic=false", "needs --parallel pipeline"),
    ],
)
def test_what_a_pipeline_cannot_do_is_refused(here, flags, message):
    base = "--space pretrained --stream cpu --parallel pipeline --devices-per-trial 2"
    assert message in refused("search", *base.split(), *flags.split())
    assert not list(here.iterdir())


def test_no_other_cuts_give_a_lighter_heaviest_stage():
    rng = np.random.default_rng(0)
    for _ in range(100):
        costs, frozen, stages = rng.random(9).tolist(), rng.integers(5), rng.integers(1, 5)
        layout = balanced(costs, stages, frozen)
        assert [segment for span in layout.spans for segment in span] == list(range(9))
        assert layout.stages == stages and layout.spans[0].stop > frozen
        best = min(
            max(sum(costs[a:b]) for a, b in itertools.pairwise((0, *cuts, 9)))
            for cuts in itertools.combinations(range(frozen + 1, 9), stages - 1)
        )
        assert max(sum(costs[n] for n in span) for span in layout.spans) == pytest.approx(best)


def test_a_pipeline_halves_once_no_stage_would_be_heavier_than_at_the_start():
    planner = Planner([1] * 12 + [0], [1] * 12 + [0], ranks=2)
    limit = planner.longest(0).heaviest
    assert [planner.shortest(frozen, limit).stages for frozen in (0, 7, 8)] == [2, 2, 1]
    assert planner.longest(8).spans == (range(9), range(9, 13))
    assert (lengths(8), lengths(6)) == ([8, 4, 2, 1], [6, 3, 1])


def test_a_run_may_be_resumed_under_another_layout():
    stored = make_plan(
        Overrides().add({"stream": "cpu", "parallel": "ddp", "devices_per_trial": 2})
    )
    alone = Overrides().add({"parallel": None, "devices_per_trial": 1})
    assert make_plan(alone, stored.settings).settings.ranks == 1
