"""Reading a script's metrics from the channel and from what it prints."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from evolve.sweeps.metrics import Metrics

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ASSIGNMENT = re.compile(
    r"(?<![\w./@-])([A-Za-z_][\w./@-]{0,99}) ?= ?(?:tensor\()?"
    r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf))(?=$|[\s,;|)\]}%]|\.(?:\s|$))",
    re.IGNORECASE,
)
_MAX_LINE_BYTES = 1 << 16
_PRINTED = "printed"


def printed_values(line: str) -> dict[str, float]:
    """The `name=value` pairs that a terminal would be left showing. A progress bar counts once."""
    shown = _COLOUR.sub("", line.rstrip("\r").rpartition("\r")[2])
    return {
        name: int(number) if number.isdigit() and len(number) < 19 else float(number)
        for name, number in _ASSIGNMENT.findall(shown)
    }


class Capture:
    """Counts each value once, though a script may log it on every rank and print it as well.

    What rank 0 logs counts, or what is printed if nothing is logged. The rest is held back, and
    used at the end for an objective that has no value otherwise.
    """

    def __init__(self, metrics: Metrics, parameters: set[str]) -> None:
        self.metrics = metrics
        self.heard = False
        """Whether the script has been seen to use W&B or evolve.log."""
        self.unread: dict[str, Any] = {}
        self._parameters = parameters - set(metrics.objectives)
        self._held: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._partial = {"channel": b"", "output": b""}

    def channel(self, chunk: bytes) -> None:
        """Take the next bytes of the channel."""
        *lines, self._partial["channel"] = (self._partial["channel"] + chunk).split(b"\n")
        for line in lines:
            with suppress(ValueError):  # a network file system may interleave two ranks' appends
                self.message(**json.loads(line))

    def message(self, kind: str, rank: str, values: Any) -> None:
        self.heard = True
        if self.metrics.stopped:
            return
        if rank != "0":
            if kind in ("log", "summary"):
                self._hold(rank, values)
        elif kind == "log":
            self.metrics.log(values)
        elif kind == "summary":
            self.metrics.summarise(values)
        elif kind == "settings":
            self.unread |= values
        elif kind == "read":
            self.unread = {
                name: value
                for name, value in self.unread.items()
                if not any(f"{name}.".startswith(f"{key}.") for key in values)
            }

    def output(self, chunk: bytes) -> None:
        """Take the next bytes that the script printed. None at all mean that it has ended."""
        *lines, rest = (self._partial["output"] + (chunk or b"\n")).split(b"\n")
        self._partial["output"] = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            values = printed_values(line.decode(errors="replace")) if b"=" in line else {}
            if self.heard:
                self._hold(_PRINTED, values)
            elif values:
                self.metrics.note_logged_settings(values, printed=True)
                self.metrics.log({n: v for n, v in values.items() if n not in self._parameters})

    def release(self) -> None:
        """At the end, fill in missing objectives from what was held back."""
        for source in sorted(self._held):  # ranks first, since digits sort before letters
            missing = self.metrics.missing
            for values in self._held[source]:
                self.metrics.log({name: values[name] for name in missing if name in values})

    def _hold(self, source: str, values: dict[str, Any]) -> None:
        if wanted := {name: values[name] for name in self.metrics.missing if name in values}:
            self._held[source].append(wanted)
