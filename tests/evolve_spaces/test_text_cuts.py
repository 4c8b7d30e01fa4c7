"""Text models that are cut short and read fewer tokens, and their search to a deadline."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import evolve
from commands import run
from evolve.core import Budget, DataInfo
from evolve.errors import UsageError
from evolve.runs.migrations import migrate_settings
from evolve.settings import Settings
from evolve_spaces.pretrained.text import TextSpace
from networks import make
from training import WORDS, Rig, bert_folder, reviews

pytestmark = pytest.mark.slow
CUT = {"min_depth": 0.1, "max_length": 8, "lengths": [4, 64]}
SIZES = {"vocab_size": 16, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}


def model_folder(folder, kind, **more):
    """A model of this type with random weights, and the tokenizer of `bert_folder`."""
    bert_folder(folder)
    more |= {"intermediate_size": 32, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **SIZES, **more)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def space_of(model, **pretrained):
    return make(TextSpace, DataInfo(), models=model, pretrained=CUT | pretrained)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "mpnet", "gpt2"])
def test_a_cut_text_model_has_its_stated_cost_and_ignores_padding(tmp_path, kind):
    space = space_of(model_folder(tmp_path, kind))
    assert {(g["length"], g["depth"]) for g in space.genomes()} == {
        (length, depth) for length in (4, 8) for depth in (1, 2, 3)
    }
    for genome in space.genomes():
        network = space.build(genome).eval()
        encoded = network.encode(["the film was very very very very good", "bad"])
        assert encoded.shape == (2, genome["length"], 2)
        torch.testing.assert_close(network(encoded)[1:], network(encoded[1:, :3]))
        network.model.set_attn_implementation("eager")  # whose products torch counts
        with FlopCounterMode(display=False) as counter:
            network(encoded[:1])
        params = sum(parameter.numel() for parameter in network.parameters())
        assert space.cost(genome) == {"flops": counter.get_total_flops() // 2, "params": params}


def test_a_text_model_whose_layers_share_weights_stays_whole(tmp_path):
    space = space_of(model_folder(tmp_path, "albert"))
    assert [gene.name for gene in space.genes] == ["model", "length"]
    assert len(space.build(space.openers()[0]).heads()) == 1


@pytest.mark.parametrize(("kind", "deadline"), [("gpt2", True), ("gpt2", False), ("t5", True)])
def test_a_model_that_looks_at_its_tokens_is_searched_and_exported(here, settings, kind, deadline):
    # T5 classifies by the token that ends a text, which in this vocabulary is number 3.
    ends = {"eos_token_id": 3, "decoder_start_token_id": 0, "d_ff": 32, "d_kv": 8}
    settings |= {"models": model_folder(here / kind, kind, **ends), "executor": "inline"}
    settings |= {} if deadline else {"time": None, "epochs": 1}
    done = evolve.search(settings, trials=2, workers=1, out="r")
    assert [trial.state for trial in done.trials] == ["complete"] * 2
    assert done.best.metrics["flops"] > 0
    Path("new.csv").write_text("text\nthe film was good\nvery poor\n")
    answers = []
    for name in ("model", "model.onnx"):
        run("export", "r", "--out", name)
        lines = run("predict", name, "new.csv").out.splitlines()[1:]
        answers.append([float(line.split(",")[-1]) for line in lines])
    assert answers[0] == pytest.approx(answers[1], abs=1e-3)


def test_a_text_model_that_cannot_run_is_refused(tmp_path):
    folder = model_folder(tmp_path, "t5", eos_token_id=15, decoder_start_token_id=0)
    with pytest.raises(UsageError, match="fails on a text"):
        space_of(folder)


def test_a_stored_text_run_gains_no_genes_from_settings_that_did_nothing(tmp_path):
    pretrained = {"min_depth": 0.5, "resolutions": [32], "max_length": 8}
    stored = {"space": "text", "models": [bert_folder(tmp_path)], "pretrained": pretrained}
    settings = Settings.model_validate(migrate_settings(stored, {"channels": 0}))
    space = evolve.settings.components.make_space(settings, DataInfo())
    assert space.openers() == [{"model": str(tmp_path)}]
    assert "model.classifier.weight" in space.build(space.openers()[0]).state_dict()


@pytest.fixture
def settings(here):
    lines = [json.dumps({"text": text, "label": label}) for text, label in reviews()]
    Path("reviews.jsonl").write_text("\n".join(lines))
    settings = {"space": "text", "models": model_folder(here / "m", "bert"), "time": "1h"}
    settings |= {"pretrained.max_length": 8, "pretrained.lengths": [4], "data.min_valid": 0}
    return settings | {"dataset": "reviews.jsonl", "stream": "cpu", "train.precision": "fp32"}


def test_one_pass_over_texts_scores_each_depth_as_its_own_network_would(here, settings):
    rig = Rig(here, base=settings)
    rig.genome, factory = rig.plan.problem.space.openers()[0], rig.trainer.factory
    details = rig.train(budget=Budget(0)).outcome.details
    assert (details["token_counts"][0], details["token_counts"][-1]) == (3, 7)
    assert list(details["probes"]) == ["1", "2"]
    for depth, score in details["probes"].items():
        cut = rig.train({"depth": int(depth)}, budget=Budget(0))
        model = factory.network(cut.job.genome, 0)
        model.load_state_dict(cut.tensors())
        scores = factory.start(model, factory.recipe({}), 0).evaluate()
        assert scores["valid_acc"] == pytest.approx(score, abs=1e-2)
        assert scores["valid_loss"] == pytest.approx(cut.outcome.metrics["valid_loss"], abs=1e-3)


def test_a_batch_holds_texts_of_similar_length_and_an_epoch_holds_each_once(here, settings):
    rig = Rig(here, base=settings, batch_size=8)
    factory = rig.trainer.factory
    task = factory.bound(factory.task, factory.network(rig.plan.problem.space.openers()[0], 0))
    draws = task.train_draws(recipe := factory.recipe({}), 0)
    assert len(draws.unique()) == draws.numel() == len(task.fold.train) // 8 * 8
    tokens = [fetched[1][..., 0] for fetched in task.fetch(draws, recipe)]
    assert max(int((batch < 0).sum(dim=1).max()) for batch in tokens) <= 1
    assert [batch.shape[1] for batch in tokens] != sorted(batch.shape[1] for batch in tokens)


def test_a_text_search_under_a_limit_exports_a_cut_model_that_learnt_from_more(here, settings):
    more = [f"{a} {b} {a} {b} {c}" for a in WORDS[4:] for b in WORDS[4:] for c in WORDS[:4]]
    Path("more.txt").write_text("\n".join(more))
    settings |= {"unlabeled": "more.txt", "max_flops": "20k", "executor": "inline", "workers": 1}
    done = evolve.search(settings, trials=4, out="r")
    assert done.settings.preset == "screening-text"
    assert done.trials[0].over_limit and done.best.metrics["flops"] <= 20e3
    assert any(trial.details.get("pseudo_labels_used") for trial in done.trials)
    assert done.best.metrics["valid_acc"] > 90
    run("export", "r", "--out", "model")
    Path("new.csv").write_text("text\nthe film was good\nvery poor\n")
    lines = run("predict", "model", "new.csv").out.splitlines()[1:]
    assert [line.split(",")[1] for line in lines] == ["yes", "no"]
