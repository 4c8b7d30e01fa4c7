"""Cutting timm's models after a block, and the models that are searched when none is named."""

import json

import huggingface_hub.constants
import pytest
import torch

import evolve
from commands import refused, run
from evolve.core import DataInfo
from evolve.core.problem import Problem
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve_spaces.module import count_cost
from evolve_spaces.pretrained.images import PretrainedSpace
from evolve_trainers.weights import inherit
from networks import make
from training import timm_folder, vit_folder

pytestmark = pytest.mark.slow
BLOCKS = {
    "resnet18.a1_in1k": 8,
    "mobilenetv3_small_100.lamb_in1k": 12,
    "test_efficientnet.r160_in1k": 5,
    "test_convnext.r160_in1k": 9,
    "test_vit.r160_in1k": 6,
    "regnetx_002.pycls_in1k": 13,
}


def space_of(models, **more):
    pretrained = {"resolutions": [32, 64], "min_depth": 0.01, "weights": "random"} | more
    return make(PretrainedSpace, DataInfo(), models=models, pretrained=pretrained)


@pytest.mark.parametrize(("model", "blocks"), BLOCKS.items())
def test_a_cut_model_reads_what_its_block_gave_in_the_whole_and_costs_as_told(model, blocks):
    space, images = space_of(model, resolutions=64), torch.randn(2, 3, 32, 32)
    genome = space.openers()[0]
    assert genome["depth"] == blocks
    whole, given = space.build(genome).eval(), {}
    assert list(whole.cuts()) == list(range(1, blocks))
    for depth, block in whole.cuts().items():
        block.register_forward_hook(lambda _, __, out, d=depth: given.update({d: whole.pool(out)}))
    whole(images)
    for depth in (1, blocks // 2, blocks - 1):
        child = genome | {"depth": depth}
        network = space.build(child).eval()
        inherit(network, whole.state_dict(), space.transfer(genome, child))
        torch.testing.assert_close(network(images), network.head(given[depth]))
        network.preprocessing = torch.nn.Identity()
        assert count_cost(network.to("meta"), (3, 64, 64)) == space.cost(child)


def test_a_transformer_inherits_all_but_its_positions_at_another_resolution():
    space = space_of("test_vit.r160_in1k", inherit=True)
    donor = {"model": "test_vit.r160_in1k", "resolution": 64, "depth": 6}
    child = donor | {"resolution": 32, "depth": 3}
    fresh = space.build(child).state_dict().keys() - space.transfer(donor, child).copies.keys()
    assert fresh == {"backbone.pos_embed", "head.weight", "head.bias"}
    assert space.coverage(donor, child) > 0.9 > space.coverage(child, donor)


def test_a_genome_without_a_depth_is_the_whole_model_and_only_timms_have_one(tmp_path):
    models = ["resnet18.a1_in1k", vit_folder(tmp_path)]
    problem = Problem(space_of(models, min_depth=0.5))
    resnet, vit = (problem.parse(json.dumps({"model": m, "resolution": 32})) for m in models)
    assert (resnet["depth"], "depth" in vit) == (8, False)
    assert {genome.get("depth") for genome in problem.genomes()} == {4, 5, 6, 7, 8, None}


def test_a_named_strategy_keeps_its_genes(tmp_path):
    def genes(**given):
        given |= {"space": "pretrained", "models": [timm_folder(tmp_path, "test_resnet")]}
        return {gene.name for gene in make_plan(Overrides().add(given)).problem.genes}

    assert genes() - genes(strategy="nsga2") == {"depth"}


def test_a_usual_model_that_cannot_be_had_is_named_and_left_out(here, monkeypatch, caplog):
    cache = here / "hub" / "models--timm--resnet18.a1_in1k"
    timm_folder(cache / "snapshots" / ("0" * 40), "resnet18")
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(here / "hub"))
    small = ("--set", "pretrained.resolutions=32", "--set", "data.limit=40", "--epochs", 1)
    run(
        "search",
        "--space",
        "pretrained",
        *small,
        "--trials",
        1,
        "--executor",
        "inline",
        "--out",
        "r",
    )
    assert evolve.load("r").settings.models == ("timm/resnet18.a1_in1k",)
    assert caplog.text.count("cannot be downloaded, and is left out") == 4
    assert "timm/efficientnet_b0.ra_in1k" in caplog.text


def test_text_still_needs_its_models(here):
    (here / "t.csv").write_text("text,label\n" + "".join(f"w{n},{n % 2}\n" for n in range(20)))
    assert "needs models" in refused("search", "--space", "text", "--dataset", "t.csv")
