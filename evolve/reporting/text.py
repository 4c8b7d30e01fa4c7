"""Formats numbers, durations and users' text for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from evolve.files.printing import printable as printable

CUT = "..."
"""The mark for truncated text. It is ASCII, so that any encoding can print it."""


def one_line(text: object, width: int = 200) -> str:
    """Make the text printable, and fit it on one line of at most `width` characters."""
    line = " ".join(printable(text).split())
    return line if len(line) <= width else line[: width - len(CUT)] + CUT


def count(value: float) -> str:
    """Format a count with a suffix, such as `49.2M` for 49,228,288."""
    for scale, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 0.9995 * scale:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:g}"


def metric(name: str, value: Any) -> str:
    """Format a metric's value to about four digits, or FLOPs and parameters with a suffix."""
    if value is None:
        return ""
    if name in ("flops", "params"):
        return count(value)
    return f"{value:.2f}" if 10 <= abs(value) < 1e5 and isinstance(value, float) else f"{value:.4g}"


def sparkline(curve: Sequence[float | None], width: int = 20) -> str:
    """Draw a curve as one line of bar characters, or return "" if it has under two values."""
    encoding = (getattr(sys.stdout, "encoding", None) or "utf-8").lower()
    bars = "▁▂▃▄▅▆▇█" if encoding.startswith("utf") else "_.-^"
    values = [value for value in curve[:: -1 - len(curve) // width][::-1] if value is not None]
    if len(values) < 2:
        return ""
    low, span = min(values) / 2, max(values) / 2 - min(values) / 2  # halves cannot overflow
    return "".join(bars[round((v / 2 - low) / (span or 1) * (len(bars) - 1))] for v in values)


def duration(seconds: float) -> str:
    """Format seconds as a short duration, such as `4.2s`, `3m05s`, `8h00m` or `2d03h`."""
    if seconds < 59.95:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"
