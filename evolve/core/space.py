"""What a search space declares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from evolve.core.config import ProblemSettings
from evolve.core.data import DataInfo
from evolve.core.genes import Gene, Genome, assemble, count_genomes, every_genome
from evolve.core.graph import Graph
from evolve.core.source import Source
from evolve.core.transfer import Transfer
from evolve.errors import unknown

if TYPE_CHECKING:
    from numpy.random import Generator


class Space:
    """Declares genes. Everything else has a default.

    Genomes passed to a space may hold more genes than it declared, such as `train.*`.
    """

    genes: Sequence[Gene] = ()
    objectives: Sequence[str] = ("valid_acc", "flops")
    """Used when the settings name none."""
    metrics: Sequence[str] | None = None
    """The metrics that the space's own trainer gives, if known, so a typo is caught early."""
    trainer: ClassVar[str | None] = None
    """The `module:attribute` of the trainer used when the settings name none."""
    executor: ClassVar[str] = "local"
    """The executor used when the settings name none."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings by dotted name that suit the space. They override the preset, and nothing else."""
    unused: ClassVar[frozenset[str]] = frozenset()
    """Settings that the space has no use for: no preset sets them, and a user may not."""

    def __init__(self, settings: ProblemSettings) -> None:
        self.settings = settings
        """The run's `Settings`, of which a space reads its own sections."""

    def valid(self, genome: Genome) -> bool:
        """Whether the genome can be evaluated. An invalid one is never proposed."""
        return True

    def canonical(self, genome: Genome) -> Any:
        """A JSON value that is equal for exactly those genomes that mean the same thing."""
        return {gene.name: genome[gene.name] for gene in self.genes if gene.name in genome}

    def completed(self, genome: Genome) -> Genome:
        """The genome with the values that it implies for genes that it leaves out."""
        return genome

    def accounts_for(self) -> Collection[str]:
        """The genes declared by the settings whose whole effect `canonical` shows."""
        return ()

    def cost(self, genome: Genome) -> Mapping[str, float]:
        """The metrics known without training. Called hundreds of times per proposal."""
        return {}

    def slow_to_cost(self) -> bool:
        """Whether `valid` and `cost` take so long that a proposal should ask about only dozens."""
        return False

    def coverage(self, donor: Genome, child: Genome) -> float:
        """The share of the child that can start from the donor's blobs; 0 for no inheritance."""
        return 0.0

    def contradicts(self, genome: Genome, metrics: Mapping[str, float]) -> bool:
        """Whether another run's result is known not to hold here, as that of another table."""
        return False

    @property
    def code_draws_split(self) -> bool:
        """Whether the user's code decides what a trial validates on, so an edit may change that."""
        return False

    def split_genes(self) -> Collection[str]:
        """Name the genes that choose which data a trial validates on. A lineage keeps them."""
        return ()

    def hands_on(self, blobs: Collection[str]) -> bool:
        """Whether a trial that left the blobs of these names can be a donor."""
        return True

    def sample(self, rng: Generator) -> Genome:
        """A random genome of the space's own genes, valid or not."""
        return assemble(self.genes, lambda gene: gene.from_unit(rng.random()))

    def openers(self) -> Sequence[Genome]:
        """Genomes to try first and never stop early. Searched settings take their set values."""
        return ()

    def size(self) -> float:
        """An upper bound on how many genomes `genomes` yields."""
        return count_genomes(self.genes)

    def genomes(self) -> Iterator[Genome]:
        """Every genome of a finite space, lazily."""
        return every_genome(self.genes)

    def parse(self, text: str) -> Genome:
        """The genome that a name or other short form stands for."""
        raise unknown("genome", text, [], "a JSON object with a value for each gene")

    def describe(self, genome: Genome) -> list[dict[str, str]]:
        """The rows of a table that shows the genome to a person."""
        return [{"gene": name, "value": str(value)} for name, value in genome.items()]

    def graphs(self, genome: Genome) -> Sequence[Graph]:
        """The genome's cells or phases, for drawing."""
        return ()


class NeuralSpace(Space, ABC):
    """A space of classifiers, which the built-in trainer can train."""

    trainer = "evolve_trainers.trainer:NetworkTrainer"
    metrics: Sequence[str] = (
        *("valid_acc", "valid_loss", "balanced_acc", "macro_f1", "train_loss", "latency_ms"),
    )
    inputs: ClassVar[Literal["images", "text", "tensors"]] = "images"
    can_be_probed: ClassVar[bool] = False
    """Whether its networks come trained, and have what `evolve_trainers.probing` asks of them."""

    def __init__(self, settings: ProblemSettings, data: DataInfo) -> None:
        super().__init__(settings)
        self.data = data

    @abstractmethod
    def build(self, genome: Genome) -> Any:
        """A `torch.nn.Module` from standardised NCHW images to logits.

        While training it may return `(logits, auxiliary_logits)`. If it has a method
        `set_progress(share)`, that is told before each epoch how far training has come. Its maps
        are channels-last unless it has a true attribute `keeps_layout`.
        """

    def ladders(self) -> Sequence[Sequence[Genome]]:
        """Families of sound networks, each by rising cost, for a search that has a deadline.

        Among new networks, the family that learns most in a second comes first.
        """
        return ()

    def published(self, genome: Genome) -> Any:
        """The network with its pretrained weights, or None to start from fresh ones."""
        return None

    @classmethod
    def supplied(cls, settings: ProblemSettings) -> Mapping[str, Any]:
        """For a new run, the settings that the user left out and that the space must look up."""
        return {}

    def fetch(self) -> None:
        """Get what `published` needs before a run starts, or raise a UsageError."""

    def blueprint(self, genome: Genome) -> Any:
        """JSON that an exported model keeps, if `rebuild` needs more than the genome."""
        return None

    def source(self, genome: Genome) -> Source | None:
        """The network as Python with no import of evolve, if the space can write that."""
        return None

    @classmethod
    def rebuild(
        cls, settings: ProblemSettings, data: DataInfo, genome: Genome, blueprint: Any
    ) -> Any:
        """What `build` gave, with no network or file to ask."""
        return cls(settings, data).build(genome)

    @abstractmethod
    def transfer(self, donor: Genome, child: Genome) -> Transfer:
        """Which slices of the donor's tensors the child starts from."""

    def traced_on(self) -> Any:
        """An input on which to trace child and donor. `transfer` then only estimates coverage."""
        return None

    def coverage(self, donor: Genome, child: Genome) -> float:
        return self.transfer(donor, child).coverage
