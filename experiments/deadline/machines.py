"""Simulated machines, and an executor that runs jobs on them by a virtual clock."""

import math
from dataclasses import dataclass, field

import numpy as np
from curves import accuracy, network_of

from evolve.core import Blob, Outcome
from evolve.core.job import Job, Result
from evolve.executors.events import Finished, Started

KEPT = 0.6
"""What a donor's training is worth to the next trial, as a share of its examples."""
_SERIAL = 0.16
"""The share of a network's arithmetic that more threads do not speed up, in Amdahl's law. It makes
a ResNet-8 1.55 times as fast on two cores, as was measured. More cores were not measured."""


@dataclass(frozen=True)
class Machine:
    """The figures come from runs on two cores and on an H100. The TPU's speed is an H100's."""

    stream: str
    devices: int
    trials_per_device: int
    worker_startup: float
    startup: float
    """The seconds before a new architecture's steps are steady."""
    depthwise_startup: float = 0.0
    first_startup: float = 0.0
    """What a worker's first trial takes on top."""
    slowness: float = 1.0
    threads: int = 1

    def seconds_per_example(self, network, batch_size):
        if self.stream == "cpu":
            fixed = 0.5 + 64 / batch_size
            arithmetic = network.flops / 1.5e6 * (_SERIAL + (1 - _SERIAL) / self.threads)
            seconds = 68e-6 * (fixed + arithmetic) * (1 + 2.2 * network.depthwise)
        else:
            seconds = network.step_ms / 1000 * (0.35 / batch_size + 0.65 / 512)
        return self.slowness * seconds

    def load(self, network):
        """Give the share of a device that the network keeps busy when it trains alone."""
        return network.step_ms / (network.step_ms + 0.5) if self.stream == "gpu" else 1.0

    def startup_of(self, network):
        return self.startup + self.depthwise_startup * (network.depthwise > 0)


MACHINES = {
    "two cores": Machine("cpu", 2, 1, 4, 0.15),
    "H100": Machine("gpu", 1, 8, 18, 0.3, 0.1, 1.5),
    "8 H100s": Machine("gpu", 8, 8, 18, 0.3, 0.1, 1.5),
    "TPU": Machine("tpu", 1, 1, 15, 30),
    "16 cores": Machine("cpu", 4, 1, 4, 0.15, threads=4),
    "16 cores, a worker each": Machine("cpu", 16, 1, 4, 0.15),
    "H100, release": Machine("gpu", 1, 1, 8, 1.7, 12, 3, slowness=2.2),
    "H100, release, no benchmark": Machine("gpu", 1, 1, 8, 0.2, 6.5, 0.5, slowness=2.2),
}
"""The last two have the first release's trainer, with `cudnn.benchmark` on and off."""


@dataclass
class Running:
    """A job on a device. Its `work` is counted in seconds of having the device to itself."""

    job: Job
    device: int
    ends_at: float
    recipe: object
    pace: float
    startup: float
    began: float | None = None
    work: float = 0.0
    company: int = 1
    network: object = field(default=None)


class SimulatedExecutor:
    """Has the part of an executor's interface that the controller uses in an undisturbed run."""

    queue = ()

    def expect(self, jobs):
        pass

    def __init__(self, machine, settings, data, seed):
        self.machine, self.settings, self.data = machine, settings, data
        self.now = self._ready_at = 0.0
        self.workers = [f"{machine.stream}{number}" for number in range(machine.devices)]
        self.truth, self.examples, self.startup_seconds = {}, {}, 0.0
        self._rng = np.random.default_rng([seed, 27])
        self._jobs, self._events, self._compiled = [], [], set()
        self.restart()

    def restart(self):
        """Start the workers anew, as a resume does."""
        self._ready_at, self._first_steps = self.now + self.machine.worker_startup, {}

    def _limit(self, device):
        """Give the trials that fit, which is one until the first has taken its first steps."""
        settled = self.now >= self._first_steps.get(device, math.inf)
        return self.machine.trials_per_device if settled or self.machine.stream != "gpu" else 1

    def _on(self, device):
        return [run for run in self._jobs if run.device == device]

    def _open(self):
        return [
            device
            for device in range(self.machine.devices)
            if self.now >= self._ready_at and len(self._on(device)) < self._limit(device)
            if not any(run.job.resources.alone for run in self._on(device))
        ]

    @property
    def slots(self):
        return sum(map(self._limit, range(self.machine.devices)))

    @property
    def capacity(self):
        return len(self._open())

    def submit(self, job):
        machine, network = self.machine, network_of(job.genome)
        device = min(self._open(), key=lambda device: len(self._on(device)))
        recipe = self.settings.train.model_copy(update=getattr(job, "recipe", {}))
        startup = machine.startup_of(network) * self._rng.lognormal(0, 0.1)
        if machine.stream == "tpu" and (network, recipe.batch_size) in self._compiled:
            startup = 1.0
        self._compiled.add((network, recipe.batch_size))
        if device not in self._first_steps:
            startup += machine.first_startup
            self._first_steps[device] = self.now + startup
        pace = machine.seconds_per_example(network, recipe.batch_size) * self._rng.lognormal(0, 0.1)
        ends_at = self.now + job.budget.seconds
        self._jobs.append(Running(job, device, ends_at, recipe, pace, startup, network=network))
        self._admit()

    def _admit(self):
        for run in self._jobs:
            if run.began is None and not (
                run.job.resources.alone and len(self._on(run.device)) > 1
            ):
                run.began = self.now
                self._events.append(
                    Started(run.job.trial, run.job.attempt, self.workers[run.device])
                )

    def _with_validation(self, run):
        """Give the seconds of work for each training example, and for the last validation."""
        validation = run.pace * self.data.valid_size / 3
        between = self.data.train_size * getattr(run.job.budget, "validate_every", 1)
        return run.pace + validation / between, validation / 2

    def _end_of(self, run, rate):
        each, last = self._with_validation(run)
        most = run.job.budget.epochs * self.data.train_size * each + last
        least = 3 * run.recipe.batch_size * each + last
        soonest, latest = (self.now + (work - run.work) / rate for work in (least, most))
        return max(min(latest, run.ends_at), soonest, self.now)

    def wait(self, timeout):
        """Move the clock to the next moment at which anything changes."""
        if timeout and not self._events:
            begun = [run for run in self._jobs if run.began is not None]
            training = [run for run in begun if run.began + run.startup <= self.now]
            loads = [0.0] * self.machine.devices
            for run in training:
                loads[run.device] += self.machine.load(run.network)
            rates = [1 / max(loads[run.device], 1) for run in training]
            ends = [self._end_of(run, rate) for run, rate in zip(training, rates, strict=True)]
            moments = [self._ready_at, *(run.began + run.startup for run in begun)]
            later = [moment for moment in moments if moment > self.now]
            moment = min([*ends, *later], default=self.now + timeout)
            for run, rate in zip(training, rates, strict=True):
                run.work += (moment - self.now) * rate
                run.company = max(run.company, len(self._on(run.device)))
            self.now = moment
            for run, end in zip(training, ends, strict=True):
                if end <= moment:
                    self._finish(run)
            self._admit()
        events, self._events = self._events, []
        return events

    def _finish(self, run):
        job, recipe, data = run.job, run.recipe, self.data
        self._jobs.remove(run)
        each, last = self._with_validation(run)
        examples = behind = (run.work - last) / each
        if job.start:
            same = job.start.genome == job.genome
            behind += KEPT * (1 if same else 0.5) * self.examples[job.start.trial]
        true = accuracy(run.network, behind, recipe.batch_size, recipe.cutout, data.train_size)
        true += self._rng.normal(0, 0.02) * (100 - true) * (1 + 30_000 / (behind + 10_000))
        true = min(max(true, 5), 99)
        # Networks err on much the same validation images, so only part of this error is their own.
        score = true + self._rng.normal(0, 0.6) * math.sqrt(true * (100 - true) / data.valid_size)
        self.truth[job.trial], self.examples[job.trial] = true, behind
        self.startup_seconds += run.startup
        speed = run.work / run.pace / (self.now - run.began - run.startup)
        details = {"device": self.machine.stream, "startup_seconds": run.startup}
        details |= {"train_examples_per_second": speed, "trials_at_once": run.company}
        outcome = Outcome({"valid_acc": score}, round(examples / data.train_size, 3), None, details)
        names = ["weights", "logits"] if job.teaches else ["weights"]
        blobs = {name: Blob(f"{job.trial}-{name}", f"{job.trial}-{name}", 0) for name in names}
        result = Result("complete", outcome, blobs, job.start is not None)
        self._events.append(Finished(job.trial, job.attempt, result))

    def answer(self, trial, stop):
        """End a trial that is still running when the grace after the deadline is over."""
        (run,) = [run for run in self._jobs if run.job.trial == trial]
        self._jobs.remove(run)
        self._events.append(Finished(trial, run.job.attempt, Result("pruned")))
