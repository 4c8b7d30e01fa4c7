"""One controller at a time, on a file system without flock."""

import errno
import fcntl
import os
import socket
from pathlib import Path

import pytest

import evolve
import toy
from commands import refused, run, until
from evolve.files import lock
from evolve.record.folder import RunFolder

SEARCH = ("search", "--space", "toy:Toy", "--executor", "inline", "--strategy", "random")
SEARCH += ("--out", "r", "--resume", "--trials")


@pytest.fixture(autouse=True)
def no_flock(here, monkeypatch, request):
    def flock(*_):
        code = getattr(request, "param", errno.ENOSYS)
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 1.0)


@pytest.mark.parametrize("no_flock", [errno.ENOSYS, errno.ENOLCK], indirect=True)
def test_the_lock_of_a_controller_killed_on_another_host_runs_out():
    run(*SEARCH, 1)
    with RunFolder("r").locked():
        left = {path: path.read_text() for path in Path("r").glob(".lock*")}
    for path, text in left.items():
        path.write_text(text.replace(socket.gethostname(), "another-host"))
    run(*SEARCH, 2)
    assert len(evolve.load("r").trials) == 2


def test_a_living_controller_keeps_it():
    run(*SEARCH, 1)
    with RunFolder("r").locked():
        assert "Another controller" in refused(*SEARCH, 2)


def test_a_reader_sees_whether_it_is_held(monkeypatch):
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 600.0)
    with RunFolder("r").locked():
        assert RunFolder("r").is_locked()
    assert not RunFolder("r").is_locked()


def test_a_controller_whose_lock_is_taken_stops(monkeypatch):
    def train(job, context):
        Path("r/.lock.lease").unlink()
        until(lambda: context.checkpoint_due)
        context.save_checkpoint(b"")

    monkeypatch.setattr(toy, "train", train)
    assert "lost its lock" in run(*SEARCH, 1, code=1).err
