"""What goes to a trainer and what comes back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Protocol

from evolve.core.config import ProblemSettings
from evolve.core.data import DataInfo
from evolve.core.genes import Genome
from evolve.core.space import Space

IMPORTED = "start-"
"""Begins the names of blobs that were copied from another run, which are never deleted."""
SHARED = "frozen-"
"""A blob that is saved under a name with this prefix is stored once for all trials that have it."""
SEED = "lineage_seed"
"""The key in a trial's details for the seed that its descendants must draw their split with."""

FinalState = Literal["complete", "pruned", "failed"]
StartMode = Literal["inherit", "continue"]


@dataclass(frozen=True)
class Blob:
    """An immutable file in the blob store."""

    name: str
    sha256: str
    size: int


class BlobError(Exception):
    """A blob is lost, corrupt or out of reach. Its content is never handed out."""


class Preempted(BaseException):
    """Ends an attempt without failing its trial. The next starts from the last checkpoint."""


@dataclass(frozen=True)
class Start:
    """A donor's genome and blobs, to `inherit` (weights only) or `continue` (optimiser too)."""

    trial: int
    genome: Genome
    blobs: Mapping[str, Blob]
    mode: StartMode = "inherit"
    lineage_epochs: float = 0
    """The training behind those weights."""
    seed: int | None = None
    """The seed of the lineage's first trial."""


@dataclass(frozen=True)
class Budget:
    """How much to train in one trial, whatever it starts from."""

    epochs: float
    """At 0, the built-in trainer fits only the head: a linear probe, which may break the limits."""
    seconds: float | None = None
    """If these run out first, the trial ends then, with its schedule squeezed to fit."""
    hold: float = 0.0
    """The share of the trial for which the rate stays at its peak, as suits one that will go on."""
    validate_every: int = 1
    """The epochs between two validations, each of which is a report. The end always has one."""


@dataclass(frozen=True)
class Resources:
    """What a job needs beyond an ordinary turn on a worker."""

    alone: bool = False
    """Whether its worker must run no other trial beside it."""
    threads: int | None = None
    """CPU threads, in place of its worker's share. A job that names them runs alone."""


@dataclass(frozen=True, kw_only=True, slots=True)
class JobSpec:
    """What a proposal asks of the trainer. The trial records it, and each of its jobs has it."""

    budget: Budget | None = None
    """By default, what the settings or the user's code say."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Values that replace those of the `train` settings for this job, such as `batch_size`."""
    keep: Literal["weights", "state"] = "weights"
    """What to store at the end: enough to inherit from, or all that is needed to continue."""
    checkpoint_epochs: bool = False
    """Whether to checkpoint after every epoch, and not only when it is time."""
    split: Literal["valid", "test"] = "valid"
    """With `test`, the final weights are scored on the test split too."""
    resources: Resources = Resources()
    teaches: bool = False
    """Whether to store its logits on the training examples too, for other trials to distil."""
    teacher: int | None = None
    """A trial that did so, and whose logits make up the share `train.distill` of the targets."""

    def spec(self) -> dict[str, Any]:
        """These fields, as keywords."""
        return {field.name: getattr(self, field.name) for field in fields(JobSpec)}


@dataclass(frozen=True)
class Job(JobSpec):
    """One attempt at one trial."""

    trial: int
    attempt: int
    genome: Genome
    seed: int
    """The same for every attempt."""
    start: Start | None = None
    checkpoint: Blob | None = None
    """An earlier attempt's last checkpoint. Where it can be read, it replaces `start`."""
    stoppable: bool = False
    """Whether each report waits for the controller's verdict."""
    rehearsal: bool = False
    """A dry run: the trainer's `rehearse` is called in place of `train`."""
    latency_ms: float | None = None
    """What an earlier trial measured for the same architecture."""
    teacher_blobs: Mapping[str, Blob] = field(default_factory=dict)
    shared_blobs: Mapping[str, Blob] = field(default_factory=dict)
    """By checksum, the shared blobs that are in the store and stay there while the job runs."""

    @property
    def lineage_seed(self) -> int:
        """The seed that the job has in common with the trials whose training it goes on from."""
        return self.seed if self.start is None or self.start.seed is None else self.start.seed


@dataclass(frozen=True)
class Outcome:
    """What a trainer may return in place of a plain dict of metrics."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    epochs: float | None = None
    """Epochs trained; by default, the number of reports."""
    inherited: float | None = None
    """The share of parameters taken from the donor; by default, the space's coverage."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON facts for the record, such as the device and the compile time."""
    declined: str | None = None
    """Why the genome was not worth training. The trial is then recorded as pruned."""


@dataclass(frozen=True)
class Result:
    """How an attempt ended. A failure is a result."""

    state: FinalState
    outcome: Outcome = field(default_factory=Outcome)
    blobs: Mapping[str, Blob] = field(default_factory=dict)
    started_from_donor: bool = False
    error: str | None = None
    log: str = ""
    """The end of a failed attempt's output."""


@dataclass(frozen=True)
class Placement:
    """Where one process of a worker computes."""

    stream: str = "cpu"
    threads: int = 1
    rank: int = 0
    ranks: int = 1
    sharers: int = 1
    """How many workers share the device's memory."""
    trials: int = 1
    """The most jobs that the process runs at once, each on a thread of its own."""

    @property
    def device(self) -> str:
        """The torch device's name. A process sees only the devices that it was given."""
        return {"cpu": "cpu", "gpu": "cuda", "tpu": "xla"}[self.stream]


@dataclass(frozen=True)
class Workload:
    """What every job of a run has in common. A worker gets it once."""

    settings: ProblemSettings
    """The run's `Settings`, of which a trainer reads its own sections."""
    space: Space
    data: DataInfo | None
    dataset: bytes | None = field(default=None, repr=False)
    """A data set that was given from Python, pickled, for workers on other machines."""
    uses_test_split: bool = False
    """Whether jobs will ask for it, so that a fault in it can stop the run before any starts."""


class Context(Protocol):
    """A trainer's view of the run during one job."""

    @property
    def workload(self) -> Workload:
        """The run's settings, space and data."""

    @property
    def placement(self) -> Placement:
        """This process's stream, threads and rank."""

    @property
    def device(self) -> str:
        """The torch device to train on: `cpu`, `cuda` or `xla`."""

    @property
    def folder(self) -> Path:
        """A folder for the trial's own files, which all its attempts share. Made on first use."""

    @property
    def should_stop(self) -> bool:
        """Whether to return now. The trial is then recorded as pruned. Cheap to ask."""

    @property
    def seconds_left(self) -> float:
        """Of the job's budget, counted from when the worker got it. Infinite without one."""

    @property
    def checkpoint_due(self) -> bool:
        """Whether to call `save_checkpoint` now: it is time, or the worker is being preempted."""

    def report(self, metrics: Mapping[str, float]) -> bool:
        """Add a point to the trial's curves, and return `should_stop`."""

    def advance(self, share: float) -> None:
        """Say after each step how much of the job is done, so that the worker can plan ahead."""

    def save_blob(self, name: str, content: bytes, suffix: str = "") -> None:
        """Store a file with the result, while the job goes on.

        The result is recorded once it is safe, and children get it in `job.start.blobs[name]`.
        """

    def load_blob(self, blob: Blob) -> bytes:
        """A blob's verified content. Raises BlobError, which the trial's record notes."""

    def save_checkpoint(self, content: bytes) -> None:
        """Store what a later attempt gets as `job.checkpoint`.

        Raises Preempted afterwards if the worker has been told to leave.
        """

    def recycle(self) -> None:
        """Have this worker replaced by a fresh process after the job."""


class Trainer(Protocol):
    """Evaluates genomes. One instance serves all of a worker's jobs, so it can keep data loaded.

    A plain function `train(job, context)` is a trainer too. More methods are optional:

    - `prepare(workload, placement)` is called once before any job. An error there stops the run.
    - `rehearse(job, context)` returns an estimate of the job's seconds, for `--dry-run`.
    - `warm_up(job)` is called on another thread while the job waits for its turn, as to compile.
    - `has_room(trials)` says whether memory allows one more trial beside that many. Only a trainer
      that has it can have `--trials-per-device`, under which several threads call `train` at once.
    - `gains_from_sharing(workload, placement)` says whether such a trainer should run several
      trials by default. Without it, it does so on a GPU.
    """

    def train(self, job: Job, context: Context) -> Outcome | Mapping[str, float] | None:
        """Run one job. Metrics returned here override the last ones reported."""
