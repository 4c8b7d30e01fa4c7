"""Each worked example, on a tiny model of random weights."""

import importlib
import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
COLOURS = ["red", "green", "blue", "black", "white"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "is", "what", "big", *COLOURS]
IN_PROCESS = {"executor": "inline", "quiet": True, "method": "grid"}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments" / "examples")
    return importlib.import_module


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizerFast

    folder = tmp_path_factory.mktemp("bert")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 16}
    config = BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, num_attention_heads=1, **sizes)
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
    return str(folder)


def constants(example, **values):
    """The example's parameters, with these fixed."""
    return example.SWEEP["parameters"] | {name: {"value": value} for name, value in values.items()}


def test_masked_lm_learns(example, bert):
    Path("corpus.txt").write_text("the big cat is red\n\n" * 160)
    module = example("masked_lm")
    parameters = constants(module, lr=1e-2, weight_decay=0, masked_share=0.3)
    run = module.sweep(bert, "corpus.txt", {"length": 8}, parameters=parameters, **IN_PROCESS)

    losses = run.best.curves["valid_loss"]
    assert len(losses) == 4
    assert losses[-1] < 0.8 * losses[0]
    assert (run.folder / "trials/0/model.safetensors").exists()


def test_question_answering_finds_the_spans(example, bert):
    def paragraph(number):
        colour, before = COLOURS[number % 5], "the " + "big " * (number % 3) + "cat is "
        answers = [{"text": colour, "answer_start": len(before)}]
        return {"context": before + colour, "qas": [{"question": "what is", "answers": answers}]}

    paragraphs = [paragraph(number) for number in range(60)]
    paragraphs[-1]["qas"].append({"question": "what", "answers": [], "is_impossible": True})
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    module = example("question_answering")
    parameters = constants(module, lr=1e-2, batch_size=8)
    run = module.sweep(bert, "squad.json", {"length": 14}, parameters=parameters, **IN_PROCESS)

    assert run.best.metrics["span_f1"] == 100


def test_detr_gives_the_backbone_its_own_rate(example):
    from PIL import Image
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    backbone = ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic", out_features=["stage1"]
    )
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    both = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    config = DetrConfig(backbone_config=backbone, d_model=32, num_queries=3, num_labels=1, **both)
    DetrForObjectDetection(config).save_pretrained("detr")
    DetrImageProcessor(size={"shortest_edge": 16, "longest_edge": 16}).save_pretrained("detr")
    coco = {"categories": [{"id": 7}], "images": [], "annotations": []}
    for number in range(5):
        Image.new("RGB", (20, 20), COLOURS[number]).save(f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png"})
        box = {"image_id": number, "category_id": 7, "bbox": [2, 2, 8, 8], "area": 64}
        coco["annotations"].append(box)
    Path("coco.json").write_text(json.dumps(coco))
    module = example("detr")
    parameters = constants(module, lr=1e-3)
    parameters["backbone_lr"] = {"value": 1e-5, "when": {"backbone": "tuned"}}
    run = module.sweep("detr", "coco.json", {"epochs": 1}, parameters=parameters, **IN_PROCESS)

    start = load_file("detr/model.safetensors")
    for trial, backbone_lr in zip(run.trials, (0, 1e-5), strict=True):
        end = load_file(run.folder / f"trials/{trial.id}/model.safetensors")
        moved = {name: (end[name] - start[name]).abs().max().item() for name in start}
        # Adam's first step is as long as its learning rate.
        in_backbone = max(step for name, step in moved.items() if "backbone" in name)
        assert in_backbone == pytest.approx(backbone_lr, rel=0.05)
        assert max(moved.values()) == pytest.approx(1e-3, rel=0.05)


def test_gan_continues_both_optimisers_on_the_xla_stream(example, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    settings = {"stream": "tpu", "workers": 1, "trials": 3, "evolution": {"population": 2}}
    run = example("gan").sweep({"steps": 6, "width": 8}, keep_blobs="all", quiet=True, **settings)

    assert [trial.details["device"] for trial in run.trials] == ["xla:CPU"] * 3
    assert run.trials[0].details["compiles"] >= 2
    _, _, *optimisers = run.checkpoint(2)
    assert [int(saved["state"][0]["step"]) for saved in optimisers] == [12, 12]
    rates = [run.trials[2].genome[name] for name in ("generator_lr", "critic_lr")]
    assert [saved["param_groups"][0]["lr"] for saved in optimisers] == rates


def test_the_transformer_learns_along_its_lineages(example):
    run = example("char_transformer").sweep(
        steps=8, trials=8, max_flops="500k", executor="inline", quiet=True
    )
    children = [trial for trial in run.trials if trial.donor is not None]
    assert [trial.details["transfer"] for trial in children] == ["traced"] * 4
    assert run.best in children
    assert run.best.metrics["val_loss"] < 3.4  # guessing scores 4.85
