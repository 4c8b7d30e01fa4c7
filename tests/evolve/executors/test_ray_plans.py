"""What the Ray executor decides before there is a cluster."""

import os
import socket
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import toy
from commands import refused
from evolve.core.job import Workload
from evolve.errors import UsageError
from evolve.executors import Setup
from evolve.executors.ray import bundle
from evolve.executors.ray.demand import request_for, share_out
from evolve.settings import Settings


@given(st.integers(1, 64), st.integers(0, 8))
def test_a_gpu_seats_exactly_the_workers_that_share_it(sharers, gpus):
    request = request_for(Settings(ray={"workers_per_gpu": sharers}), "gpu", accelerated=True)
    assert request.room([{"CPU": 1000, "GPU": gpus}, {"CPU": 8}]) == sharers * gpus


def test_only_ranks_can_spread_over_nodes():
    nodes = [{"CPU": 8, "GPU": 2}] * 3
    rooms = [
        request_for(Settings(devices_per_trial=3, parallel=parallel), "gpu", True).room(nodes)
        for parallel in (None, "ddp")
    ]
    assert rooms == [0, 2]


@given(st.integers(0, 30), st.integers(0, 10), st.integers(0, 10))
def test_no_stream_is_overbooked_while_another_has_room(workers, gpus, chips):
    shares = share_out(workers, {"gpu": gpus, "tpu": chips})
    assert sum(shares.values()) == workers
    assert min(shares["gpu"], gpus) + min(shares["tpu"], chips) == min(workers, gpus + chips)


def test_bad_addresses_and_requests_are_refused_with_the_fix(here):
    def search(*flags):
        return refused("search", "--space", "toy:Toy", "--executor", "ray", *flags)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert "Cannot join a Ray cluster" in search("--ray-address", address)
        assert "ray job submit" in search("--ray-address", f"ray://{address}")
    assert "HOST:PORT" in search("--ray-address", "127.0.0.1")
    assert "--ray-address" in search("--stream", "gpu,tpu")
    assert "Unknown stream" in search("--stream", "cpu,gpu")
    assert not list(here.iterdir())
    assert "more than this machine's" in search("--cpus-per-trial", 10_000)


def wrapped(folder, trainer="toy:train", **section):
    settings = Settings(ray=section)
    space = toy.Toy(settings)
    space.folder = folder
    return bundle.make_bundle(
        Setup(Workload(settings, space, None), trainer, None, None), ship=True
    )


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def test_a_sweeps_folder_arrives_without_runs_environments_and_what_is_excluded(tmp_path):
    folder, node = tmp_path / "sweep", tmp_path / "node"
    kept = ["train.sh", "conf/é b.yaml"]
    touch(folder, *kept, ".git/HEAD", "env/pyvenv.cfg", "runs/a/evolve.json", "big/a", "x/a.pt")
    touch(tmp_path, "disk/images", "node/other")
    (folder / "train.sh").chmod(0o755)
    (folder / "data").symlink_to("../disk")
    (folder / "broken").symlink_to("nowhere")
    sent = wrapped(folder, exclude="big/,*.pt")
    assert sent.unpack(node) == sent.unpack(node)
    copy = Path(sent.unpack(node)[1]["EVOLVE_FOLDER"])
    assert copy.is_relative_to(node)
    assert sorted(path.name for path in copy.iterdir()) == ["conf", "data", "train.sh"]
    assert [(copy / name).read_text() for name in kept] == kept
    assert os.access(copy / "train.sh", os.X_OK)
    assert (copy / "data").resolve() == tmp_path / "disk"


def test_only_code_is_taken_from_the_working_folder_and_it_hides_nothing(here, monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    touch(here, "mine.py", "package/__init__.py", "package/labels.json", "images/a.png", "node/a")
    search, _ = wrapped(None).unpack(here / "node")
    copy = Path(search[-1])
    names = {str(path.relative_to(copy)) for path in copy.rglob("*.*")}
    assert names == {"mine.py", "package/__init__.py", "package/labels.json"}
    assert str(here) not in search


def test_a_folder_past_the_limit_is_refused_unread(tmp_path):
    touch(tmp_path, "train.py", "my data/huge.bin")
    os.truncate(tmp_path / "my data/huge.bin", 1 << 36)
    with pytest.raises(UsageError, match=r"pass 100 MB.*--set 'ray.exclude=my data'"):
        wrapped(tmp_path)
