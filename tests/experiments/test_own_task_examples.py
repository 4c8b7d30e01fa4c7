"""The examples of a user's own task, on their real data."""

import importlib
from pathlib import Path

import onnxruntime
import pytest
import torch

import evolve
from commands import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
EXAMPLES = Path(__file__).parents[2] / "experiments" / "examples"
IN_PROCESS = {"executor": "inline", "workers": 1, "cpus_per_trial": 1, "stream": "cpu"}


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def test_the_tabular_mlp_explains_part_of_the_variance_and_its_children_inherit():
    tabular = importlib.import_module("tabular")
    done = tabular.search(trials=8, epochs=3, quiet=True, **IN_PROCESS)
    assert {trial.state for trial in done.trials} <= {"complete", "pruned"}
    assert any(trial.inherited for trial in done.trials)
    final = evolve.retrain(done, [done.best.id], epochs=10, quiet=True, metrics=tabular.METRICS)
    assert min(done.best.metrics["valid_r2"], final.best.metrics["test_r2"]) > 0.25


def test_the_unet_from_a_config_file_to_onnx():
    flags = [f"--set={name}={value}" for name, value in IN_PROCESS.items()]
    flags += ["--trials=2", "--epochs=1", "--max-flops=600k", "--confirm"]
    resolved = run("search", "--config", EXAMPLES / "unet.yaml", *flags, "--dry-run").out
    assert "# Time estimate" in resolved
    Path("resolved.yaml").write_text(resolved)
    said = run("search", "--config", "resolved.yaml", "--out", "r").err
    assert "320 train, 65 validation, 64 test; inputs of shape [1, 16, 16]" in said
    assert all(row["metrics"]["flops"] <= 600_000 for row in evolve.load("r").leaderboard())
    assert "valid_iou" in run("leaderboard", "r").out
    assert "flops" in run("inspect", "r").out
    run("report", "r", "--out", "report.html")
    assert "valid_iou" in Path("report.html").read_text()

    best = evolve.load("r").best.id
    assert "test_iou" in run("retrain", "r", "--trial", best, "--epochs", 8, "--out", "f").out
    run("export", "f", "--out", "m")
    run("export", "f", "--out", "m.onnx")
    unet, score = importlib.import_module("unet"), evolve.load("f").best.metrics["test_iou"]
    images, masks = unet.pictures()["test"].tensors
    logits = evolve.load_model("m", build="unet:build")(images).detach()
    assert float(unet.mean_iou(logits, masks)) == pytest.approx(score)
    assert score > 0.2  # background alone scores 0.05
    (found,) = onnxruntime.InferenceSession("m.onnx").run(["outputs"], {"inputs": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), logits, rtol=1e-3, atol=1e-4)
