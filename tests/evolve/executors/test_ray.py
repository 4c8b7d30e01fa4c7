import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy
import psutil
import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group

import evolve
import toy
from bucket import emulated_bucket
from cluster import ray_cluster
from commands import alive, started, until
from evolve.core.job import Job, Start
from evolve.errors import UsageError
from evolve.executors.events import Checkpointed, Finished, Lost, Reported
from evolve.executors.messages import Answer
from evolve.executors.ray.executor import RayExecutor
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from executor_contract import TWO_RANKS, Driver, ProcessContract
from steered import steer

pytestmark = pytest.mark.slow

UNSHARED = "/proc/self/cwd"
"""A path that leads to another folder on each node, as a path on a disk of its own does."""


@pytest.fixture(scope="module")
def bucket():
    with emulated_bucket() as emulated:
        yield emulated


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bucket):
    folder = tmp_path_factory.mktemp("cluster")
    with ray_cluster(folder, CPU=4, GPU=2, head=2, rack=1, room=1) as cluster:
        cluster.add("second", CPU=2, GPU=1, chip=1, rack=1)
        with ray.init(cluster.address, log_to_driver=False):
            yield cluster


@pytest.fixture
def drive(cluster, tmp_path):
    drivers = []

    def drive(folder=tmp_path, **settings):
        drivers.append(Driver(RayExecutor, folder, ray_address=cluster.address, **settings))
        return drivers[-1]

    yield drive
    for driver in drivers:
        driver.executor.close()


@pytest.mark.usefixtures("cluster")
class TestContract(ProcessContract):
    kind = RayExecutor


@pytest.mark.parametrize(
    ("resource", "nodes", "local_ranks", "gpus"),
    [("head", {"head"}, "01", 2), ("rack", {"head", "second"}, "00", 1)],
)
def test_ranks_see_their_workers_gpus_on_their_node(drive, resource, nodes, local_ranks, gpus):
    driver = drive(**TWO_RANKS, stream="gpu", ray={"resources": {resource: 1, "memory": 1e6}})
    ranks = driver.result(0, "work").outcome.details["ranks"]
    assert {rank["node"] for rank in ranks} == nodes
    assert [rank["LOCAL_RANK"] for rank in ranks] == list(local_ranks)
    seen = [rank["CUDA_VISIBLE_DEVICES"].split(",") for rank in ranks]
    assert [len(set(own)) for own in seen] == [gpus, gpus]
    held = {(r["node"], own[int(r["LOCAL_RANK"])]) for r, own in zip(ranks, seen, strict=True)}
    assert len(held) == 2


def test_one_search_mixes_shared_gpus_and_tpu_chips_and_passes_weights_between_them(drive):
    def train(job, context):
        toy.act(job, context)
        where = context.device, context.placement.sharers, os.environ["NODE"]
        return evolve.core.Outcome(details={"where": where})

    section = {"tpu_resource": "chip", "workers_per_gpu": 2}
    driver = drive(trainer=train, stream="auto", workers=2, ray=section)
    driver.pump(lambda: driver.executor.capacity == 2)
    parent = driver.result(0, "save")
    driver.submit(1, "loop")
    child = driver.result(2, "save", start=Start(0, {}, parent.blobs))
    assert parent.outcome.details["where"][:2] == ["cuda", 2]
    assert child.outcome.details["where"] == ["xla", 1, "second"]
    assert driver.store.get(child.blobs["weights"]) == b"xx"
    until(lambda: ray.available_resources().get("GPU") == 2.5)


def test_a_host_keeps_early_messages_and_lets_its_trial_checkpoint_on_sigterm(drive):
    def train(job, context):
        assert not context.checkpoint_due
        os.kill(os.getppid(), signal.SIGTERM)
        toy.act(job, context)

    driver = drive(trainer=train, grace=200)
    driver.executor._slots[0].handle.send(Answer(7, stop=False))  # before it has a process
    driver.submit(0, "loop")
    assert driver.first(0, Lost).preempted
    assert driver.seen(0, Checkpointed)


def test_a_request_that_no_node_can_meet_is_reported(drive, caplog):
    driver = drive(stream="gpu", devices_per_trial=3, ray={"patience": 0.1})
    assert "room for 0 of 1 gpu worker(s), each needing 3 CPU + 3 GPU" in caplog.text
    with pytest.raises(UsageError, match=r"No node can hold.*\(4 CPU \+ 2 GPU\).*ray.patience"):
        driver.submit(0, "work")


def test_blobs_and_data_that_workers_cannot_see_are_caught_before_any_trial(drive, here):
    with pytest.raises(UsageError, match=r"cannot see the run's blobs.*--blobs gs://"):
        drive(Path(UNSHARED)).submit(0, "work")
    (here / "cats.npz").touch()
    with pytest.raises(UsageError, match=r"cannot see the data at .*cats.npz.*every node"):
        drive(dataset=f"{UNSHARED}/cats.npz").submit(0, "work")


SCRIPT = """
    import os
    import evolve
    import my_space

    def train(job, context):
        from my_package import extra  # which the controller never imports
        print("reading", my_space.__file__)
        if job.genome["a"]:
            raise ValueError("no luck")
        folder = os.environ["EVOLVE_FOLDER"]
        note = open(os.path.join(folder, "note.txt")).read()
        return evolve.core.Outcome({"score": extra.SCORE}, details={"folder": folder, "note": note})

    evolve.search(space=my_space.Mine, trainer=train, strategy="grid", workers=1, out="run",
                  stream="cpu", executor="ray", quiet=True)
"""
SPACE = """
    from pathlib import Path
    from evolve.core import Ordered, Space

    class Mine(Space):
        genes = [Ordered("a", range(2))]
        objectives = ["score:max"]
        folder = Path("sweep").absolute()
"""


def test_a_users_code_goes_to_the_workers_and_their_logs_come_back(cluster, here):
    files = {"search.py": SCRIPT, "my_space.py": SPACE, "my_package/extra.py": "SCORE = 7"}
    for name, text in (files | {"sweep/note.txt": "hello"}).items():
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text(textwrap.dedent(text))
    as_a_job = os.environ | {"RAY_ADDRESS": cluster.address}
    subprocess.run([sys.executable, "search.py"], env=as_a_job, check=True)
    done, failed = sorted(evolve.load("run").trials, key=lambda trial: trial.genome["a"])
    assert (done.metrics["score"], done.details["note"]) == (7, "hello")
    log = (here / "run" / "logs" / f"trial-{failed.id}.log").read_text()
    assert log == failed.log
    assert "ValueError: no luck" in log
    for copy in (log.split()[1], done.details["folder"]):
        assert "/tmp/evolve-" in copy
        assert not copy.startswith(str(here))


def test_a_search_uses_a_node_that_joins_and_outlives_it(cluster, bucket, here):
    waiting, doomed, jobs = here / "waiting", here / "doomed", []

    def train(job, context):
        node = os.environ["NODE"]
        jobs.append(job.trial)
        if node == "spot" and len(jobs) == 3:
            doomed.write_text(str(job.trial))
            time.sleep(600)
        while node == "head" and len(jobs) == 5 and not doomed.exists():
            waiting.touch()
            time.sleep(0.02)
        outcome = toy.train(job, context)
        return replace(outcome, details=outcome.details | {"node": node})

    with ThreadPoolExecutor(1) as thread:
        search = thread.submit(
            evolve.search,
            {"ray.resources": {"room": 1}, "evolution.population": 3, "retries": 0},
            space="toy:Toy",
            trainer=train,
            strategy="aging",
            trials=14,
            ray_address=cluster.address,
            stream="cpu",
            blobs=bucket.url,
            out="run",
            quiet=True,
        )
        until(lambda: waiting.exists() or search.done())
        spot = cluster.add("spot", CPU=1, room=1)
        until(lambda: doomed.exists() or search.done())
        spot.kill()
        trials = search.result().trials

    assert [(trial.id, trial.state) for trial in trials] == [(n, "complete") for n in range(14)]
    assert sorted(trial.order for trial in trials) == list(range(14))
    assert len({trial.key for trial in trials}) == 14
    retried = trials[int(doomed.read_text())]
    assert (retried.attempt, retried.details["node"]) == (1, "head")
    children = [trial for trial in trials if trial.donor is not None]
    assert all(child.details["lineage"][-1] == child.donor for child in children)
    journeys = {(trials[child.donor].details["node"], child.details["node"]) for child in children}
    assert ("head", "spot") in journeys
    assert not list(here.glob("run/blobs/*"))


def test_a_trial_on_a_preempted_node_ends_with_the_weights_of_an_undisturbed_one(cluster, drive):
    small = {"space": "macro", "dataset": "digits", "stream": "cpu", "epochs": 2}
    given = Overrides().add(
        small | {"init_channels": 4, "grace": 200, "ray.resources": {"room": 1}}
    )
    plan = make_plan(given.add({"workers": 1}))
    job = Job(0, 0, plan.problem.sample(numpy.random.default_rng(0)), seed=1)

    blocker = placement_group([{"room": 1}])  # so that the worker starts on the other node
    assert blocker.wait(240)
    node = cluster.add("evicted", CPU=1, room=1)
    driver = drive(workload=plan.workload, trainer=plan.trainer)
    driver.start(job)
    undisturbed = driver.first(0, Finished).result

    remove_placement_group(blocker)
    driver.start(replace(job, trial=1, stoppable=True))
    driver.first(1, Reported)
    node.process.send_signal(signal.SIGTERM)
    driver.pump(lambda: driver.executor._slots[0].spent)  # the notice has reached the worker
    driver.executor.answer(1, stop=False)
    assert driver.first(1, Lost).preempted

    checkpoint = driver.first(1, Checkpointed).blob
    driver.start(replace(job, trial=1, attempt=1, checkpoint=checkpoint))
    resumed = driver.first(1, Finished).result
    assert resumed.blobs["weights"].sha256 == undisturbed.blobs["weights"].sha256
    assert [event.attempt for event in driver.seen(1, Reported)] == [0, 1]
    node.process.wait()


def test_a_ray_of_our_own_lets_trials_checkpoint_on_sigterm_and_leaves_nothing_running(here):
    command = ("search", "--space", "toy:Toy", "--executor", "ray", "--workers", 1, "--out", "run")
    command += ("--strategy", "random", "--set", "trainer=looping:train")
    (here / "looping.py").write_text(
        "import dataclasses, toy\n"
        "def train(job, context):\n"
        "    assert not context.checkpoint_due\n"
        "    toy.act(dataclasses.replace(job, genome={'act': 'loop'}), context)\n"
    )
    with started(*command, log=here / "log") as search:
        until(lambda: (here / "run/logs/trial-0.log").exists() or search.poll() is not None)
        processes = psutil.Process(search.pid).children(recursive=True)
        assert "raylet" in [process.name() for process in processes]
        search.terminate()
        assert search.wait() == 130, (here / "log").read_text()
    assert evolve.load("run").trials[0].checkpoint is not None
    until(lambda: not alive(processes))


def test_a_live_sweep_is_steered(cluster, here):
    steer("--ray-address", cluster.address, "--stream", "cpu")


def test_an_optuna_objective_asks_and_is_pruned_on_another_node(cluster, bucket, here):
    def objective(trial):
        trial.suggest_float("x", 0, 1)
        for step in range(3):
            trial.report(trial.number, step)
            if trial.should_prune():
                break
        return trial.number

    where = {"ray_address": cluster.address, "blobs": bucket.url, "stream": "cpu", "workers": 1}
    run = evolve.optimize(objective, trials=3, look_ahead="never", quiet=True, **where)
    assert [trial.state for trial in run.trials] == ["complete", "complete", "pruned"]
    assert len({trial.genome["x"] for trial in run.trials}) == 3


def test_a_swept_function_inherits_through_the_bucket(cluster, bucket, here):
    def train(config, trial):
        import torch

        model = torch.nn.Linear(1, config["width"])
        torch.nn.init.zeros_(model.bias)
        trial.inherit(model, torch.ones(1, 1))
        model.bias.data += 1
        return model.bias.max().item()

    run = evolve.sweep(
        train,
        parameters={"width": {"values": [2, 3, 4]}},
        method="grid",
        objectives="rounds:max",
        ray_address=cluster.address,
        blobs=bucket.url,
        stream="cpu",
        workers=1,
        look_ahead="never",
        quiet=True,
    )
    assert [trial.metrics["rounds"] for trial in run.trials] == [1, 2, 3]
    assert run.leaderboard()[0]["blobs"]["weights"].startswith("gs://")
