"""Describes a data set, so that a space can build networks without loading it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Values = Literal["bytes", "fine", "raw"]
Resize = Literal["stretch", "crop"]


@dataclass(frozen=True)
class DataInfo:
    """A data set's shape and identity. The defaults are CIFAR-10's shape."""

    name: str = ""
    channels: int = 3
    height: int = 32
    width: int = 32
    classes: tuple[str, ...] = tuple("0123456789")
    train_size: int = 0
    valid_size: int = 0
    mean: tuple[float, ...] = ()
    """Each channel's mean over the training split's stored values, for standardising inputs."""
    std: tuple[float, ...] = ()
    fingerprint: str = ""
    """A hash of the training data. A run resumes only on data with the same one."""
    values: Values = "bytes"
    """How pixels are stored: `bytes` (0–255), `fine` (0–255 floats) or `raw` (unscaled floats)."""
    test_size: int = 0
    """The number of labelled test examples, or 0 if none could be read when the run was planned."""
    tensor_shape: tuple[int, ...] = ()
    tensor_dtype: str = ""
    """The dtype of an input in a user's own task. It is empty if the inputs are images."""
    folds: int = 1
    """The number of cross-validation folds. `train_size` and `valid_size` describe the first."""
    test_repeats_training: bool = False
    """Whether the test split is a copy of the training data, and so is never scored."""
    resize: Resize = "crop"
    """How an image with another aspect ratio is resized. Older runs and models all cropped."""
    reader: int = 1
    """The setting `data.reader` with which the images were decoded."""
    scale: int | None = None
    """The factor that scaled the training files' pixel values, if their type gave no range."""
    input_form: str = ""
    """Describes the parts of a tuple or mapping input, which are stored packed in one tensor."""
    target_form: str = ""
    """Describes the parts of a tuple or mapping target, which are stored packed in one tensor."""
    valid_counts: tuple[int, ...] = ()
    """The number of validation examples of each class, in the first fold."""
    pairs: bool | None = None
    """Whether each example is a pair of texts. It is None for other data, and in older runs."""
    unlabeled_size: int = 0
    """The number of unlabelled examples that a teacher may label, without the copies left out."""
    unlabeled_fingerprint: str = ""
    """A hash of those examples. A run resumes only with the same one."""

    @property
    def pseudo_labels_blob(self) -> str:
        """The name of the blob in which a teacher stores its logits for these unlabelled examples.

        A trial that was imported from a run with other unlabelled examples has none of this name.
        """
        return f"logits-unlabeled-{self.unlabeled_fingerprint[:12]}"

    @property
    def is_imbalanced(self) -> bool:
        """Whether one class has twice the validation examples of another, and at least 3 more."""
        counts = [count for count in self.valid_counts if count] or [1]
        return max(counts) >= max(2 * min(counts), min(counts) + 3)

    @property
    def full_scale(self) -> float:
        """The stored pixel value that corresponds to an input of 1.0 in an exported model."""
        return 1.0 if self.values == "raw" else 255.0

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one example, as a network takes it."""
        return self.tensor_shape if self.tensor_dtype else (self.channels, self.height, self.width)
