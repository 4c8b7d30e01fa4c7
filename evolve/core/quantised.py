"""What quantising a model changed."""

from __future__ import annotations

from dataclasses import dataclass

from rich.text import Text

from evolve.reporting.table import Column, render

_NOTICEABLE_POINTS, _NOTICEABLE_IMAGES = 1.0, 3
_NOTICEABLE_SPEEDUP = 1.1


@dataclass(frozen=True)
class Figures:
    valid_acc: float
    latency_ms: float
    bytes: int


@dataclass(frozen=True)
class Comparison:
    before: Figures
    after: Figures
    method: str
    images: int

    def table(self) -> Text:
        both = (self.before, self.after)
        return render(
            [
                Column("", ["fp32", "int8"], left=True),
                Column("valid_acc", [f"{figures.valid_acc:.2f}" for figures in both]),
                Column("latency_ms", [f"{figures.latency_ms:.3g}" for figures in both]),
                Column("size", [f"{figures.bytes / 1e6:.2f} MB" for figures in both]),
            ]
        )

    def warnings(self) -> list[str]:
        found = []
        lost = self.before.valid_acc - self.after.valid_acc
        if lost > _NOTICEABLE_POINTS and round(lost * self.images / 100) >= _NOTICEABLE_IMAGES:
            found.append(f"int8 lost {lost:.1f} points of accuracy. Consider exporting without it.")
        if self.after.latency_ms * _NOTICEABLE_SPEEDUP > self.before.latency_ms:
            found.append("int8 gained no speed on this machine.")
        return found
