"""The Slurm executor on a real Slurm cluster, which keeps no accounts, so that `sacct` fails."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import evolve
from commands import alive, refused, run, started, until
from evolve.doctor.machine import slurm as examine_slurm
from evolve.errors import RunError
from evolve.executors.events import Checkpointed, Finished, Lost, Reported
from evolve.executors.slurm import executor as module
from evolve.executors.slurm.executor import SlurmExecutor
from evolve.settings import Settings
from executor_contract import Driver, ProcessContract
from slurm import jobs, live_jobs, slurm, slurm_cluster
from sweeping import write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

TOY = ("--space=toy:Toy", "--strategy=random", "--executor=slurm", "--out=run")
OUTLASTING = """
    import os, time
    import evolve

    def train(config, trial):
        state = trial.load() or {"step": 0, "job": os.environ["SLURM_JOB_ID"]}
        while state["job"] == os.environ["SLURM_JOB_ID"]:
            state["step"] += 1
            trial.report(step=state["step"])
            trial.save(state)
            time.sleep(1)
        return {"loss": config["x"], "step_loaded": state["step"]}

    def forget(config):
        time.sleep(600)

    if __name__ == "__main__":
        import sys
        evolve.sweep(
            globals()[sys.argv[1]], parameters={"x": {"values": [1]}}, method="grid", workers=1,
            objectives="loss", executor="slurm", slurm={"time": "1m"}, out="run", retries=0,
        )
"""


def wrap(folder, program, line):
    """Write a stand-in for a program, which runs a line of shell and then the real one."""
    real = shutil.which(program) or "false"
    write(folder / program, f'#!/bin/sh\n{line}\nexec {real} "$@"\n').chmod(0o755)


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")):
        yield


@pytest.fixture(scope="module", autouse=True)
def outlasting(cluster, tmp_path_factory):
    """Sweeps whose trials outlast a job. They start first, to wait beside the other tests."""
    sweeps = {}
    for name in ("train", "forget"):
        folder = tmp_path_factory.mktemp(name)
        command = [sys.executable, write(folder / "outlasting.py", OUTLASTING), name]
        for program in ("squeue", "sacct"):
            wrap(folder / "bin", program, f"echo {program} >> calls")
        path = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        with (folder / "log").open("w") as log:
            sweeps[name] = folder, subprocess.Popen(command, cwd=folder, stderr=log, env=path)
    yield sweeps
    for _, process in sweeps.values():
        process.kill()
        process.wait()


@pytest.fixture
def drive(here):
    drivers = []

    def drive(folder=here, **settings):
        drivers.append(Driver(SlurmExecutor, folder, **settings))
        return drivers[-1]

    yield drive
    for driver in drivers:
        driver.executor.close()


@pytest.fixture
def intercept(here, monkeypatch):
    """`wrap`, with its folder first on the PATH."""
    monkeypatch.setenv("PATH", f"{here / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return partial(wrap, here / "bin")


def status():
    return (
        evolve.status("run") if Path("run/status.json").exists() else {"queue": [], "running": []}
    )


class TestContract(ProcessContract):
    kind = SlurmExecutor


def test_a_sweep_of_a_script_runs_from_inside_a_job_in_a_folder_with_an_odd_name(here, monkeypatch):
    folder = here / "my 100%j \\'$HOME' runs"
    script = """
        import os, sys
        own = os.environ
        assert own["SLURM_JOB_ID"] != "999" and "SLURM_MEM_PER_CPU" not in own
        assert own["OMP_NUM_THREADS"] == "2" and own["MY_TOKEN"] == "s3cr3t-" + "value"
        print("using", own["MY_TOKEN"])
        print(f"job={own['SLURM_JOB_ID']} loss={sys.argv[1][4:]}")
    """
    write(folder / "train.py", script)
    grid = "method: grid, parameters: {x: {values: [1, 2, 3, 4]}}"
    write(folder / "sweep.yaml", f"{{program: train.py, metric: {{name: loss}}, {grid}}}")
    outer = {"SLURM_JOB_ID": "999", "SLURM_MEM_PER_CPU": "9", "SQUEUE_PARTITION": "gpu"}
    outer |= {"SBATCH_EXPORT": "NONE", "SBATCH_WAIT": "1", "MY_TOKEN": "s3cr3t-value"}
    monkeypatch.chdir(folder)
    with monkeypatch.context() as inside:
        for name, value in outer.items():
            inside.setenv(name, value)
        flags = ["--executor=slurm", "--workers=1", "--set=slurm.options=-c 2", "--out=run"]
        run("sweep", "sweep.yaml", *flags)
    trials = evolve.load("run").trials
    assert sorted(trial.metrics["loss"] for trial in trials) == [1, 2, 3, 4]
    (job,) = jobs(folder)
    assert Path("run/logs/trial-0.log").read_text().startswith(f"using {'*' * 12}\njob={job} ")
    assert "s3cr3t" not in slurm("scontrol", "show", "job", job)
    until(lambda: not live_jobs(folder))
    assert not list(Path("run").glob(".evolve-*"))


def test_a_search_of_networks_inherits_weights_in_a_job(here):
    network = {"init_channels": 4, "layers": 3, "network": {"blocks": 1}, "data": {"limit": 150}}
    breeding = {"strategy": "aging", "evolution": {"population": 2, "tournament": 2}}
    found = evolve.search(
        **network, **breeding, epochs=1, trials=4, executor="slurm", workers=1, out="run"
    )
    assert {trial.state for trial in found.trials} == {"complete"}
    assert any(trial.donor is not None and trial.inherited for trial in found.trials)
    assert len(jobs(here)) == 1


def test_a_trial_whose_job_is_cancelled_goes_on_from_its_checkpoint_in_another(here):
    slow = {"TOY_EPOCH_SECONDS": "2"}
    with started("search", *TOY, "--trials=1", "--set=retries=0", log="log", env=slow) as process:
        until(lambda: any(trial["curves"] for trial in status()["running"]))
        (job,) = live_jobs(here)  # of four that it may have, since there is only one trial
        assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()
        slurm("scancel", job)
        assert process.wait(240) == 0, Path("log").read_text()
    (trial,) = evolve.load("run").trials
    assert (trial.state, trial.attempt, trial.losses) == ("complete", 1, 0)
    assert len(trial.curves["valid_acc"]) == 3 and len(jobs(here)) == 2
    assert f"its Slurm job {job} was cancelled" in Path("log").read_text()


def test_a_script_that_dies_with_its_cancelled_job_has_not_failed(here):
    script = """
        import os, subprocess, time
        if not os.path.exists("cancelled"):
            open("cancelled", "w").close()
            subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]])
            time.sleep(600)
        print("loss=1")
    """
    write("train.py", script)
    one = {"parameters": {"x": {"values": [1]}}, "method": "grid", "objectives": "loss"}
    swept = evolve.sweep({"program": "train.py"}, **one, executor="slurm", workers=1, retries=0)
    assert [(t.state, t.attempt, t.losses) for t in swept.trials] == [("complete", 1, 0)]


def test_a_preempted_job_checkpoints_and_is_shown_as_preempted(drive, caplog):
    driver = drive(slurm={"partition": "spare", "options": "--gres=token:1"})
    driver.submit(0, "loop")
    driver.first(0, Reported)
    slurm("sbatch", "--partition=urgent", "--gres=token:1", "--output=/dev/null", "--wrap=true")
    assert driver.first(0, Lost).preempted
    reached = driver.seen(0, Reported)[-1].metrics["valid_acc"]
    assert int(driver.store.get(driver.first(0, Checkpointed).blob)) == reached
    assert driver.result(1, "work").state == "complete"
    driver.pump(lambda: "has ended: PREEMPTED" in caplog.text)


def test_jobs_come_with_work_outlive_their_workers_and_leave_when_idle(drive, here, monkeypatch):
    monkeypatch.setattr(module, "_IDLE_SECONDS", 0.5)
    driver = drive(workers=3)
    driver.executor.expect(0)
    driver.executor.wait(1)
    assert not jobs(here)

    driver.executor.expect(2)
    driver.pump(lambda: driver.executor.capacity == 2)
    driver.submit(0, "loop")
    driver.executor.expect(0)
    driver.pump(lambda: sorted(jobs(here).values()) == ["COMPLETED", "RUNNING"])
    assert not driver.seen(0, Lost)

    driver.executor.expect(1)
    driver.executor.kill(0)
    driver.submit(1, "work")
    driver.executor.expect(0)
    assert driver.first(1, Finished).result.state == "complete"
    driver.pump(lambda: list(jobs(here).values()) == ["COMPLETED", "COMPLETED"])


def test_a_wait_in_the_queue_is_shown_with_its_reason_and_uses_none_of_the_time(here):
    flags = ["--time=3s", "--trials=1", "--set=slurm.options=--hold"]
    with started("search", *TOY, *flags, log="log") as process:
        until(lambda: "JobHeld" in "".join(status()["queue"]))
        (first,) = jobs(here)
        assert f"Slurm job {first} is PENDING (JobHeld" in run("status", "run").out
        slurm("scancel", first)
        until(lambda: len(status()["queue"]) == 2 and "JobHeld" in status()["queue"][1])
        assert status()["queue"][0].startswith(f"Slurm job {first} has ended: CANCELLED")
        waited = status()
        until(lambda: status()["as_of"] > waited["as_of"])
        assert status()["seconds"] == waited["seconds"] and status()["state"] == "running"
        run("stop", "run")
        assert process.wait(240) == 0
    assert f"Slurm job {first} is PENDING (JobHeld" in Path("log").read_text()
    assert list(jobs(here).values()) == ["CANCELLED"] * 2


def test_a_strategy_that_plans_for_its_workers_is_asked_again_when_a_late_job_starts(here):
    planner = """
        from evolve.strategies.random import Random

        class OneEach(Random):
            def propose(self, history, rng):
                if len(history.pending) < min(history.workers, 2):
                    return super().propose(history, rng)
                open("declined", "w").close()
    """
    write("planner.py", planner)
    flags = ["--strategy=planner:OneEach", "--workers=2", "--set=look_ahead=always"]
    flags += ["--set=slurm.options=--hold"]
    with started("search", *TOY, *flags, log="log", env={"TOY_EPOCH_SECONDS": "600"}):
        first, second = sorted(until(lambda: len(held := jobs(here)) == 2 and held))
        slurm("scontrol", "release", first)
        until(Path("declined").exists)
        slurm("scontrol", "release", second)
        until(lambda: len(status()["running"]) == 2)


def test_a_killed_controllers_running_and_pending_jobs_end_and_no_others(here):
    other = int(slurm("sbatch", "--parsable", "--hold", "--job-name=evolve", "--wrap=true"))
    flags = ["--trials=2", "--set=slurm.options=--gres=token:1"]
    with started("search", *TOY, *flags, log="log", env={"TOY_EPOCH_SECONDS": "600"}) as process:
        until(lambda: status()["running"] and status()["queue"])
        assert sorted(live_jobs(here).values()) == ["PENDING", "PENDING", "RUNNING"]
        os.killpg(process.pid, signal.SIGKILL)
    until(lambda: live_jobs(here) == {other: "PENDING"})


def test_ctrl_c_saves_the_running_trial_and_ends_its_job(here):
    slow = {"TOY_EPOCH_SECONDS": "2"}
    with started("search", *TOY, "--trials=1", log="log", env=slow) as process:
        until(lambda: any(trial["curves"] for trial in status()["running"]))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(240) == 130
    assert evolve.load("run").trials[0].checkpoint is not None
    until(lambda: not live_jobs(here))
    assert len(jobs(here)) == 1


def test_a_resume_cancels_the_jobs_that_were_left_but_a_resumed_copy_does_not(here):
    flags = ["--trials=1", "--set=slurm.partition=closed"]
    with started("search", *TOY, *flags, log="log") as process:
        (left,) = until(lambda: jobs(here))
        helpers = psutil.Process(process.pid).children()
        for helper in alive(helpers):  # as when the login node goes down
            helper.kill()
    shutil.copytree("run", "copy")
    run("resume", "copy", "--set=slurm.partition=main")
    assert jobs(here)[left] == "PENDING"
    run("resume", "run", "--set=slurm.partition=main")
    until(lambda: not live_jobs(here))
    assert evolve.load("run").best is not None


def test_a_job_leaves_when_its_controller_falls_silent(drive, here, monkeypatch):
    patch = "import evolve.executors.slurm.link as link; link.SILENCE_SECONDS = 2"
    write("patched/sitecustomize.py", patch)
    monkeypatch.setenv("PYTHONPATH", f"{here / 'patched'}{os.pathsep}{os.environ['PYTHONPATH']}")
    monkeypatch.setattr(module, "SILENCE_SECONDS", 2)
    driver = drive()
    driver.submit(0, "hang")
    processes = [psutil.Process(pid) for pid in driver.first(0, Reported).metrics.values()]
    for _ in range(30):
        assert not driver.executor.wait(0.1)
    until(lambda: list(jobs(here).values()) == ["COMPLETED"])
    assert not alive(processes)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("slurm.partition=nowhere", "invalid partition specified: nowhere"),
        ("slurm.options=--memory=4G", "unrecognized option '--memory=4G'"),
        ("slurm.options=stray", "Script arguments not permitted"),
    ],
)
def test_a_job_that_slurm_would_refuse_is_reported_before_a_run_is_made(here, setting, reason):
    assert reason in refused("search", *TOY, f"--set={setting}")
    assert not list(here.iterdir())


def test_a_job_that_no_node_can_hold_is_refused_or_said_to_be_stuck(drive, caplog):
    assert "configuration is not available" in refused("search", *TOY, "--stream=gpu")
    driver = drive(cpus_per_trial=99)
    driver.pump(lambda: "PENDING (PartitionConfig). It asks for more than" in caplog.text)


def test_the_stream_comes_from_the_partition_and_not_from_the_login_node(here, intercept):
    intercept("nvidia-smi", "touch asked")
    for partition, stream in [(None, "cpu"), ("gpu", "gpu"), ("main,gpu", "gpu")]:
        assert SlurmExecutor.survey(Settings(slurm={"partition": partition})).stream == stream
    ran = run("search", *TOY, "--set=slurm.partition=gpu", "--dry-run")
    assert "stream gpu (up to 4 Slurm jobs in gpu)" in ran.err
    assert not Path("asked").exists() and not jobs(here)


def test_a_passing_refusal_and_a_failing_squeue_lose_nothing(drive, intercept, caplog, monkeypatch):
    monkeypatch.setattr(module, "_RETRY_SECONDS", 0.5)
    limit = "sbatch: error: QOSMaxSubmitJobPerUserLimit"
    intercept("sbatch", f"[ -e room ] || {{ echo {limit} >&2; exit 1; }}")
    intercept("squeue", "echo >> polls; echo 'Socket timed out' >&2; exit 1")
    driver = drive()
    driver.pump(lambda: "QOSMaxSubmitJobPerUserLimit" in "".join(driver.executor.queue))
    Path("room").touch()
    driver.submit(0, "loop")
    driver.pump(lambda: "squeue has failed" in caplog.text)
    driver.executor.answer(0, stop=True)
    assert driver.first(0, Finished).result.state == "pruned"
    assert driver.executor.queue == [] and caplog.text.count("has refused a job") == 1


def test_a_folder_that_the_nodes_do_not_share_is_named_as_the_cause(drive, here):
    unshared = os.open(here, os.O_RDONLY)  # only this process has this path
    with pytest.raises(RunError, match=r"FAILED.*may not see that folder.*--out"):
        drive(Path(f"/proc/self/fd/{unshared}"), workers=3).submit(0, "work")


def test_a_node_that_cannot_reach_the_controller_says_so(drive, here):
    driver = drive(workers=3)
    (ticket,) = here.glob("logs/.evolve-*")
    ticket.write_text(json.dumps(json.loads(ticket.read_text()) | {"hosts": []}))
    with pytest.raises(RunError, match=r"cannot reach the controller.*firewall"):
        driver.submit(0, "work")


def test_a_trial_that_breaks_as_its_job_ends_is_not_taken_for_failed(drive):
    def train(job, context):
        assert not context.checkpoint_due
        slurm("scancel", "--batch", "--signal=TERM", os.environ["SLURM_JOB_ID"])
        while not context.checkpoint_due:
            time.sleep(0.01)
        raise RuntimeError("DataLoader worker is killed by signal: Terminated")

    driver = drive(trainer=train)
    driver.submit(0, "work")
    driver.pump(lambda: driver.seen(0, Finished | Lost))
    assert driver.seen(0, Lost)[0].preempted


def test_an_optuna_objective_runs_in_a_job(here):
    def objective(trial):
        assert "SLURM_JOB_ID" in os.environ
        return trial.suggest_float("x", -1, 1) ** 2

    found = evolve.optimize(objective, direction="minimize", trials=3, workers=1, executor="slurm")
    assert [t.metrics[found.objectives[0].name] for t in found.trials] == [
        t.genome["x"] ** 2 for t in found.trials
    ]
    assert len(jobs(here)) == 1


def test_the_doctor_lists_the_partitions():
    (finding,) = examine_slurm()
    assert finding.state == "ok" and "main*" in finding.detail


def test_a_trial_checkpoints_before_its_jobs_time_limit_and_ends_in_the_next_job(outlasting):
    folder, process = outlasting["train"]
    assert process.wait(240) == 0, (folder / "log").read_text()
    (trial,) = evolve.load(folder / "run").trials
    assert (trial.state, trial.attempt, trial.losses) == ("complete", 1, 0)
    assert trial.curves["step"] == list(range(1, int(trial.metrics["step_loaded"]) + 1))
    assert jobs(folder)[min(jobs(folder))] == "COMPLETED"
    assert "was near its time limit" in (folder / "log").read_text()


def test_a_run_of_two_jobs_polls_squeue_a_few_times_and_never_calls_sacct(outlasting):
    folder, process = outlasting["train"]
    process.wait(240)
    calls = (folder / "calls").read_text().split()
    assert set(calls) == {"squeue"} and len(calls) <= 12


def test_a_trial_that_saves_nothing_and_fits_in_no_job_fails_in_the_end(outlasting):
    folder, process = outlasting["forget"]
    process.wait(240)
    (trial,) = evolve.load(folder / "run").trials
    assert (trial.state, trial.attempt) == ("failed", 1)
    assert "raise slurm.time, or save checkpoints" in trial.error
