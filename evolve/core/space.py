"""The base classes of search spaces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from evolve.core.config import ProblemSettings
from evolve.core.data import DataInfo
from evolve.core.genes import Gene, Genome, assemble, count_genomes, every_genome, same_value
from evolve.core.graph import Graph
from evolve.core.source import Source
from evolve.core.transfer import Transfer
from evolve.errors import unknown

if TYPE_CHECKING:
    from numpy.random import Generator


class Space:
    """The base class of search spaces. A subclass must declare `genes`; the rest has defaults.

    Genomes passed to a space may hold more genes than it declared, such as `train.*`.
    """

    genes: Sequence[Gene] = ()
    declares_genes: ClassVar[bool] = True
    """Whether `genes` lists them all. If not, each trial asks for its own while it runs."""
    objectives: Sequence[str] = ("valid_acc", "flops")
    """The objectives to optimise when the settings name none."""
    metrics: Sequence[str] | None = None
    """The metrics that the space's own trainer gives, if known, so a typo is caught early."""
    trainer: ClassVar[str | None] = None
    """The `module:attribute` of the trainer used when the settings name none."""
    executor: ClassVar[str] = "local"
    """The executor used when the settings name none."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Default settings for this space, by dotted name. They override a general preset."""
    unused: ClassVar[frozenset[str]] = frozenset()
    """The settings that do nothing in this space. Presets skip them, and a user's are refused."""

    def __init__(self, settings: ProblemSettings) -> None:
        self.settings = settings
        """The run's `Settings`, of which a space reads its own sections."""

    def valid(self, genome: Genome) -> bool:
        """Whether the genome can be evaluated. An invalid one is never proposed."""
        return True

    def canonical(self, genome: Genome) -> Any:
        """Return a JSON value that is equal for two genomes exactly if they are equivalent."""
        return {gene.name: genome[gene.name] for gene in self.genes if gene.name in genome}

    def completed(self, genome: Genome) -> Genome:
        """Return the genome with any omitted genes filled in whose values it implies."""
        return genome

    def accounts_for(self) -> Collection[str]:
        """Name the genes from the settings that `canonical` covers, so keys need not add them."""
        return ()

    def cost(self, genome: Genome) -> Mapping[str, float]:
        """Return the metrics known without training. Each proposal calls it hundreds of times."""
        return {}

    def slow_to_cost(self) -> bool:
        """Return whether `valid` and `cost` are so slow that a proposal should try only dozens."""
        return False

    def coverage(self, donor: Genome, child: Genome) -> float:
        """Return the share of the child's parameters that it can inherit from the donor, or 0."""
        return 0.0

    def contradicts(self, genome: Genome, metrics: Mapping[str, float]) -> bool:
        """Return whether an imported result is known to be wrong here, as from another table."""
        return False

    @property
    def code_draws_split(self) -> bool:
        """Whether the user's code makes the validation split, so that editing it may change it."""
        return False

    def split_genes(self) -> Collection[str]:
        """Name the genes that choose a trial's validation data. A child keeps its donor's."""
        return ()

    def same_split(self, donor: Genome, child: Genome) -> bool:
        """Return whether the two genomes agree on every gene that chooses the validation data."""
        return all(same_value(donor.get(name), child.get(name)) for name in self.split_genes())

    def hands_on(self, blobs: Collection[str]) -> bool:
        """Return whether other trials can inherit from a trial that saved blobs of these names."""
        return True

    def sample(self, rng: Generator) -> Genome:
        """Draw a random genome of the space's own genes. It may be invalid."""
        return assemble(self.genes, lambda gene: gene.from_unit(rng.random()))

    def openers(self) -> Sequence[Genome]:
        """Return genomes to try first and never stop early, with the configured settings."""
        return ()

    def size(self) -> float:
        """Return an upper bound on how many genomes `genomes` yields."""
        return count_genomes(self.genes)

    def genomes(self) -> Iterator[Genome]:
        """Yield every genome of a finite space."""
        return every_genome(self.genes)

    def parse(self, text: str) -> Genome:
        """Return the genome that a name or other short form stands for, or raise UsageError."""
        raise unknown("genome", text, [], "a JSON object with a value for each gene")

    def describe(self, genome: Genome) -> list[dict[str, str]]:
        """Return the rows of a table that describes the genome, as `evolve inspect` shows it."""
        return [{"gene": name, "value": str(value)} for name, value in genome.items()]

    def graphs(self, genome: Genome) -> Sequence[Graph]:
        """Return the genome's cells or phases as graphs, for drawing."""
        return ()


class NeuralSpace(Space, ABC):
    """A space of classifiers, which the built-in trainer can train."""

    trainer = "evolve_trainers.trainer:NetworkTrainer"
    metrics: Sequence[str] = (
        *("valid_acc", "valid_loss", "balanced_acc", "macro_f1", "train_loss", "latency_ms"),
    )
    inputs: ClassVar[Literal["images", "text", "tensors"]] = "images"
    can_be_probed: ClassVar[bool] = False
    """Whether its networks are pretrained and support `evolve_trainers.probing`'s linear probes."""

    def __init__(self, settings: ProblemSettings, data: DataInfo) -> None:
        super().__init__(settings)
        self.data = data

    @abstractmethod
    def build(self, genome: Genome) -> Any:
        """Build the genome's `torch.nn.Module`, which maps standardised NCHW images to logits.

        While training it may return `(logits, auxiliary_logits)`. If it has `set_progress(share)`,
        that is called before each epoch with the share of training done. Its feature maps are
        channels-last unless it has a true attribute `keeps_layout`.
        """

    def ladders(self) -> Sequence[Sequence[Genome]]:
        """Return families of good genomes, each sorted by cost, for a search with a deadline.

        For networks trained from scratch, the family that learns fastest comes first.
        """
        return ()

    def published(self, genome: Genome) -> Any:
        """Build the network with its pretrained weights, or return None if it has none."""
        return None

    @classmethod
    def supplied(cls, settings: ProblemSettings) -> Mapping[str, Any]:
        """Look up values for the settings that the user left out of a new run, by dotted name."""
        return {}

    def fetch(self) -> None:
        """Download the pretrained weights before a run starts, or raise UsageError."""

    def blueprint(self, genome: Genome) -> Any:
        """Return any JSON that `rebuild` needs besides the genome. Exported models store it."""
        return None

    def source(self, genome: Genome) -> Source | None:
        """Describe the network as standalone Python for export, or return None if unsupported."""
        return None

    @classmethod
    def rebuild(
        cls, settings: ProblemSettings, data: DataInfo, genome: Genome, blueprint: Any
    ) -> Any:
        """Build an exported model's network again, without internet access or the run's files."""
        return cls(settings, data).build(genome)

    @abstractmethod
    def transfer(self, donor: Genome, child: Genome) -> Transfer:
        """Plan which slices of the donor's tensors are copied into the child."""

    def traced_on(self) -> Any:
        """Return an input for tracing which weights to inherit, or None to follow `transfer`."""
        return None

    def coverage(self, donor: Genome, child: Genome) -> float:
        return self.transfer(donor, child).coverage
