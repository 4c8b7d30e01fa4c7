"""What every executor must do. A test class derives from these and gives a `make` fixture."""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

import toy
from commands import alive, until
from evolve.blobs import FolderStore
from evolve.core.job import Job, Outcome, Start, Workload
from evolve.errors import UsageError
from evolve.executors import Setup
from evolve.executors.events import Checkpointed, Finished, Lost, Reported, Started
from evolve.settings import Settings


class Driver:
    """Stands in the controller's place."""

    def __init__(
        self, kind, folder, trainer="toy:act", workload=None, store=FolderStore, **settings
    ):
        chosen = Settings(**{"stream": "cpu", "workers": 1} | settings)
        workload = workload or Workload(chosen, toy.Acts(chosen), None)
        self.store = store(folder / "blobs")
        self.store.check()
        setup = Setup(workload, trainer, self.store, folder / "logs", dataset=chosen.dataset)
        self.executor = kind(setup, kind.survey(chosen))
        self.events = []

    def pump(self, condition):
        deadline = time.monotonic() + 240
        while not (value := condition()):
            assert time.monotonic() < deadline, self.events
            self.events += self.executor.wait(0.05)
        return value

    def start(self, job):
        self.pump(lambda: self.executor.capacity)
        self.executor.submit(job)

    def submit(self, trial, act, attempt=0, **more):
        self.start(Job(trial, attempt, {"act": act}, seed=0, **more))

    def seen(self, trial, kind):
        return [e for e in self.events if e.trial == trial and isinstance(e, kind)]

    def first(self, trial, kind):
        return self.pump(lambda: self.seen(trial, kind))[0]

    def result(self, trial, act, **more):
        self.submit(trial, act, **more)
        return self.first(trial, Finished).result


class Unready:
    def prepare(self, workload, placement):
        raise UsageError("the data is gone")


def unruly(job, context):
    print(f"trial {job.trial}")
    sys.stdout.close()
    sys.stderr = None
    raise ValueError("no file \udcff")


class Gated(FolderStore):
    """Holds each trial's upload back for as long as there is a file `closed` beside it."""

    def write(self, name, content):
        until(lambda: "probe" in name or not (self.root.parent / "closed").exists())
        super().write(name, content)

    def read(self, name):
        (self.root.parent / "fetched").touch()
        return super().read(name)


class Sharing:
    """Runs several jobs at once."""

    def has_room(self, trials):
        return True

    def train(self, job, context):
        return toy.act(job, context)


class Roomy:
    """Gains from sharing a device, which has the memory for three of its jobs."""

    def gains_from_sharing(self, workload, placement):
        return True

    def has_room(self, trials):
        return trials < 3

    def train(self, job, context):
        while not context.should_stop:
            context.advance(0.5)
            time.sleep(0.01)
        return {"valid_acc": 1}


SHARING = {"trainer": "executor_contract:Sharing", "trials_per_device": 2}
RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")


class Ranks:
    """Two ranks that meet where the environment says, as torch.distributed's do."""

    def prepare(self, workload, placement):
        meeting = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if placement.rank == 0:
            connection, _ = socket.create_server(meeting).accept()
        else:
            connection = until(lambda: _connected(meeting))
        self.peer = connection.makefile("rw", buffering=1)

    def train(self, job, context):
        act, rank = job.genome["act"], context.placement.rank
        if rank == 1 and act in ("die", "raise"):
            toy.act(job, context)
        if rank == 1 and act == "evicted":
            assert not context.checkpoint_due
            self.peer.readline()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(600)
        if act == "evicted":
            assert not context.checkpoint_due
            print(file=self.peer, flush=True)
            toy.act(replace(job, genome={"act": "loop"}), context)
        own = {name: os.environ.get(name) for name in (*RANK_VARIABLES, "CUDA_VISIBLE_DEVICES")}
        own |= {"placement": [rank, context.placement.ranks], "node": os.environ.get("NODE")}
        print(json.dumps(own), file=self.peer, flush=True)
        both = [own, json.loads(self.peer.readline())]
        context.report({"valid_acc": rank})
        time.sleep(rank * (act == "lag"))
        return Outcome(details={"ranks": both})


def _connected(address):
    with suppress(ConnectionRefusedError):
        return socket.create_connection(address)


TWO_RANKS = {"trainer": "executor_contract:Ranks", "parallel": "ddp", "devices_per_trial": 2}


class Contract:
    """`kind` is the executor's class, and `settings` what else it needs."""

    kind = None
    settings = {}  # noqa: RUF012

    @pytest.fixture
    def make(self, tmp_path):
        drivers = []

        def make(**settings):
            drivers.append(Driver(self.kind, tmp_path, **self.settings | settings))
            return drivers[-1]

        yield make
        for driver in drivers:
            driver.executor.close()

    def test_jobs_report_finish_fail_and_pass_blobs_on_one_worker(self, make):
        driver = make()
        done = driver.result(0, "work", attempt=3)
        assert [type(event) for event in driver.events] == [Started, Reported, Reported, Finished]
        assert {(event.trial, event.attempt) for event in driver.events} == {(0, 3)}
        assert [e.metrics["valid_acc"] for e in driver.seen(0, Reported)] == [1, 2]
        assert (done.state, done.outcome.metrics["valid_acc"]) == ("complete", 3)

        failed = driver.result(1, "raise")
        assert failed.state == "failed"
        assert failed.error.startswith("ValueError")
        assert "Traceback" in failed.log

        parent = driver.result(2, "save")
        child = driver.result(3, "save", start=Start(2, {}, parent.blobs))
        assert driver.store.get(child.blobs["weights"]) == b"xx"
        assert child.started_from_donor
        assert child.outcome.metrics["pid"] == done.outcome.metrics["pid"]

    def test_a_stoppable_job_waits_for_each_answer_and_any_job_can_be_stopped(self, make):
        driver = make()
        driver.submit(0, "loop", stoppable=True)
        for count in (1, 2, 3):
            driver.pump(lambda count=count: len(driver.seen(0, Reported)) >= count)
            driver.events += driver.executor.wait(0.1)
            assert len(driver.seen(0, Reported)) == count
            driver.executor.answer(0, stop=count == 3)
        assert driver.first(0, Finished).result.state == "pruned"
        assert len(driver.seen(0, Reported)) == 3

        driver.submit(1, "loop")
        driver.first(1, Reported)
        driver.executor.answer(1, stop=True)
        assert driver.first(1, Finished).result.state == "pruned"

    def test_killing_one_of_two_jobs_silences_it_and_spares_the_other(self, make):
        driver = make(workers=2)
        for trial in (0, 1):
            driver.submit(trial, "loop")
        workers = {driver.first(trial, Started).worker for trial in (0, 1)}
        assert workers == set(driver.executor.workers)
        assert driver.executor.capacity == 0
        driver.first(0, Reported)
        driver.executor.kill(0)
        driver.events.clear()
        assert driver.result(2, "work").state == "complete"
        driver.executor.answer(1, stop=True)
        assert driver.first(1, Finished).result.state == "pruned"
        assert not [event for event in driver.events if event.trial == 0]

    def test_a_preempted_job_checkpoints_and_its_next_attempt_goes_on(self, make):
        driver = make()
        driver.submit(0, "loop")
        driver.first(0, Reported)
        driver.executor.preempt()
        assert driver.first(0, Lost).preempted
        reached = driver.seen(0, Reported)[-1].metrics["valid_acc"]
        again = make()
        again.submit(0, "loop", attempt=1, checkpoint=driver.first(0, Checkpointed).blob)
        assert again.first(0, Reported).metrics["valid_acc"] == reached + 1

    def test_the_next_job_trains_while_a_result_waits_for_its_blobs(self, make, tmp_path):
        driver = make(store=Gated, look_ahead="always")
        (tmp_path / "closed").touch()
        driver.submit(0, "save")
        assert driver.result(1, "work").state == "complete"
        assert not driver.seen(0, Finished)
        (tmp_path / "closed").unlink()
        assert driver.store.get(driver.first(0, Finished).result.blobs["weights"]) == b"x"

    def test_no_third_job_is_asked_for_before_there_is_a_result(self, make, tmp_path):
        driver = make(store=Gated, look_ahead="always")
        (tmp_path / "closed").touch()
        driver.submit(0, "save")
        driver.submit(1, "loop")
        driver.pump(lambda: len(driver.seen(1, Reported)) > 20)
        assert not driver.executor.capacity
        (tmp_path / "closed").unlink()
        driver.first(0, Finished)
        driver.executor.answer(1, stop=True)
        assert driver.result(2, "work").state == "complete"

    def test_a_held_job_has_its_donor_fetched_and_can_be_taken_back(self, make, tmp_path):
        driver = make(store=Gated, look_ahead="always")
        driver.submit(0, "loop")
        driver.first(0, Reported)
        (tmp_path / "fetched").unlink(missing_ok=True)
        start = Start(9, {}, {"weights": driver.store.put("donor", b"x")})
        driver.submit(1, "save", start=start)
        driver.pump((tmp_path / "fetched").exists)
        driver.executor.answer(1, stop=True)
        assert driver.first(1, Lost).preempted
        driver.submit(2, "save", start=start)
        assert not driver.seen(1, Started) + driver.seen(2, Started)
        driver.executor.answer(0, stop=True)
        assert driver.first(2, Finished).result.started_from_donor

    def test_a_checkpoint_is_stored_behind_training_and_says_what_came_after(self, make, tmp_path):
        driver = make(store=Gated, look_ahead="always", checkpoint_every=0.3)
        (tmp_path / "closed").touch()
        driver.submit(0, "loop")
        driver.pump(lambda: len(driver.seen(0, Reported)) > 35)
        (tmp_path / "closed").unlink()
        saved = driver.first(0, Checkpointed)
        before = driver.events[: driver.events.index(saved)]
        reports = sum(isinstance(event, Reported) for event in before)
        assert reports - saved.since.get("valid_acc", 0) == int(driver.store.get(saved.blob))

    def test_jobs_that_share_a_worker_stop_fail_and_are_killed_one_by_one(self, make):
        driver = make(**SHARING)
        driver.submit(0, "loop")
        driver.first(0, Reported)
        assert driver.result(1, "raise").error.startswith("ValueError")
        driver.submit(2, "loop")
        assert driver.first(2, Started).worker == driver.first(0, Started).worker
        assert driver.executor.capacity == 0
        driver.executor.kill(2)
        assert driver.result(3, "work").outcome.details == {"trials_at_once": 2}
        driver.executor.answer(0, stop=True)
        assert driver.first(0, Finished).result.state == "pruned"
        assert not driver.seen(2, Finished) + driver.seen(0, Lost)

    def test_by_default_a_worker_takes_as_many_jobs_as_its_memory_allows(self, make):
        driver = make(trainer="executor_contract:Roomy")
        driver.submit(0, "loop")
        assert driver.pump(lambda: driver.executor.slots - 1) == 2
        for trial in (1, 2):
            driver.submit(trial, "loop")
            driver.first(trial, Started)
        assert driver.executor.capacity == 0
        driver.executor.answer(0, stop=True)
        assert driver.first(0, Finished).result.outcome.details == {"trials_at_once": 3}

    def test_a_trainer_that_is_not_made_for_sharing_is_refused(self, make):
        with pytest.raises(UsageError, match="runs one trial at a time"):
            make(trials_per_device=2).submit(0, "work")

    def test_a_trainer_that_cannot_prepare_stops_the_run(self, make):
        with pytest.raises(UsageError, match="the data is gone"):
            make(trainer="executor_contract:Unready").submit(0, "work")


class ProcessContract(Contract):
    """For executors whose workers are processes."""

    def test_a_dead_worker_loses_its_attempt_and_is_replaced(self, make):
        driver = make()
        driver.submit(0, "die_once")
        lost = driver.first(0, Lost)
        assert not lost.preempted
        assert "worker" in lost.cause
        assert driver.result(0, "die_once", attempt=1).state == "complete"

    def test_kill_and_close_end_the_whole_process_tree(self, make):
        driver = make()

        def hang(trial):
            driver.submit(trial, "hang")
            return [psutil.Process(pid) for pid in driver.first(trial, Reported).metrics.values()]

        processes = hang(0)
        assert "trial 0 does hang" in driver.executor.kill(0)
        until(lambda: not alive(processes))
        processes = hang(1)
        driver.executor.close()
        until(lambda: not alive(processes))

    def test_ranks_meet_and_live_and_die_together(self, make):
        driver = make(**TWO_RANKS)
        ranks = driver.result(0, "work").outcome.details["ranks"]
        assert [rank["placement"] for rank in ranks] == [[0, 2], [1, 2]]
        assert [(rank["RANK"], rank["WORLD_SIZE"]) for rank in ranks] == [("0", "2"), ("1", "2")]
        assert [event.metrics for event in driver.seen(0, Reported)] == [{"valid_acc": 0}]

        driver.submit(1, "die")  # rank 0 fails for want of its peer, which is not its fault
        assert not driver.first(1, Lost).preempted
        assert driver.result(2, "raise").error.startswith("ValueError")
        assert not driver.seen(1, Finished)

        driver.submit(3, "evicted")  # only rank 1 gets the signal, and only rank 0 checkpoints
        assert driver.first(3, Lost).preempted
        assert driver.seen(3, Checkpointed)

    def test_no_job_is_asked_for_before_the_slowest_rank_has_given_the_last_result(self, make):
        driver = make(**TWO_RANKS, look_ahead="never")
        driver.submit(0, "lag")
        driver.pump(lambda: driver.executor.capacity)
        assert driver.seen(0, Finished)

    def test_no_trial_pays_for_a_neighbour_that_hangs_or_kills_the_worker(self, make, tmp_path):
        driver = make(**SHARING)
        driver.submit(0, "loop")
        driver.submit(1, "hang")
        hung = [psutil.Process(pid) for pid in driver.first(1, Reported).metrics.values()]
        assert driver.executor.kill(1) == "trial 1 does hang\n"
        assert driver.first(0, Lost).preempted
        assert driver.seen(0, Checkpointed)
        driver.pump(lambda: not alive(hung))

        driver.submit(2, "loop")
        driver.first(2, Reported)
        driver.submit(3, "die")
        assert all(driver.first(trial, Lost).preempted for trial in (2, 3))
        driver.events.clear()
        driver.submit(3, "die", attempt=1)
        assert not driver.first(3, Lost).preempted  # alone, it is held to account

    def test_running_out_of_memory_fails_a_trial_only_when_it_is_alone(self, make):
        driver = make(**SHARING)
        driver.submit(0, "loop")
        driver.first(0, Reported)
        driver.submit(1, "exhaust")
        assert driver.first(1, Lost).preempted
        driver.executor.answer(0, stop=True)
        assert driver.first(0, Finished).result.state == "pruned"
        assert driver.result(1, "exhaust", attempt=1).error.startswith("out of memory")

    def test_neither_a_closed_output_nor_an_unprintable_error_harms_the_worker(self, make):
        driver = make(trainer="executor_contract:unruly")
        first, second = (driver.result(trial, "work") for trial in (0, 1))
        assert first.error == second.error == r"ValueError: no file \udcff"
        assert second.log.startswith("trial 1\n")

    def test_workers_are_recycled(self, make):
        driver = make(recycle_after=2)
        pids = [driver.result(trial, "work").outcome.metrics["pid"] for trial in range(3)]
        assert pids[0] == pids[1] != pids[2]
