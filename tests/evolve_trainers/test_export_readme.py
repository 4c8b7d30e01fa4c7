"""An export says what it takes and gives, and its README's example runs without evolve."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import nn
from torch.utils.data import TensorDataset

import evolve
from commands import refused, run
from training import STAGES, bert_folder, digits_folder, reviews, timm_folder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
INLINE = {"trials": 1, "executor": "inline", "workers": 1, "out": "r", "quiet": True}
BLOCKED = ["evolve", "evolve_trainers", "torch", "onnx", "transformers", "timm"]
FIXTURES = Path(__file__).parents[1] / "fixtures"


def example_in(readme):
    (code,) = re.findall(r"```python\n(.*?)```", Path(readme).read_text("utf-8"), re.S)
    return code


def printed_by_example(readme, more=""):
    """Run a README's example in a process that can import neither evolve nor torch."""
    code = f"import sys; sys.modules.update(dict.fromkeys({BLOCKED}))\n{example_in(readme)}\n{more}"
    return subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()


def check_example_agrees_with_predict(model, inputs):
    (row,) = csv.DictReader(io.StringIO(run("predict", model, inputs).out))
    share = "print(np.exp(logits).max() / np.exp(logits).sum())"
    label, probability = printed_by_example("m.README.md", share)
    assert label == row["label"]
    assert float(probability) == pytest.approx(float(row["probability"]), abs=0.01)


@pytest.mark.parametrize("resize", ["stretch", "crop"])
def test_a_photo_model_states_its_input_and_its_origin(here, resize):
    photos = digits_folder(here / "photos", train=20)
    for path in photos.rglob("*.png"):  # colours, so that the order of the channels matters
        pixels = np.asarray(Image.open(path))[..., None] * [1, 0.5, 0.1]
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    model = Path(timm_folder(here / "tiny-net", "test_resnet"))
    config = json.loads((model / "config.json").read_text())
    config["pretrained_cfg"]["license"] = "cc-by-nc-4.0"
    (model / "config.json").write_text(json.dumps(config))
    settings = {"space": "pretrained", "models": str(model), "pretrained.resolutions": 32}
    settings |= {"dataset": photos, "data.resize": resize, "epochs": 1, "batch_size": 12}
    evolve.export(evolve.search(STAGES | settings, **INLINE), "m.onnx")

    Image.open(photos / "train/one/0.png").resize((30, 20)).save("photo.jpg", quality=100)
    check_example_agrees_with_predict("m.onnx", "photo.jpg")
    metadata = onnxruntime.InferenceSession("m.onnx").get_modelmeta()
    (port,) = json.loads(metadata.custom_metadata_map["inputs"])
    assert (port["name"], port["dtype"], port["shape"]) == (
        "inputs",
        "float32",
        ["batch", 3, 16, 16],
    )
    assert "from 0 to 1" in port["meaning"]
    assert json.loads(metadata.custom_metadata_map["outputs"])[0]["shape"] == ["batch", 3]
    card = json.loads(metadata.custom_metadata_map["evolve"])
    assert card["data"]["mean"] == card["data"]["std"] == []
    assert "blueprint" not in card
    assert metadata.description == Path("m.README.md").read_text("utf-8")

    run("export", "r", "--out", "folder")
    run("export", "r", "--out", "source", "--format", "python")
    exec(example_in("folder/README.md"), {})
    for readme in ("m.README.md", "folder/README.md", "source/README.md"):
        text = Path(readme).read_text("utf-8")
        assert all(
            part in text for part in ("`tiny-net`", "`cc-by-nc-4.0`", "ImageNet", "from 0 to 1")
        )


@pytest.mark.parametrize("pairs", [False, True])
def test_a_text_model_comes_with_its_tokenizer_and_predicts(here, pairs):
    rows = [["the film", *row] if pairs else row for row in reviews()]
    header = ["sentence1", "sentence2"] if pairs else ["text"]
    for name, lines in {
        "reviews.csv": [[*header, "label"], *rows],
        "one.csv": [
            header,
            ["The first text.", "The second text."] if pairs else ["Your text here."],
        ],
    }.items():
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows(lines)
    model = bert_folder(here / "bert")
    Path(model, "README.md").write_text("---\nlicense: mit\n---\n# A model\n")
    settings = {"space": "text", "models": model, "dataset": "reviews.csv", "train.lr": 0.005}
    settings |= {"pretrained.max_length": 12, "epochs": 10, "batch_size": 8, "train.frozen": 0}
    settings |= {"train.head_lr_scale": 1, "train.weight_decay": 0}
    done = evolve.search(settings, quantize=None if pairs else "int8", **INLINE)
    evolve.export(done, "m.onnx")
    evolve.export(done, "folder")

    check_example_agrees_with_predict("m.onnx", "one.csv")
    session = onnxruntime.InferenceSession("m.onnx")
    names = ["input_ids", "attention_mask", *["token_type_ids"] * pairs]
    assert [(p.name, p.shape) for p in session.get_inputs()] == [
        (n, ["batch", "length"]) for n in names
    ]
    in_onnx, in_torch = (
        [
            float(row["p(yes)"])
            for row in csv.DictReader(io.StringIO(run("predict", name, "reviews.csv").out))
        ]
        for name in ("m.onnx", "folder")
    )
    assert np.ptp(in_torch) > 0.3
    assert in_onnx == pytest.approx(in_torch, abs=1e-4 if pairs else 0.1)
    texts = [tuple(row[:2]) if pairs else row[0] for row in rows]
    encoded = Tokenizer.from_file("folder/tokenizer.json").encode_batch([*texts, "good " * 99])
    fields = np.array([[text.ids, text.attention_mask, text.type_ids] for text in encoded])
    assert fields.shape[2] <= 12
    (logits,) = session.run(None, dict(zip(names, fields.transpose(1, 0, 2), strict=False)))
    padded = torch.tensor(logits[:-1]).softmax(dim=1)[:, done.data.classes.index("yes")]
    assert padded.tolist() == pytest.approx(in_torch, abs=1e-4 if pairs else 0.1)
    text = Path("m.README.md").read_text("utf-8")
    assert ("`bert`" in text, "`mit`" in text, "ImageNet" in text) == (True, True, False)
    assert ("MatMulInteger" in {node.op_type for node in onnx.load("m.onnx").graph.node}) != pairs


def linear(genome):
    return nn.Sequential(nn.Linear(3, genome["w"]), nn.Linear(genome["w"], 2))


def test_an_own_model_has_an_example_and_replaces_no_file_of_the_users():
    data = TensorDataset(torch.randn(40, 3), torch.randn(40, 2))
    task = {"build": linear, "genes": {"w": [4]}, "loss": nn.functional.mse_loss, "epochs": 1}
    evolve.search(dataset=data, **task, **INLINE)
    for _ in range(2):  # the second export replaces the first one's README
        run("export", "r", "--out", "m.onnx")
        assert printed_by_example("m.README.md") == ["outputs (1, 2)"]
        Path("m.onnx").unlink()
    assert "licence" not in Path("m.README.md").read_text("utf-8")
    Path("m.README.md").write_text("My notes.")
    assert "m.README.md exists already" in refused("export", "r", "--out", "m.onnx")
    assert not Path("m.onnx").exists()


def test_an_onnx_file_of_the_first_release_predicts_as_its_folder_does():
    shutil.copy(FIXTURES / "onnx-0.1" / "model.onnx", "old.onnx")
    np.savez("digits.npz", x=np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8))
    old, folder = (
        [
            float(row["probability"])
            for row in csv.DictReader(io.StringIO(run("predict", name, "digits.npz").out))
        ]
        for name in ("old.onnx", FIXTURES / "format-1" / "model")
    )
    assert len(old) == 4
    assert old == pytest.approx(folder, abs=1e-4)
