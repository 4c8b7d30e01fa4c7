"""Measure the latency of a forward pass."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from torch import Tensor

from evolve.core.config import LatencySettings
from evolve_trainers.export import onnx

_WARM_UPS = 2
"""The untimed calls before a measurement, which may be slow because they compile."""
_ROUND = 5
_SECONDS = 0.25


def median_ms(run: Callable[[], object]) -> float:
    """Time `run` in rounds of five calls, and return the lowest median in milliseconds.

    The lowest counts because other programs can only slow a call down.
    """

    def timed() -> float:
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    for _ in range(_WARM_UPS):
        run()
    rounds: list[float] = []
    end = time.perf_counter() + _SECONDS
    while not rounds or time.perf_counter() < end:
        rounds.append(statistics.median(timed() for _ in range(_ROUND)))
    return round(1000 * min(rounds), 4)


def onnx_pass(graph: bytes, example: Tensor, options: LatencySettings) -> Callable[[], object]:
    session, inputs = onnx.Session(graph, options.threads or 1), example.contiguous()
    return lambda: session(inputs)
