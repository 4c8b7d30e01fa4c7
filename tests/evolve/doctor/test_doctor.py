import os
import shlex
from importlib import metadata

import pytest

from commands import run
from evolve.doctor import machine
from evolve.doctor.packages import Packages

EVOLVE = """torch>=2.9
typer
Provides-Extra: all
Provides-Extra: tpu
Provides-Extra: cluster
evolve[tpu,cluster]; extra == 'all'
torch_xla>=2.9,<2.10; extra == 'tpu'
torch<2.10; extra == 'tpu'
ray[default]>=2; extra == 'cluster'
pywin32; sys_platform == 'win32'"""
RAY = "click>=8\naiohttp; extra == 'default'\ngrpcio; extra == 'default'\nlz4; extra == 'rllib'"
HEALTHY = {
    "evolve 0.1": EVOLVE,
    "torch 2.9.1+cu128": "",
    "typer 1.0": "click<9\nnot a requirement!",
    "Click 8.2rc1": "typer",
    "unrelated 1.0": "torch==1.0",
}


@pytest.fixture
def installed(tmp_path):
    """The packages of an environment: the healthy one, with some added, replaced or removed."""

    def install(changes=(), without=""):
        by_name = {key.split()[0]: (key, text) for key, text in (HEALTHY | dict(changes)).items()}
        by_name.pop(without, None)
        for key, text in by_name.values():
            name, version = key.split()
            lines = [f"Name: {name}", f"Version: {version}"]
            lines += [n if "Extra:" in n else f"Requires-Dist: {n}" for n in text.splitlines()]
            (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
            (folder / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *lines]))
        return Packages([str(tmp_path)])

    return install


def problems(packages):
    found = (f for f in packages.required() + packages.extras() if f.state == "problem")
    return [(f.subject, f.detail, shlex.split(f.fix)[2:]) for f in found]


def test_an_absent_extra_is_no_problem_and_comes_with_its_command(installed):
    packages = installed()
    assert problems(packages) == []
    assert [(f.state, f.subject, f.detail, f.fix) for f in packages.extras()] == [
        ("absent", "tpu", "lacks torch_xla", "pip install 'torch_xla<2.10,>=2.9' 'torch<2.10'"),
        ("absent", "cluster", "lacks ray", "pip install 'ray[default]>=2'"),
    ]


def test_a_new_torch_is_a_problem_only_beside_torch_xla(installed):
    assert problems(installed({"torch 2.11.0": "", "torch-xla 2.9.0": ""})) == [
        (
            "tpu",
            "evolve 0.1 needs torch<2.10, but 2.11.0 is installed",
            ["torch_xla<2.10,>=2.9", "torch<2.10"],
        )
    ]


def test_torch_xla_without_the_driver_is_no_problem(installed):
    changes = {"evolve 0.1": EVOLVE + "\ntorch_xla[tpu]; extra == 'tpu'"}
    tpu, _ = installed(changes | {"torch-xla 2.9.0": "libtpu; extra == 'tpu'"}).extras()
    assert (tpu.state, tpu.detail) == ("absent", "lacks libtpu")
    assert "torch_xla[tpu]" in tpu.fix


def test_a_new_torch_alone_is_fine(installed):
    assert problems(installed({"torch 2.11.0": ""})) == []


def test_conflicts_and_gaps_below_the_surface(installed):
    assert problems(installed({"ray 2.5": RAY, "Click 7.0": ""})) == [
        ("cluster", "aiohttp, grpcio must be installed for ray[default]>=2", ["ray[default]>=2"]),
        (
            "cluster",
            "ray 2.5 needs click>=8, but 7.0 is installed",
            ["ray[default]>=2", "click>=8"],
        ),
    ]


@pytest.mark.parametrize(("gone", "fix"), [("torch", "torch>=2.9"), ("evolve", ".")])
def test_a_required_package_that_is_missing(installed, gone, fix):
    ((_, detail, command),) = problems(installed(without=gone))
    assert (detail.split()[0], command) == (gone, [fix])


@pytest.mark.slow
def test_this_machine(monkeypatch):
    monkeypatch.delenv("PJRT_DEVICE", raising=False)
    lines = [line.split() for line in run("doctor").out.splitlines()]
    extras = set(metadata.metadata("evolve").get_all("Provides-Extra")) - {"all", "dev"}
    assert extras | {"cpu", "gpu", "python"} <= {line[1] for line in lines if len(line) > 1}
    assert ["ok", "wandb", "wandb", metadata.version("wandb")] in lines
    (torch,) = (line for line in lines if line[:2] == ["ok", "torch"])
    assert torch[2].startswith(metadata.version("torch"))


def test_a_torch_that_crashes_on_import(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    ran = run("doctor", code=1)
    assert "do not load: it was killed (SIGKILL)" in ran.out
    assert "$ pip install --force-reinstall torch torchvision" in ran.out


@pytest.mark.parametrize(
    ("toolkit", "gpus", "visible", "state", "detail"),
    [
        (None, [], None, "problem", "2 × NVIDIA A100 with driver 470.1, but torch is a CPU build"),
        ("12.8", [], None, "problem", "built for CUDA 12.8, finds none"),
        ("12.8", [], "", "absent", "hidden by CUDA_VISIBLE_DEVICES=''"),
        ("12.8", [[False, "no kernel image"]], None, "problem", "no kernel image"),
        ("12.8", [[True, "A100, 40 GiB"]], None, "ok", "A100, 40 GiB"),
    ],
)
def test_what_the_driver_and_torch_say_of_gpus(
    installed, tmp_path, monkeypatch, toolkit, gpus, visible, state, detail
):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "echo NVIDIA A100, 470.1\n" * 2)
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    answer = {"version": "2.9.1", "toolkit": toolkit, "gpus": gpus}
    monkeypatch.setattr(machine, "probe", lambda _: answer)
    (gpu,) = (f for f in machine.devices(installed()) if f.subject.startswith("gpu"))
    assert (gpu.state, bool(gpu.fix)) == (state, state != "ok")
    assert detail in gpu.detail


@pytest.mark.parametrize(
    ("error", "last", "detail", "fix"),
    [
        ("libpython3.11.so.1.0: cannot open", (3, 99), "shared libpython", "install libpython3."),
        ("No module named 'torch_xla'", (3, 10), "no build for Python", "--python 3.10"),
        ("No module named 'torch_xla'", (3, 99), "No module named", "pip install"),
    ],
)
def test_why_torch_xla_does_not_load(installed, monkeypatch, error, last, detail, fix):
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    monkeypatch.setattr(machine, "_XLA", f"raise ImportError({error!r})")
    monkeypatch.setattr(machine, "_LAST_XLA_PYTHON", last)
    found = machine._tpu(installed())
    assert (found.state, detail in found.detail, fix in found.fix) == ("problem", True, True)
