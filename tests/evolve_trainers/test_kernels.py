"""The GPU's kernels, run in Triton's interpreter and compiled for an H100. Neither needs a GPU."""

import copy
import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from evolve_trainers.augmentation import Augmentation
from evolve_trainers.devices import Device
from evolve_trainers.kernels import Kernels
from evolve_trainers.kernels.fusing import NAMES
from training import Dense, Rig

pytestmark = [pytest.mark.triton, pytest.mark.slow, pytest.mark.xdist_group("kernels")]

CPU = torch.device("cpu")
SHORT = {"stream": "cpu", "data.limit": 16, "batch_size": 4, "epochs": 1, "train.lr": 0.02}
"""Three steps."""
AUGMENTED = {"crop": 1, "flip": True, "cutout": 2}


@pytest.fixture(scope="module")
def checked():
    """The kernels in fp32, since the interpreter cannot multiply matrices in bf16."""
    return Kernels.checked(CPU, torch.float32)


@pytest.fixture
def counted(checked):
    """The kernels, and a count of the calls to each."""
    calls = Counter()

    def counting(name):
        def call(*arguments):
            calls[name] += 1
            return checked.working[name](*arguments)

        return call

    return Kernels(torch.float32, {name: counting(name) for name in NAMES}), calls


def assert_same_pass(kernels, plain, x):
    """A fused copy of the module gives the same output, gradients and buffers."""
    fused, results = copy.deepcopy(plain), []
    kernels.fuse(fused)
    for module in (plain, fused):
        y = module(leaf := x.clone().requires_grad_(x.shape[1] >= 8))
        y.backward(torch.randn(y.shape, generator=torch.Generator().manual_seed(0)))
        results.append([y, leaf.grad, [p.grad for p in module.parameters()], module.state_dict()])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_every_kernel_passes_its_check_against_torch(checked):
    assert (tuple(checked.working), checked.failures) == (NAMES, {})


@settings(max_examples=10)
@given(
    st.tuples(st.integers(2, 3), st.sampled_from([8, 40]), st.integers(1, 9), st.integers(1, 9)),
    st.sampled_from([3, 5]),
    st.integers(1, 2),
    st.integers(1, 2),
)
def test_fused_layers_equal_plain_ones_on_maps_of_any_shape(checked, shape, side, stride, dilation):
    torch.manual_seed(0)
    channels, padding = shape[1], side // 2 * dilation
    layers = nn.Sequential(
        nn.Conv2d(channels, channels, side, stride, padding, dilation, channels, bias=False),
        nn.AvgPool2d(3, 3 - stride, 1, count_include_pad=False),
        nn.Conv2d(channels, 16, side, 1, side // 2, bias=False),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.BatchNorm2d(16, eps=0.1),
        nn.ReLU(),
    )
    assert_same_pass(checked, layers, torch.randn(shape))


def test_sums_over_more_pixels_than_the_programs_take_at_once(checked, monkeypatch):
    monkeypatch.setattr("evolve_trainers.kernels.norm.PROGRAMS", 2)
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(3, 8, 3, 1, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.Conv2d(8, 8, 3, 1, 1, groups=8, bias=False),
    )
    assert_same_pass(checked, layers, torch.randn(3, 3, 20, 19))


@settings(max_examples=10)
@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(0, 3), st.booleans(), st.integers(0, 5))
def test_the_augmenting_kernel_gives_the_cpus_batch(checked, shape, crop, flip, cutout):
    rng, augmentation = np.random.default_rng(0), Augmentation(crop, flip, cutout)
    pixels = torch.from_numpy(rng.integers(0, 256, (5, *shape), np.uint8))
    lines = torch.from_numpy(augmentation.draw(rng.integers(0, 5, 7), *shape[:2], rng))
    scale = torch.from_numpy(rng.uniform(50, 150, (2, shape[2]))).float()
    expected = augmentation.apply(pixels[lines[:, 0]], lines, *scale)
    torch.testing.assert_close(checked.augmented(pixels, lines, *scale, cutout), expected)


def frozen_norm():
    return nn.BatchNorm2d(8).eval()


def shared_norm():
    norm = nn.BatchNorm2d(8)
    vars(norm)["forward"] = torch.neg
    return norm


@pytest.mark.parametrize(
    ("channels", "layer"),
    [
        (12, lambda: nn.BatchNorm2d(12)),
        (8, frozen_norm),
        (8, shared_norm),
        (8, lambda: nn.BatchNorm2d(8, momentum=None)),
        (12, lambda: nn.Conv2d(12, 12, 3, 1, 1, groups=12, bias=False)),
        (8, lambda: nn.Conv2d(8, 8, 3, 1, 0, groups=8, bias=False)),
        (8, lambda: nn.Conv2d(8, 8, 3, 1, 1)),
        (8, lambda: nn.Conv2d(8, 8, 3, 2, 1, bias=False)),
        (8, lambda: nn.Conv2d(8, 8, (1, 7), 1, (0, 3), bias=False)),
        (12, lambda: nn.Conv2d(12, 8, 3, 1, 1, bias=False)),
        (64, lambda: nn.Conv2d(64, 8, 3, 1, 1, bias=False)),
        (8, lambda: nn.AvgPool2d(3, 1, 1)),
    ],
)
def test_a_layer_that_no_kernel_covers_takes_torchs_operator(counted, channels, layer):
    kernels, calls = counted
    assert_same_pass(kernels, nn.Sequential(layer()), torch.randn(2, channels, 5, 5))
    assert not calls


def test_maps_too_large_for_32_bit_offsets_take_torchs_operators(counted):
    kernels, calls = counted
    with torch.device("meta"):
        convolutions = [nn.Conv2d(8, 8, 3, 1, 1, groups=groups, bias=False) for groups in (1, 8)]
        kernels.fuse(layers := nn.Sequential(*convolutions, nn.BatchNorm2d(8)))
        assert layers(torch.empty(256, 8, 1024, 1024)).numel() == 2**31
    assert not calls


INVERTED = {f"stage{n}.block": "inverted" for n in (1, 3)} | {"stage1.expansion": 1}
NETWORKS = {
    "stages": (
        {"train.optimizer": "muon"},
        "resnet8",
        INVERTED | {"width": 8, "stage3.expansion": 1, "stage2.downsample": "pool"},
    ),
    "micro": (
        {"init_channels": 8, "layers": 2, "network.blocks": 1, "train.drop_path": 0.2},
        "3,0,1,1, 5,0,1,1",
        {},
    ),
    "macro": ({"init_channels": 8, "network.nodes": 2}, "1-1 1-0 0-1", {}),
}


@pytest.mark.parametrize("space", NETWORKS)
def test_training_through_the_kernels_gives_the_plain_paths_weights(tmp_path, counted, space):
    (kernels, calls), (more, text, genes) = counted, NETWORKS[space]
    rig = Rig(tmp_path, base=SHORT | more, space=space, train=AUGMENTED)
    genome = rig.plan.problem.parse(text) | genes
    rig.trainer.factory.device.kernels = kernels
    plain = rig.train(genome | {"train.kernels": False})
    assert not calls
    assert "kernels" not in plain.outcome.details
    fused = rig.train(genome)
    unused = {"stages": {"pool"}, "micro": set(), "macro": {"pool", "depthwise"}}[space]
    assert set(calls) == set(NAMES) - unused
    assert fused.outcome.details["kernels"] == list(NAMES)
    torch.testing.assert_close(fused.tensors(), plain.tensors(), rtol=1e-3, atol=1e-4)
    assert fused.outcome.metrics == pytest.approx(plain.outcome.metrics, rel=1e-3)


@pytest.mark.parametrize(
    ("more", "genes"), [({"space": Dense}, {"width": 16}), ({"train.precision": "bf16"}, {})]
)
def test_a_users_network_or_another_precision_is_not_fused(tmp_path, counted, more, genes):
    rig = Rig(tmp_path, base=SHORT | {"space": "macro"} | more)
    rig.trainer.factory.device.kernels, calls = counted
    assert "kernels" not in rig.train(genes).outcome.details
    assert set(calls) == {"augment"}


def test_a_wrong_kernel_and_one_that_cannot_compile_give_way_to_torch(tmp_path, monkeypatch):
    from evolve_trainers.kernels import dense, depthwise, norm_kernels

    class Uncompilable:
        def __getitem__(self, grid):
            raise RuntimeError("Failed to find C compiler.")

    more, text, _ = NETWORKS["micro"]
    plain = Rig(tmp_path, base=SHORT | more)
    genome, convolve = plain.plan.problem.parse(text), dense._convolve
    expected = plain.train(genome).tensors()
    monkeypatch.setattr(dense, "_convolve", lambda x, w, stride: convolve(x, w.flip(3), stride))
    monkeypatch.setattr(depthwise, "_tap_gradient", Uncompilable())
    monkeypatch.setattr(norm_kernels, "_gradient_sums", {(1, 1): lambda *_, **__: None})
    monkeypatch.setattr(Device, "kernel_precision", "fp32")
    done = Rig(tmp_path, base=SHORT | more).train(genome)
    reasons = done.outcome.details["kernels_not_used"]
    assert done.outcome.details["kernels"] == ["pool", "augment"]
    assert reasons["depthwise"] == "RuntimeError: Failed to find C compiler."
    assert "differs from torch's" in reasons["dense"]
    assert "differs from torch's" in reasons["norm"]
    torch.testing.assert_close(done.tensors(), expected, rtol=1e-3, atol=1e-4)


def test_with_the_kernels_turned_off_a_worker_compiles_none(tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "kernel_precision", "fp32")
    assert Rig(tmp_path, train={"kernels": False}).trainer.factory.device.kernels is None


def test_every_kernel_compiles_for_an_h100_and_no_architecture_compiles_more():
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    command = [sys.executable, "-m", "compiling"]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    checked, later = json.loads(output).values()
    assert all(size > 1000 for _, size in checked)
    assert {name for name, _ in checked} == {
        *("_sums", "_normalise", "_gradient_sums", "_input_gradient", "_augment"),
        *("_depthwise", "_tap_gradient", "_conv", "_weight_gradient"),
    }
    assert later == []
