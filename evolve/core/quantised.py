"""The result of an int8 export: the model's figures before and after it was quantised."""

from __future__ import annotations

from dataclasses import dataclass

_NOTICEABLE_POINTS, _NOTICEABLE_IMAGES = 1.0, 3
_NOTICEABLE_SPEEDUP = 1.1


@dataclass(frozen=True)
class Figures:
    """The accuracy, latency and file size of one ONNX model."""

    valid_acc: float
    latency_ms: float
    bytes: int


@dataclass(frozen=True)
class Comparison:
    """A model's figures before and after int8 quantisation, with the method and image count."""

    before: Figures
    after: Figures
    method: str
    images: int

    def warnings(self) -> list[str]:
        """Return warnings if int8 lost noticeable accuracy or gained no speed."""
        found = []
        lost = self.before.valid_acc - self.after.valid_acc
        if lost > _NOTICEABLE_POINTS and round(lost * self.images / 100) >= _NOTICEABLE_IMAGES:
            found.append(f"int8 lost {lost:.1f} points of accuracy. Consider exporting without it.")
        if self.after.latency_ms * _NOTICEABLE_SPEEDUP > self.before.latency_ms:
            found.append("int8 gained no speed on this machine.")
        return found
