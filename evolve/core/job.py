"""The job that is sent to a trainer, the result that it returns, and the trainer's protocol."""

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
"""The name prefix of blobs that were copied from another run. They are never deleted."""
SHARED = "frozen-"
"""The name prefix of blobs that are stored once and shared by all trials with the same content."""
SEED = "lineage_seed"
"""The key in a trial's details for the seed with which its descendants must split the data."""

FinalState = Literal["complete", "pruned", "failed"]
StartMode = Literal["inherit", "continue"]


@dataclass(frozen=True)
class Blob:
    """An immutable file in the blob store."""

    name: str
    sha256: str
    size: int


class BlobError(Exception):
    """Raised when a blob is missing, corrupt or unreachable, instead of returning bad content."""


class Preempted(BaseException):
    """Ends an attempt without failing its trial, which resumes from its last checkpoint."""


@dataclass(frozen=True)
class Start:
    """The donor of a job, which may `inherit` its weights or `continue` its optimiser too."""

    trial: int
    genome: Genome
    blobs: Mapping[str, Blob]
    mode: StartMode = "inherit"
    lineage_epochs: float = 0
    """The total epochs for which the donor's weights were trained, including by its ancestors."""
    seed: int | None = None
    """The seed of the lineage's first trial."""


@dataclass(frozen=True)
class Budget:
    """How much to train in one trial, not counting the training of any inherited weights."""

    epochs: float
    """The epochs to train. At 0 the built-in trainer runs a linear probe, exempt from limits."""
    seconds: float | None = None
    """A time limit. If the epochs would take longer, the schedule is compressed to end on time."""
    hold: float = 0.0
    """The share of the trial spent at the peak learning rate. It suits a trial to be continued."""
    validate_every: int = 1
    """Validate and report every this many epochs, and always at the end."""


@dataclass(frozen=True)
class Resources:
    """A job's special demands on its worker: exclusive use, or a number of CPU threads."""

    alone: bool = False
    """Whether the job needs its worker to itself, with no other trial running on it."""
    threads: int | None = None
    """The CPU threads to use instead of the worker's share. A job that sets this runs alone."""


@dataclass(frozen=True, kw_only=True, slots=True)
class JobSpec:
    """The training options that a strategy's proposal, its trial and the trial's jobs share."""

    budget: Budget | None = None
    """How much to train. If None, the settings or the user's code decide."""
    recipe: Mapping[str, Any] = field(default_factory=dict)
    """Values that replace those of the `train` settings for this job, such as `batch_size`."""
    keep: Literal["weights", "state"] = "weights"
    """What to store at the end: enough to inherit from, or all that is needed to continue."""
    checkpoint_epochs: bool = False
    """Whether to save a checkpoint after every epoch, as well as every `checkpoint_every`."""
    split: Literal["valid", "test"] = "valid"
    """The split to score on. With `test`, the final weights are also scored on the test split."""
    resources: Resources = Resources()
    teaches: bool = False
    """Whether to store the model's logits on the training set, for other trials to distil from."""
    teacher: int | None = None
    """The trial whose stored logits this one distils from, with weight `train.distill`."""
    pseudo_labels: bool = False
    """Whether a job that `teaches` also stores logits for the unlabelled examples, as far as its
    time allows. The trials that distil from it then learn from those examples too."""
    exempt: bool = False
    """Whether it trains even if it is over a limit, as a teacher may. It stays off the front."""

    def spec(self) -> dict[str, Any]:
        """Return the `JobSpec` fields as a dict of keyword arguments."""
        return {field.name: getattr(self, field.name) for field in fields(JobSpec)}


@dataclass(frozen=True)
class Job(JobSpec):
    """Everything that a trainer needs to run one attempt at one trial."""

    trial: int
    attempt: int
    genome: Genome
    seed: int
    """The random seed for training, which is the same for every attempt at the trial."""
    start: Start | None = None
    checkpoint: Blob | None = None
    """An earlier attempt's last checkpoint. Where it can be read, it replaces `start`."""
    stoppable: bool = False
    """Whether each report waits for the controller to decide if the trial is stopped early."""
    rehearsal: bool = False
    """Whether this is a dry run, which calls the trainer's `rehearse` instead of `train`."""
    latency_ms: float | None = None
    """The latency that an earlier trial measured for the same architecture, if any."""
    teacher_blobs: Mapping[str, Blob] = field(default_factory=dict)
    shared_blobs: Mapping[str, Blob] = field(default_factory=dict)
    """The shared blobs that are already stored, by checksum. They are kept while the job runs."""

    @property
    def lineage_seed(self) -> int:
        """The seed of the first trial in this job's lineage, or its own if it has no donor."""
        return self.seed if self.start is None or self.start.seed is None else self.start.seed


@dataclass(frozen=True)
class Outcome:
    """A trainer's metrics with extra facts. A trainer may return it instead of a dict."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    epochs: float | None = None
    """The number of epochs trained. By default, the number of reports."""
    inherited: float | None = None
    """The share of parameters taken from the donor; by default, the space's coverage."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON facts for the record, such as the device and the compile time."""
    declined: str | None = None
    """The reason why the trainer skipped this genome. The trial is then recorded as pruned."""
    ran_to_end: bool = False
    """Whether all the training was done. If so, having been told to stop does not prune it."""


@dataclass(frozen=True)
class Result:
    """The final state, outcome and blobs of one attempt at a trial, even one that failed."""

    state: FinalState
    outcome: Outcome = field(default_factory=Outcome)
    blobs: Mapping[str, Blob] = field(default_factory=dict)
    started_from_donor: bool = False
    error: str | None = None
    log: str = ""
    """The end of a failed attempt's output."""


@dataclass(frozen=True)
class Placement:
    """The kind of device, the CPU threads and the rank that one worker process uses."""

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
    """The settings, space and data that all jobs of a run share. A worker receives them once."""

    settings: ProblemSettings
    """The run's `Settings`, of which a trainer reads its own sections."""
    space: Space
    data: DataInfo | None
    dataset: bytes | None = field(default=None, repr=False)
    """A data set that was given from Python, pickled, for workers on other machines."""
    uses_test_split: bool = False
    """Whether jobs will use the test split. If so, it is checked before any trial starts."""


class Context(Protocol):
    """What a trainer uses during one job to report metrics, store files and learn when to stop."""

    @property
    def workload(self) -> Workload:
        """The run's settings, space and data."""

    @property
    def placement(self) -> Placement:
        """This process's kind of device, number of CPU threads and rank."""

    @property
    def device(self) -> str:
        """The torch device to train on: `cpu`, `cuda` or `xla`."""

    @property
    def folder(self) -> Path:
        """A folder for the trial's own files, which all its attempts share. Made on first use."""

    @property
    def should_stop(self) -> bool:
        """Whether the trainer should return now, leaving the trial pruned. It is cheap to check."""

    @property
    def seconds_left(self) -> float:
        """The seconds left of the job's time budget since the worker got it, or infinity."""

    @property
    def checkpoint_due(self) -> bool:
        """Whether to call `save_checkpoint` now: it is time, or the worker is being preempted."""

    def report(self, metrics: Mapping[str, float]) -> bool:
        """Add a point to the trial's curves, and return `should_stop`."""

    def overrule_stop(self) -> None:
        """Go on although the last report said to stop. Later reports are judged afresh."""

    def note_gene(self, name: str, value: Any, distribution: str) -> None:
        """Record a gene that an Optuna objective has asked for, and its distribution as JSON."""

    def advance(self, share: float) -> None:
        """Report the share of the job that is done, so that the worker can plan its next job."""

    def save_blob(self, name: str, content: bytes, suffix: str = "") -> None:
        """Store a file with the result, while the job goes on.

        The result is recorded once it is safe, and children get it in `job.start.blobs[name]`.
        """

    def load_blob(self, blob: Blob) -> bytes:
        """Read a blob and verify its checksum. Raises BlobError, which is noted on the trial."""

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
