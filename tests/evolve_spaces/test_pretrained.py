"""Published models, as folders of tiny ones with random weights."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import evolve
from commands import refused, run
from evolve.core import DataInfo
from evolve_spaces.pretrained.images import PretrainedSpace
from evolve_spaces.pretrained.network import Preprocessing
from evolve_trainers.freezing.freezer import find_layers
from networks import make
from training import Rig, bert_folder, reviews, timm_folder, vit_folder, weights_of

pytestmark = pytest.mark.slow
EXPERIMENTS = Path(__file__).parents[2] / "experiments" / "fine_tuning"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [timm_folder(folder / "resnet", "test_resnet"), vit_folder(folder / "vit")]


def space_of(models, data=None, **pretrained):
    return make(PretrainedSpace, data or DataInfo(), models=models, pretrained=pretrained)


def test_a_vits_flops_equal_a_count_by_hand():
    space = space_of("timm/vit_small_patch16_224.augreg_in1k", resolutions=224)
    tokens, width = 14 * 14 + 1, 384
    linear, attention = 12 * tokens * width**2, 2 * tokens**2 * width
    by_hand = (tokens - 1) * 3 * 16 * 16 * width + 12 * (linear + attention) + width * 10
    assert space.cost(space.openers()[0]) == {"flops": by_hand, "params": 21_669_514}


def test_a_trial_starts_from_the_published_weights_with_a_new_head(models):
    space = space_of(models, resolutions="16,32")
    for name, head in zip(models, ("fc", "classifier"), strict=True):
        network = space.published({"model": name, "resolution": 16})
        stored = safetensors.torch.load_file(Path(name, "model.safetensors"))
        sums = {float(t.sum()) for t in network.state_dict().values()}
        assert all(float(t.sum()) in sums for n, t in stored.items() if not n.startswith(head))
        assert [len(p) for p in network.get_classifier().parameters()] == [10, 10]
        assert network(torch.zeros(2, 3, 32, 32)).shape == (2, 10)


@pytest.mark.parametrize(("resize", "seen"), [("stretch", slice(None)), ("crop", slice(5, 25))])
def test_images_get_the_models_own_size_and_normalisation(models, resize, seen):
    data = DataInfo(channels=1, height=20, width=30, mean=(100.0,), std=(50.0,), resize=resize)
    network = space_of(models, data, resolutions=32).build({"model": models[1], "resolution": 32})
    pixels = np.random.default_rng(0).uniform(0, 255, (20, 30)).astype(np.float32)
    resized = np.array(Image.fromarray(pixels[:, seen]).resize((32, 32), Image.BILINEAR)) / 255
    expected = np.stack([(resized - m) / s for m, s in [(0.4, 0.1), (0.5, 0.2), (0.6, 0.3)]])
    given = network.preprocessing(torch.from_numpy((pixels - 100) / 50)[None, None])
    np.testing.assert_allclose(given[0], expected, atol=1e-4)


@pytest.mark.parametrize("inherit", [False, True])
def test_each_backbone_gets_a_whole_trial_first_and_inherits_only_if_asked(here, models, inherit):
    done = evolve.search(
        space="pretrained",
        models=models,
        executor="inline",
        trials=6,
        epochs=2,
        strategy="aging",
        data={"limit": 100},
        pretrained={"resolutions": [16, 32], "inherit": inherit},
        evolution={"population": 2},
        early_stopping={"enabled": True, "grace": 1, "dominated_by": 1},
    )
    resnet, vit = done.trials[:2]
    assert [t.genome["model"] for t in (resnet, vit)] == models
    assert [t.genome["train.lr"] for t in (resnet, vit)] == [5e-4, 5e-5]
    assert {(t.state, t.genome["train.frozen"], t.genome["resolution"]) for t in (resnet, vit)} == {
        ("complete", 0, 32)
    }
    assert not [trial.error for trial in done.trials if trial.error]
    heirs = [trial for trial in done.trials if trial.donor is not None]
    assert bool(heirs) == inherit
    assert all(name[-12:] in run("leaderboard", done.folder).out for name in models)
    assert all(t.genome["model"] == done.trials[t.donor].genome["model"] for t in heirs)


def test_a_setting_that_is_given_is_not_searched(tmp_path, models):
    rig = Rig(tmp_path, space="pretrained", models=models[:1], **{"train.lr": 0.001})
    names = [gene.name for gene in rig.plan.problem.genes]
    assert names == [
        "model",
        "resolution",
        "depth",
        "train.weight_decay",
        "train.frozen",
        "train.label_smoothing",
    ]


@pytest.mark.parametrize("number", [0, 1])
def test_the_cache_changes_no_result_of_a_real_backbone(tmp_path, models, number):
    whole = {"resolutions": 16, "min_depth": 1}
    rig = Rig(tmp_path, space="pretrained", models=[models[number]], pretrained=whole)
    recipe = {"train.frozen": 0.25, "train.freeze_alpha": 0.5, "train.optimizer": "sgd"}
    cached, plain = (rig.train(recipe | {"train.cache_frozen": on}) for on in (True, False))
    assert cached.outcome.details["frozen_cached"]
    assert cached.outcome.details["frozen_layers"] > 1
    torch.testing.assert_close(cached.tensors(), plain.tensors())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Cannot load the model 'timm/mobilenetv3_small"),
        (("--models", "resnet188"), "Did you mean 'resnet18'"),
        (("--models", "timm/resnet18.a9_in1k"), "resnet18.a1_in1k"),
        (("--models", "nobody/nothing"), "HF_HOME"),
    ],
)
def test_a_model_that_cannot_be_had_is_explained(here, flags, message):
    assert message in refused("search", "--space", "pretrained", *flags)
    assert not list(here.iterdir())


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("content", [None, b"torn", safetensors.torch.save({"x": torch.ones(1)})])
def test_bad_weights_are_found_before_the_run_starts(here, models, number, content):
    shutil.copytree(models[number], "bad", ignore=shutil.ignore_patterns("*.safetensors"))
    if content:
        Path("bad", "model.safetensors").write_bytes(content)
    flags = ("--models", "bad", "--set", "pretrained.resolutions=32", "--out", "r")
    assert str(here / "bad") in refused("search", "--space", "pretrained", *flags)
    assert not Path("r").exists()


def test_clip_keeps_its_vision_tower_and_only_its_classifier_is_the_head(tmp_path):
    import transformers

    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    tower["num_hidden_layers"] = 1
    config = transformers.CLIPConfig(text_config=tower, vision_config=tower | {"image_size": 32})
    (clip := transformers.CLIPModel(config)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 32}')
    space = space_of(str(tmp_path), resolutions=32)
    network = space.published(space.openers()[0])
    vision = network.backbone.model.vision_model
    torch.testing.assert_close(vision.state_dict(), clip.vision_model.state_dict())
    assert [len(p) for p in network.get_classifier().parameters()] == [10, 10]


def test_a_backbone_that_lists_no_blocks_still_has_layers_to_freeze():
    with torch.device("meta"):
        backbone = timm.create_model("regnety_002")
    assert find_layers(torch.nn.ModuleDict({"backbone": backbone}))[-1] is backbone.s4


def test_inspect_takes_a_models_name_as_its_genome(models):
    flags = ("--genome", models[0], "--set", "pretrained.resolutions=32", "--format", "json")
    shown = json.loads(run("inspect", "--space", "pretrained", *flags).out)
    assert shown["genome"] == {"model": models[0], "resolution": 32}


@pytest.mark.parametrize("name", ["mobilevit_zero2_offload", "bit_ddp"])
def test_the_example_configs_run_with_random_weights(here, name):
    small = ("pretrained.weights=random", "pretrained.resolutions=32", "data.limit=20")
    flags = ("--dataset", "digits", "--epochs", 1, "--batch-size", 8, "--trials", 1, "--out", "r")
    sets = [part for one in small for part in ("--set", one)]
    run("search", "--config", EXPERIMENTS / f"{name}.yaml", "--stream", "cpu", *sets, *flags)
    trial = evolve.load("r").trials[0]
    assert (trial.state, trial.details["devices"]) == ("complete", 2)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    lines = [json.dumps({"text": text, "label": label}) for text, label in reviews()]
    (folder / "reviews.jsonl").write_text("\n".join(lines))
    settings = {"space": "text", "models": bert_folder(folder / "bert"), "trials": 1, "epochs": 12}
    settings |= {"train": {"lr": 0.005, "optimizer": "adamw"}, "pretrained.max_length": 8}
    settings |= {"dataset": folder / "reviews.jsonl", "batch_size": 16, "workers": 1}
    return settings, evolve.search(settings, executor="inline", out=folder / "r")


def test_a_text_search_prints_its_classes_and_splits(here, texts):
    _, done = texts
    sizes = f"{done.data.train_size} train, {done.data.valid_size} validation"
    assert done.data.train_size + done.data.valid_size == len(list(reviews()))
    assert f"Data: {sizes}; 2 classes: no, yes" in run("resume", done.folder, "--trials", 1).err


def test_a_text_model_learns_and_is_exported_with_its_tokenizer(here, texts):
    _, done = texts
    assert done.best.metrics["valid_acc"] == 100
    run("export", done.folder, "--out", "m")
    Path("new.csv").write_text("text\nthe film was good\n=very poor\n")
    lines = run("predict", "m", "new.csv").out.splitlines()
    (here / "new.txt").write_text("good, very\r\n\r\nbad\r\n", encoding="utf-8-sig")
    rows = csv.DictReader(run("predict", "m", "new.txt").out.splitlines())
    assert [row["text"] for row in rows] == ["good, very", "bad"]
    assert [line.split(",")[:2] for line in lines[1:]] == [
        ["the film was good", "yes"],
        ["'=very poor", "no"],
    ]


@pytest.mark.parametrize(
    "where",
    [
        {"stream": "tpu", "parallel": "spmd"},
        {"stream": "cpu", "parallel": "ddp"},
        {"stream": "cpu", "parallel": "deepspeed", "deepspeed.stage": 3},
    ],
    ids=lambda where: where["parallel"],
)
def test_text_trains_alike_on_every_stream_and_parallel_mode(here, monkeypatch, texts, where):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    settings, single = texts
    spread = evolve.search(settings | where, devices_per_trial=2)
    expected, found = (done.trials[0].curves["valid_loss"] for done in (single, spread))
    assert found == pytest.approx(expected, abs=0.02)
    assert weights_of(spread).keys() == weights_of(single).keys()
    assert spread.trials[0].details.get("compiles", 0) < 12  # of 72 steps


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("crop", [False, True])
def test_preprocessing_gives_the_same_for_either_memory_layout(channels, crop):
    preprocessing = Preprocessing((20, 30), 8, "bicubic", [1.0, 2, 3], [0.0, 1, 2], False, crop)
    pixels = torch.rand(2, 20, 30, channels, generator=torch.Generator().manual_seed(0))
    channels_last = pixels.permute(0, 3, 1, 2)
    plain = torch.empty(channels_last.shape).copy_(channels_last)
    assert channels_last.stride(1) == 1 != plain.stride(1)
    torch.testing.assert_close(preprocessing(channels_last), preprocessing(plain))
