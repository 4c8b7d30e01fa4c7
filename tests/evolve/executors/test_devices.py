"""Finding devices, and what a worker sets up on its node."""

import errno
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

import toy
from bucket import bucket, faults  # noqa: F401
from evolve.blobs import open_store
from evolve.core.job import Workload
from evolve.errors import RunError, UsageError
from evolve.executors import Setup, devices
from evolve.executors.node import NodeSetup
from evolve.executors.placement import plan_processes
from evolve.executors.ray.demand import request_for
from evolve.settings import Settings

# ruff: noqa: F811
LISTING = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-a0)
  MIG 1g.5gb      Device  1: (UUID: MIG-a1)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
"""


@pytest.fixture(autouse=True)
def environment():
    with patch.dict(os.environ):
        for name in ("CUDA_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS", "GLOO_SOCKET_IFNAME"):
            os.environ.pop(name, None)
        yield


@pytest.mark.parametrize(
    ("granted", "expected"),
    [(None, ["MIG-a0", "MIG-a1", "GPU-bb"]), ("MIG-a1,MIG-a0", ["MIG-a1", "MIG-a0"]), ("1", ["1"])],
)
def test_each_mig_slice_has_a_worker(tmp_path, monkeypatch, granted, expected):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{LISTING}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    os.environ.update(
        {"PATH": str(tmp_path)}, **{"CUDA_VISIBLE_DEVICES": granted} if granted else {}
    )
    monkeypatch.setattr(devices, "gpu_names", lambda: ["A100"])  # all that one process sees
    hardware = devices.find_hardware("gpu")
    workers = plan_processes(Settings(), hardware).values()
    assert [plan.environment["CUDA_VISIBLE_DEVICES"] for (plan,) in workers] == expected
    if len(expected) > 1:
        with pytest.raises(UsageError, match="cannot span MIG slices"):
            plan_processes(Settings(devices_per_trial=2, parallel="ddp"), hardware)


@pytest.fixture
def attach(tmp_path, monkeypatch):
    """Gives this machine TPU chips, each with so many PCI functions."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for function in (devices.tpu_chips, devices.count_tpu_chips):
        monkeypatch.setattr(function, "__defaults__", (tmp_path,))

    def attach(chips, functions=1):
        for number in range(chips * functions):
            folder = tmp_path / "0000:00:0{}.{}".format(*divmod(number, functions))
            folder.mkdir()
            (folder / "vendor").write_text("0x1ae0\n")
            (folder / "device").write_text("0x0076\n" if functions > 1 else "0x0063\n")

    return attach


def test_a_v7x_chip_counts_once(attach):
    attach(4, functions=2)
    assert devices.tpu_chips() == ("0", "1", "2", "3")


def test_a_library_that_python_keeps_off_the_loaders_path_is_found(tmp_path):
    # This Python's libpython may be loaded already, so another library stands in for it.
    library = next(Path(sysconfig.get_path("platlib"), "pillow.libs").glob("libXau*"))
    (tmp_path / "lib").mkdir()
    shutil.copy(library, tmp_path / "lib")
    script = (
        "import ctypes, sys, pytest; from evolve.executors import devices;"
        "sys.base_prefix, devices._LIBPYTHON = sys.argv[1:];"
        "pytest.raises(OSError, ctypes.CDLL, sys.argv[2]);"
        "devices.load_libpython(); ctypes.CDLL(sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path, library.name]).returncode == 0


def arrive(settings=None, store=None, probe=None, dataset=None):
    settings = settings or Settings()
    setup = Setup(Workload(settings, toy.Toy(settings), None), "toy:train", store, None)
    NodeSetup(pickle.dumps(setup), probe, dataset).load(Path())


def chips_of_a_ray_worker(size, resource="TPU", named=None):
    settings = Settings(devices_per_trial=size, ray={"tpu_resource": resource})
    given = request_for(settings, "tpu", accelerated=True).environment
    with patch.dict(os.environ, {**given, **({"TPU_VISIBLE_CHIPS": named} if named else {})}):
        arrive(settings)
        return os.environ.get("TPU_VISIBLE_CHIPS"), os.environ.get("TPU_CHIPS_PER_HOST_BOUNDS")


def test_four_of_eight_chips_get_their_bounds(attach):
    attach(8)
    assert chips_of_a_ray_worker(4, named="4,5,6,7") == ("4,5,6,7", "2,2,1")
    assert chips_of_a_ray_worker(8) == (None, None)


def test_under_another_resource_name_workers_get_chips_of_their_own(attach):
    attach(4)
    shares = [chips_of_a_ray_worker(size, "chip") for size in (1, 2, 1)]
    assert shares == [("0", "1,1,1"), ("2,3", "1,2,1"), ("1", "1,1,1")]
    with pytest.raises(RunError, match="no more 'chip' than it has chips"):
        chips_of_a_ray_worker(1, "chip")


def test_a_chip_that_ray_has_counted_twice_is_refused(attach):
    attach(4, functions=2)
    with pytest.raises(UsageError, match='"TPU": 4'):
        chips_of_a_ray_worker(1, named="5")


def test_gloo_is_told_the_interface_that_reaches_rank_zero():
    os.environ.update(RANK="1", MASTER_ADDR="127.0.0.1")
    arrive()
    held = psutil.net_if_addrs()[os.environ["GLOO_SOCKET_IFNAME"]]
    assert "127.0.0.1" in [address.address for address in held]
    os.environ["GLOO_SOCKET_IFNAME"] = "ib0"
    arrive()
    assert os.environ["GLOO_SOCKET_IFNAME"] == "ib0"


@pytest.mark.parametrize(
    ("fault", "kind"), [(503, RunError), ("drop", RunError), (403, UsageError), (404, UsageError)]
)
def test_a_buckets_passing_fault_is_not_bad_usage(bucket, faults, fault, kind):
    settings = Settings(bucket={"retry_for": 0.05, "cache_size": 0})
    store = open_store(bucket.url, Path(), "run", settings.bucket)
    probe = store.put("probe", b"?")
    faults.rule = lambda *_: fault
    with pytest.raises(kind, match="blobs"):
        arrive(settings, store, probe)


@pytest.mark.parametrize(("code", "kind"), [(errno.ESTALE, RunError), (errno.ENOENT, UsageError)])
def test_nor_is_a_network_disks(tmp_path, code, kind):
    store, fault = open_store(None, tmp_path, "run"), OSError(code, os.strerror(code))
    probe = store.put("probe", b"?")
    with pytest.raises(kind, match="blobs"), patch.object(Path, "read_bytes", side_effect=fault):
        arrive(store=store, probe=probe)
    with pytest.raises(kind, match="data"), patch.object(os, "stat", side_effect=fault):
        arrive(dataset="cats.npz")
