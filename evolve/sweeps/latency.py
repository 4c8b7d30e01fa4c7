"""Gives a swept trial its model's latency, and spares it the training if that is over the limit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from evolve.core.job import Context, Job, Outcome
from evolve.errors import EvolveError
from evolve.plugins import BUILD_FOR_TIMING, load_reference
from evolve.sweeps.config import swept_run
from evolve.sweeps.parameters import config_of
from evolve.sweeps.replay import with_replay
from evolve.sweeps.space import SweepSpace
from evolve.sweeps.timing import LATENCY, OverLatencyLimit, Timing


def with_latency(train: Callable[[Job, Context], Outcome], job: Job, context: Context) -> Outcome:
    """Run a job through `with_replay`, unless the network that `build` gives is too slow.

    In a sweep without `build`, the job has no latency yet, and `inherit` measures it.
    """
    if (timing := Timing.of(context.workload.settings)) is None:
        return with_replay(train, job, context)
    warnings: list[str] = []
    latency_ms = job.latency_ms or _known_or_built(job, context, timing, warnings)
    try:
        timing.check(latency_ms)
        outcome = with_replay(train, replace(job, latency_ms=latency_ms), context)
    except OverLatencyLimit as over:
        return Outcome({LATENCY: over.latency_ms}, epochs=0, inherited=0)
    if timing.is_required and LATENCY not in outcome.metrics and not context.should_stop:
        raise EvolveError(
            "the sweep has a latency limit or setting, but no model to time. Give evolve.sweep "
            "build= and example=, call evolve.inherit(model, example), or report latency_ms."
        )
    warnings += outcome.details.get("warnings", ())
    return replace(
        outcome, details={**outcome.details, **({"warnings": warnings} if warnings else {})}
    )


def _known_or_built(
    job: Job, context: Context, timing: Timing, warnings: list[str]
) -> float | None:
    run, space = swept_run(context.workload.settings), context.workload.space
    if run.retrain.sources:  # a retraining may be unable to import `build`
        known = (source.metrics for source in run.retrain.sources if source.genome == job.genome)
        return next((metrics.get(LATENCY) for metrics in known), None)
    if run.build is None or not isinstance(space, SweepSpace):
        return None
    device = context.device if timing.options.runtime != "onnx" else "cpu"
    config = config_of(run.sweep.declared(), job.genome)
    model, example = load_reference(BUILD_FOR_TIMING)(
        space.builder(), config, run.sweep.example, device
    )
    return timing.measure(model, example, warnings)
