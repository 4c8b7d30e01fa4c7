"""Measure the latency of a forward pass, although other programs may disturb it."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable

import psutil
import torch
from torch import Tensor

from evolve.core.config import LatencySettings
from evolve_trainers.export import onnx
from evolve_trainers.export.deployed import Inputs
from evolve_trainers.weights.examples import tensors_in

Pass = Callable[[], object]

_WARM_UPS = 2
"""The untimed calls before a measurement, which may be slow because they compile."""
_ROUND = 5
_WINDOW_SECONDS, _QUIET_WINDOWS, _MOST_SECONDS = 0.1, 2, 0.8
_PAUSE_SECONDS = (0.2, 0.5, 1.0, 2.0)
_MOST_SLOWDOWN = 20
"""A latency this many times over the limit is not measured again just for a busy machine."""
_BUSY_SHARE = 0.3
"""The share of all cores that other programs must use to be likely to slow a measurement."""


def latency_ms(run: Pass, options: LatencySettings, limit_ms: float | None = None) -> float:
    """Measure the latency of `run` on the stated threads, and again if it is over the limit.

    It is repeated once, and then for as long as it improves or other programs are busy.
    """
    threads, limit_ms = torch.get_num_threads(), limit_ms or math.inf
    # A graph on one thread only computes, so its CPU time leaves out just the waits for a core.
    is_serial = options.runtime == "onnx" and options.threads in (None, 1)
    clock = time.thread_time if is_serial and _has_fine_cpu_clock() else time.perf_counter
    torch.set_num_threads(options.threads or threads)
    try:
        best = median_ms(run, clock)
        for pause in _PAUSE_SECONDS if best > limit_ms else ():
            others = _OtherPrograms()
            time.sleep(pause)
            before, best = best, min(best, median_ms(run, clock))
            near = best < _MOST_SLOWDOWN * limit_ms
            if best <= limit_ms or not (best < 0.9 * before or (near and others.were_busy())):
                break
    finally:
        torch.set_num_threads(threads)
    return best


def median_ms(run: Pass, clock: Callable[[], float] = time.perf_counter) -> float:
    """Time `run` in rounds of five calls, and return the lowest median in milliseconds.

    The lowest counts because other programs can only slow a call down. While they are busy, the
    rounds go on for longer, to catch a quiet moment.
    """

    def timed() -> float:
        began = clock()
        run()
        return clock() - began

    for _ in range(_WARM_UPS):
        run()
    best, quiet, last = math.inf, 0, time.perf_counter() + _MOST_SECONDS
    while best == math.inf or (quiet < _QUIET_WINDOWS and time.perf_counter() < last):
        others, end = _OtherPrograms(), time.perf_counter() + _WINDOW_SECONDS
        while time.perf_counter() < end:
            best = min(best, statistics.median(timed() for _ in range(_ROUND)))
        quiet += not others.were_busy()
    return round(1000 * best, 4)


def onnx_pass(graph: onnx.Graph, example: Tensor | Inputs, options: LatencySettings) -> Pass:
    """Load a graph or a file's content, and return a function that runs it on the example."""
    return onnx.Session(graph, options.threads or 1).bound(tensors_in(example))


def _has_fine_cpu_clock() -> bool:
    """Tell whether a thread's CPU time moves at every reading. Some sandboxes count it in ticks."""
    return len({time.thread_time_ns() for _ in range(20)}) > 10


class _OtherPrograms:
    """Tells whether other processes have kept this machine's cores busy since it was made."""

    def __init__(self) -> None:
        self._began, self._used = time.perf_counter(), self._cpu_seconds()

    def were_busy(self) -> bool:
        available = (time.perf_counter() - self._began) * (psutil.cpu_count() or 1)
        return self._cpu_seconds() - self._used > _BUSY_SHARE * available

    @staticmethod
    def _cpu_seconds() -> float:
        machine = psutil.cpu_times()
        return float(machine.user + machine.nice + machine.system - time.process_time())
