"""The result of an int8 export: the model's figures before and after it was quantised."""

from __future__ import annotations

from dataclasses import dataclass, replace

INT8 = "int8"
"""The name of a trial's quantised graph among its blobs, and of the facts on it in its details."""

_NOTICEABLE_POINTS, _NOTICEABLE_IMAGES = 1.0, 3
_NOTICEABLE_SPEEDUP = 1.1


@dataclass(frozen=True)
class Figures:
    """The accuracy, latency and file size of one ONNX model."""

    valid_acc: float | None
    """The accuracy in percent, or None for a model that is not one of evolve's classifiers."""
    latency_ms: float
    bytes: int


@dataclass(frozen=True)
class Comparison:
    """A model's figures before and after int8 quantisation, with the method and example count."""

    before: Figures
    after: Figures
    method: str
    images: int
    share: float = 1.0
    """The share of the layers' weights that are in int8."""
    output_error: float = 0.0
    """The mean squared change of the outputs, as a share of their variance."""
    folds: int = 1
    """The number of folds whose networks were scored."""

    def of_file(self, size: int) -> Comparison:
        """Add to both sizes the metadata that the int8 file of `size` bytes was written with."""
        before = replace(self.before, bytes=self.before.bytes + size - self.after.bytes)
        return replace(self, before=before, after=replace(self.after, bytes=size))

    def described(self) -> str:
        """Say how much of the model is in int8, and how far that moved its outputs."""
        if not self.share:
            return "All the layers are in float, since int8 would have changed the answers."
        return (
            f"{self.share:.0%} of the weights are in int8, which changes the outputs by "
            f"{self.output_error:.2%} of their variance."
        )

    def warnings(self) -> list[str]:
        """Return warnings if int8 lost noticeable accuracy or gained no speed."""
        found = []
        lost = (self.before.valid_acc or 0) - (self.after.valid_acc or 0)
        if lost > _NOTICEABLE_POINTS and round(lost * self.images / 100) >= _NOTICEABLE_IMAGES:
            found.append(
                f"int8 lost {lost:.1f} points of accuracy, which on so few examples may be chance."
            )
        if self.after.latency_ms * _NOTICEABLE_SPEEDUP > self.before.latency_ms:
            found.append("int8 gained no speed on this machine.")
        return found
