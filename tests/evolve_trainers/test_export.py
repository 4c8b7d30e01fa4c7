import csv
import io
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import evolve
from commands import refused, run
from specimens import save
from training import STAGES, TINY, Dense, digits_folder, timm_folder, vit_folder

pytestmark = pytest.mark.slow
CLASSES = ("-1", "<b>[red]x", "=cmd()")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return digits_folder(tmp_path_factory.mktemp("photos"), CLASSES, train=24, val=15)


def search(photos, **settings):
    base = TINY | {"dataset": photos, "batch_size": 12, "trials": 1, "executor": "inline"}
    return evolve.search(base | settings, out="r", quiet=True)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def accuracy(rows):
    right = [row["label"].lstrip("'") == row["file"].lstrip("'").split("/")[0] for row in rows]
    return 100 * sum(right) / len(rows)


FRESH = """
import sys, numpy, torch, evolve
from pathlib import Path
from PIL import Image
model, files = evolve.load_model("m"), sorted(Path(sys.argv[1]).glob("*/*"))
images = torch.tensor(numpy.stack([Image.open(file) for file in files]))[:, None] / 255
labels = torch.tensor([model.classes.index(file.parent.name) for file in files])
logits = model(images)
print(100 * (logits.argmax(1) == labels).double().mean().item())
print(torch.nn.functional.cross_entropy(logits, labels).item())
"""


@pytest.mark.parametrize("space", ["micro", "macro", "timm", "transformers"])
def test_an_exported_model_scores_as_its_trial_did_and_onnx_agrees(here, photos, space):
    settings = {"space": space}
    if space == "micro":
        settings |= {
            "start_from": ["5,0,0,1, 6,2,2,0,  1,0,8,1, 2,1,5,0"],
            "network.auxiliary": True,
        }
    elif space != "macro":
        model = (
            timm_folder(here / "b", "test_resnet") if space == "timm" else vit_folder(here / "b")
        )
        settings = {"space": "pretrained", "models": model, "pretrained.resolutions": 24}
    metrics = search(photos, **settings).best.metrics
    run("export", "r", "--trial", 0, "--format", "safetensors", "--out", "m")
    run("export", "r", "--out", "m.onnx")
    for needless in ("r", "b"):
        shutil.rmtree(needless, ignore_errors=True)

    printed = subprocess.check_output([sys.executable, "-c", FRESH, photos / "val"], text=True)
    expected = [metrics["valid_acc"], metrics["valid_loss"]]
    assert list(map(float, printed.split())) == pytest.approx(expected, rel=1e-4)
    for name in ("m", "m.onnx"):
        assert accuracy(rows_of(run("predict", name, photos / "val").out)) == pytest.approx(
            expected[0]
        )

    model, session = evolve.load_model("m"), onnxruntime.InferenceSession("m.onnx")
    for count in (1, 5):
        images = torch.rand(count, *model.input_shape, generator=torch.Generator().manual_seed(0))
        (logits,) = session.run(None, {"inputs": images.numpy()})
        np.testing.assert_allclose(logits, model(images).detach(), rtol=1e-3, atol=1e-4)
    assert sys.prefix.encode() not in Path("m.onnx").read_bytes()


def test_predictions_keep_text_as_text_and_survive_a_bad_image(here, photos):
    search(photos)
    run("export", "r", "--out", "m")
    shutil.copytree(photos / "val", "new")
    Path("new/broken.png").write_bytes(b"not a picture")
    assert "broken.png" in refused("predict", "m", "new", "--out", "p.csv")
    rows = rows_of(Path("p.csv").read_text())
    assert len(rows) == 45
    assert {row["file"].split("/")[0] for row in rows} == {"'-1", "<b>[red]x", "'=cmd()"}
    assert {row["label"] for row in rows} <= {"-1", "<b>[red]x", "'=cmd()"}
    for row in rows:
        shares = [float(row[f"p({name})"]) for name in CLASSES]
        assert (sum(shares), max(shares)) == pytest.approx((1, float(row["probability"])), abs=1e-5)


def test_a_model_file_imports_no_code_and_a_damaged_one_is_explained(here, photos):
    search(photos, space=Dense)
    run("export", "r", "--out", "m")
    assert "exists already" in refused("export", "r", "--out", "m")
    assert evolve.load_model("m", space=Dense).classes == CLASSES
    assert len(rows_of(run("predict", "m", photos / "val", "--space", "training:Dense").out)) == 45

    Path("trap.py").write_text("open('sprung', 'w')")
    card = json.loads(Path("m/model.json").read_text())
    for change, message in [
        ({"space": "trap:Space"}, "imports only when told"),
        ({"space": "micro"}, "do not fit"),
        ({"space": "table"}, "has no networks"),
        ({"format": 2}, "Upgrade evolve"),
        ({"data": 3}, "is damaged"),
    ]:
        Path("m/model.json").write_text(json.dumps(card | change))
        assert message in refused("predict", "m", photos / "val")
    assert not Path("sprung").exists()
    assert "no model.json" in refused("predict", "r", photos / "val")
    assert "no file or folder at typo.onnx" in refused("predict", "typo.onnx", photos / "val")


def test_a_trial_without_weights_suggests_retraining(here, photos):
    done = search(photos, trials=3, strategy="random", objectives="valid_loss", epochs=1)
    gone = next(trial.id for trial in done.trials if not trial.blobs)
    assert f"evolve retrain r --trial {gone}" in refused(
        "export", "r", "--trial", gone, "--out", "m"
    )
    assert not Path("m").exists()


@pytest.mark.parametrize("resize", ["stretch", "crop"])
def test_a_loaded_model_answers_for_a_whole_photo_as_predict_does(here, resize):
    rng, photos = np.random.default_rng(0), {}
    for kind, number in np.ndindex(2, 12):
        pixels = rng.uniform(0, 0.3, (24, 60 + number % 3, 1)) + 0.7 * (1 - kind)
        pixels[:, 17:44] += 0.7 * (2 * kind - 1)
        photos[name := f"{kind}/{number}.png"] = (255 * pixels).astype(np.uint8)
        save(Path("data", name), photos[name])
    options = {"dataset": "data", "data.max_size": 16, "data.resize": resize, "batch_size": 8}
    found = evolve.search(STAGES | options, trials=1, epochs=15, executor="inline", out="r")
    evolve.export(found, "m")
    run("export", "r", "--format", "python", "--out", "p")
    rows = rows_of(run("predict", "m", "data").out)
    assert np.ptp([float(row["p(0)"]) for row in rows]) > 0.2
    loaded, written = evolve.load_model("m"), runpy.run_path("p/model.py")["load"]()
    for row in rows:
        photo = torch.tensor(photos[row["file"]]).permute(2, 0, 1)[None]
        outputs = [loaded(given) for given in (photo / 255, photo, photo.repeat(1, 3, 1, 1) / 255)]
        outputs += [written(photo)] if resize == "stretch" else []
        shares = torch.cat(outputs).softmax(dim=1)[:, 0].tolist()
        assert shares == pytest.approx([float(row["p(0)"])] * len(shares), abs=0.01)
    for model in (loaded, written):
        with pytest.raises(ValueError, match="Give count ×"):
            model((photo if (model, resize) == (written, "crop") else photo.transpose(1, 3)) / 255)
