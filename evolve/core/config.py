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
    """The settings for a run's trial and time limits, and its random seed."""

    trials: int | None = Field(None, ge=1)
    """The most trials to run, counting complete, pruned and failed ones, across resumes."""
    time: Duration | None = None
    """The limit on total running time, across resumes. It removes the preset's `trials` limit."""
    grace: Duration = 20.0
    """How long a trial has to save a checkpoint or return after it is told to stop."""
    seed: int = Field(0, ge=0)
    """The random seed for proposals and training. The validation split does not depend on it."""


class LatencySettings(Section):
    """The `latency` section. Changing any of its settings makes trials measure `latency_ms`."""

    runtime: Literal["torch", "onnx"] | None = None
    """Where latency is measured (`--latency-runtime`). The default, `torch`, uses the worker's
    device. `onnx` times the exported model in ONNX Runtime, on the worker's CPU, and `quantize`
    implies it."""
    threads: int | None = Field(None, ge=1, le=1024)
    """CPU threads for measuring latency. By default 1 for `onnx`, and the worker's for `torch`."""
    batch_size: int = Field(1, ge=1, le=4096)
    """The number of examples in the forward pass that is timed."""

    def described(self) -> str:
        onnx = self.runtime == "onnx"
        threads = f"{self.threads or 1} thread(s)" if onnx or self.threads else "a worker's threads"
        return f"{'ONNX Runtime' if onnx else 'PyTorch'}, {threads}, batches of {self.batch_size}"


class ProblemSettings(Section):
    """The settings that define the optimisation problem: its objectives and cost limits."""

    genome: Annotated[str, BeforeValidator(genome_text)] | None = None
    """A fixed architecture, so that only `genes` or a sweep's parameters are searched."""
    objectives: Names | None = Field(None, min_length=1, max_length=4)
    """One to four metrics to optimise: by default `valid_acc,flops`, or `balanced_acc,flops` on
    imbalanced classes. Add `:min` or `:max` if a name does not imply its direction."""
    max_flops: Count | None = None
    """A network with more FLOPs is trained only as a teacher. The space must count them."""
    max_params: Count | None = None
    """A network with more parameters than this is trained only as a teacher."""
    max_latency: Milliseconds | None = None
    """A latency limit, such as `5ms`. A slower network is trained only as a teacher, and does not
    count towards `trials`."""
    latency: LatencySettings = Field(default_factory=LatencySettings)
    quantize: Literal["int8"] | None = None
    """Score and time each trial as a quantised ONNX model, which `evolve export` then writes."""
    tie_margin: float = Field(0.0, ge=0, le=10)
    """The best trial is the cheapest whose accuracy is within this many standard errors of the
    highest. The `fine-tuning` and screening presets set it to 1."""

    @property
    def measures_latency(self) -> bool:
        names = [objective.partition(":")[0] for objective in self.objectives or ()]
        asked = self.max_latency is not None or self.timing != LatencySettings()
        return asked or "latency_ms" in names

    @property
    def timing(self) -> LatencySettings:
        """The `latency` settings as they apply: with `quantize`, the runtime is `onnx`."""
        return self.latency.model_copy(update={"runtime": "onnx"} if self.quantize else {})

    def limits(self) -> dict[str, float]:
        """Return the limits that are set on `flops` and `params`, by metric name."""
        limits = {"flops": self.max_flops, "params": self.max_params}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def declared_genes(self) -> tuple[Gene, ...]:
        """Return the genes that the settings add to those of the space."""
        return ()
