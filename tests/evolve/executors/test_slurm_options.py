"""What the Slurm executor asks of Slurm, and its connection, none of which needs a cluster."""

import json
import os
import socket
import stat
from contextlib import closing, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge

import pytest

from commands import refused
from evolve.errors import UsageError
from evolve.executors.slurm.commands import SlurmError, job_options
from evolve.executors.slurm.link import Listener, connect
from evolve.settings.overrides import Overrides


def options(*assignments):
    given = Overrides()
    for assignment in assignments:
        given.add_assignment(assignment)
    settings = given.settings({})
    return job_options(settings, settings.stream)


@pytest.mark.parametrize(
    ("time", "minutes"), [("4h", 240), ("4:00:00", 240), ("04:00:00", 240), ("1-12:00:00", 2160)]
)
def test_a_jobs_time_may_be_written_as_for_evolve_or_for_slurm(time, minutes):
    assert f"--time={minutes}" in options(f"slurm.time={time}")


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ([], ["--gpus-per-node=1"]),
        (["devices_per_trial=2"], ["--gpus-per-node=2", "--cpus-per-task=2"]),
        (["cpus_per_trial=8"], ["--gpus-per-node=1", "--cpus-per-task=8"]),
        (["slurm.options=--gres=gpu:a100:1 -c 6"], ["--gres=gpu:a100:1"]),
        (["slurm.options=--gpus=h100:1"], ["--gpus=h100:1"]),
        (["slurm.options=--gres=scratch:9"], ["--gres=scratch:9", "--gpus-per-node=1"]),
    ],
)
def test_a_gpu_job_asks_for_the_devices_and_cpus_that_its_options_leave_open(given, asked):
    words = options("stream=gpu", *given)
    assert [word for word in words if word.startswith(("--g", "--c"))] == asked


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        (["slurm.time=30"], "30 s leaves a job no time.*with its unit"),
        (["slurm.time=2m", "grace=2m"], "at least 160 s"),
        (["slurm.options=-J mine"], "cannot hold --job-name"),
        (["slurm.options=-pgpu"], "slurm.partition"),
        (["slurm.options=--array=0-9"], "--workers"),
        (["slurm.options=--export=ALL,HF_TOKEN=abcdefgh"], "set the variables here"),
        (["slurm.options=--gres gpu:1", "stream=cpu"], "leave idle"),
        (["slurm.options=-c 4", "cpus_per_trial=2"], "Remove one"),
        (["slurm.options=--comment='open"], "closing quotation"),
    ],
)
def test_a_request_that_cannot_work_is_refused(given, fault):
    with pytest.raises(UsageError, match=fault):
        options(*given)


def test_a_limit_on_submitted_jobs_may_pass_and_a_limit_on_their_time_may_not():
    policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    assert SlurmError(f"QOSMaxSubmitJobPerUserLimit; {policy}").may_pass
    assert not SlurmError(f"QOSMaxWallDurationPerJobLimit; {policy}").may_pass


def test_a_missing_sbatch_is_reported_before_a_run_is_made(here, monkeypatch):
    monkeypatch.setenv("PATH", str(here))
    assert "sbatch is not on the PATH" in refused("search", "--space=toy:Toy", "--executor=slurm")
    assert not list(here.iterdir())


def test_slurm_settings_without_the_executor_do_not_train_on_the_login_node(here):
    assert "--executor slurm" in refused("search", "--space=toy:Toy", "--set=slurm.time=1h")


class Trap:
    """Makes a folder if it is unpickled."""

    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_only_who_can_read_the_ticket_is_heard_or_told_anything(here):
    with closing(Listener(here / "ticket", "welcome")) as listener:
        assert stat.S_IMODE((here / "ticket").stat().st_mode) == 0o600
        ticket = json.loads((here / "ticket").read_text()) | {"hosts": ["127.0.0.1"]}
        address = "127.0.0.1", ticket["port"]
        with Connection(socket.create_connection(address).detach()) as stranger:
            with pytest.raises(AuthenticationError):
                answer_challenge(stranger, b"a guess")
            with pytest.raises((EOFError, OSError)):
                stranger.send(Trap())
                stranger.recv_bytes()
        with Connection(socket.create_connection(address).detach()) as stranger:
            stranger.send(Trap())
            with suppress(EOFError, OSError):
                while True:
                    assert b"welcome" not in stranger.recv_bytes()
        assert listener.arrivals.empty() and not (here / "sprung").exists()

        (here / "other").write_text(json.dumps(ticket | {"controller": "another's key"}))
        with pytest.raises(ConnectionError):  # nor does a job trust a listener without the key
            connect(here / "other", 7)
        (here / "ticket").write_text(json.dumps(ticket))
        with connect(here / "ticket", 7) as job:
            assert job.recv() == "welcome"
            number, connection = listener.arrivals.get()
            connection.close()
        assert number == 7


def test_a_job_on_another_machine_does_not_look_for_the_controller_on_its_own(here):
    with closing(Listener(here / "ticket", "welcome")) as listener:
        ticket = json.loads((here / "ticket").read_text())
        elsewhere = {"machine": "login", "hosts": ["127.0.0.1"]}
        (here / "ticket").write_text(json.dumps(ticket | elsewhere))
        with pytest.raises(ConnectionError):
            connect(here / "ticket", 7)
        assert listener.arrivals.empty()
