"""A network with every part of the stages space, through each way of running one."""

import numpy as np
import onnxruntime
import pytest
import torch

import evolve
from commands import run
from tape import Tape
from training import STAGES, Rig, weights_of


def stage(number, **genes):
    return {f"stage{number}.{name}": value for name, value in genes.items()}


EVERY_PART = {
    "resolution": 20,
    "stem_stride": 1,
    "width": 8,
    "stages": 4,
    **stage(1, depth=1, block="fused", kernel=3, expansion=2),
    **stage(2, depth=1, block="plain", kernel=3, widen=1, downsample="stride"),
    **stage(3, depth=2, block="residual", kernel=3, widen=2, downsample="pool"),
    **stage(4, depth=2, block="inverted", kernel=5, widen=1, downsample="pool", expansion=2),
}


@pytest.fixture
def settings(here):
    """The images are averaged and then interpolated, and the maps have odd sides."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (120, 45, 47, 3), dtype=np.uint8)
    np.savez("noise.npz", x_train=pixels, y_train=np.arange(120) % 3)
    return STAGES | {"dataset": "noise.npz", "train.lr": 0.005, "train.precision": "fp32"}


def search(settings, out, **more):
    only = {"start_from": [EVERY_PART], "trials": 1, "workers": 1, "keep_blobs": "all"}
    return evolve.search(settings | only | more, out=out, quiet=True)


def test_its_step_is_captured(here, settings):
    rig = Rig(here, base=settings, epochs=3)
    rig.genome = EVERY_PART
    eager = rig.train()
    rig.trainer.factory.device.capture = Tape
    replayed = rig.train()
    assert replayed.outcome.details["step"] == "captured"
    torch.testing.assert_close(replayed.tensors(), eager.tensors(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.xla
def test_xla_gives_the_cpus_losses(settings, monkeypatch):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    cpu, xla = search(settings, "cpu", executor="inline"), search(settings, "xla", stream="tpu")
    assert 0 < xla.best.details["compiles"] <= 3
    for name in ("train_loss", "valid_loss"):
        assert xla.best.curves[name] == pytest.approx(cpu.best.curves[name], rel=0.01)
    torch.testing.assert_close(weights_of(xla), weights_of(cpu), rtol=0.02, atol=0.01)


@pytest.mark.slow
def test_its_exports_take_the_datas_own_size_and_agree(settings):
    trained = weights_of(search(settings, "r", executor="inline"))
    run("export", "r", "--format", "safetensors", "--out", "m")
    run("export", "r", "--out", "m.onnx")
    model, session = evolve.load_model("m"), onnxruntime.InferenceSession("m.onnx")
    torch.testing.assert_close(dict(model.network.state_dict()), trained)
    images = torch.rand(5, 3, 45, 47, generator=torch.Generator().manual_seed(0))
    (logits,) = session.run(None, {"inputs": images.numpy()})
    np.testing.assert_allclose(logits, model(images).detach(), rtol=1e-3, atol=1e-5)
