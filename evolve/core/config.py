"""The settings that every layer shares. A run's `Settings` extends them."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evolve.core.genes import Gene
from evolve.core.section import Section
from evolve.core.units import Count, Duration, Milliseconds, Names


def genome_text(given: Any) -> str:
    return json.dumps(given) if isinstance(given, dict) else str(given)


class RunSettings(Section):
    """How long a run goes on, and where its chance comes from."""

    trials: int | None = Field(None, ge=1)
    """Complete, pruned and failed trials in all, across resumes."""
    time: Duration | None = None
    """Running time in all, across resumes. It lifts the preset's `trials`."""
    grace: Duration = 20.0
    """How long a trial gets to checkpoint or return once told to."""
    seed: int = Field(0, ge=0)
    """Of proposals and training. The validation cut does not depend on it."""


class LatencySettings(Section):
    """The `latency` section. Giving any of it has `latency_ms` measured."""

    runtime: Literal["torch", "onnx"] | None = None
    """`--latency-runtime`. By default `torch`, on the worker's device. `onnx` times the exported
    model in ONNX Runtime, on the worker's CPU."""
    threads: int | None = Field(None, ge=1, le=1024)
    """By default 1 for `onnx`, and the worker's for `torch`."""
    batch_size: int = Field(1, ge=1, le=4096)
    """The inputs of the pass that is timed."""

    def described(self) -> str:
        onnx = self.runtime == "onnx"
        threads = f"{self.threads or 1} thread(s)" if onnx or self.threads else "a worker's threads"
        return f"{'ONNX Runtime' if onnx else 'PyTorch'}, {threads}, batches of {self.batch_size}"


class ProblemSettings(Section):
    """What is sought in a space."""

    genome: Annotated[str, BeforeValidator(genome_text)] | None = None
    """Fixes the architecture, so that only `genes` or a sweep's parameters are searched."""
    objectives: Names | None = Field(None, min_length=1, max_length=4)
    """One to four metrics, by default `valid_acc,flops`, or `balanced_acc,flops` on imbalanced
    classes. Add `:min` or `:max` where a name does not say which."""
    max_flops: Count | None = None
    """A limit that applies before training. The space must know this cost in advance."""
    max_params: Count | None = None
    """A limit on parameters, like `max_flops`."""
    max_latency: Milliseconds | None = None
    """A limit such as `5ms`. A slower network is not trained, and costs none of the `trials`."""
    latency: LatencySettings = Field(default_factory=LatencySettings)
    tie_margin: float = Field(0.0, ge=0, le=10)
    """The best trial is the cheapest whose accuracy is within this many standard errors of the
    highest. In a search of pretrained models, 1."""

    @property
    def measures_latency(self) -> bool:
        names = [objective.partition(":")[0] for objective in self.objectives or ()]
        asked = self.max_latency is not None or self.latency != LatencySettings()
        return asked or "latency_ms" in names

    def limits(self) -> dict[str, float]:
        """The highest value allowed for each limited cost."""
        limits = {"flops": self.max_flops, "params": self.max_params}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def declared_genes(self) -> tuple[Gene, ...]:
        """The genes that are searched beside the space's."""
        return ()
