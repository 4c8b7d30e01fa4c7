"""The settings for reading and splitting a data set."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evolve.core.section import Section
from evolve.files.text import GUESS

_ENOUGH_EXAMPLES = 5000
"""These measure an accuracy of 90% with a standard error of 0.4 points."""
_ENOUGH_OF_A_CLASS, _LARGEST_SHARE = 10, 0.2


def _text_encoding(name: str) -> str:
    try:
        "".encode("utf-8" if name == GUESS else name)
    except LookupError:
        raise ValueError("it is not the name of a text encoding, such as gbk or cp1251") from None
    return name


class DataSettings(Section):
    """The `data` section, which controls how a data set is read, resized and split."""

    valid_share: Annotated[float, Field(gt=0, lt=1)] | Literal["auto"] = 0.2
    """The share of each class that is used for validation, if the data has no validation split.
    `auto`, as in the `timed` presets, takes a fifth but at most 5,000 examples, or 10 a class if
    that is more."""
    folds: int = Field(1, ge=1, le=100)
    """The number of cross-validation folds over which each trial is scored."""
    min_valid: int = Field(0, ge=0)
    """If evolve's own validation split has fewer examples than this, each trial is repeated on
    other splits until it has been scored on this many. The screening presets set it to 300."""
    limit: int | None = Field(None, ge=4)
    """Use at most this many examples, with the classes in proportion. A validation split that comes
    with the data gets the same limit."""
    unlabeled_limit: int = Field(20_000, ge=1)
    """Of more `unlabeled` examples than this, only a random sample of this size is read."""
    duplicates: Literal["similar", "identical", "ignore"] = "similar"
    """Which duplicates are kept on the same side of a split. `similar` covers near copies,
    augmented copies and the frames of one clip, as well as `identical` examples. `ignore` looks for
    none, so scores may be too high."""
    drop_duplicates: bool = False
    """Use only one copy of each identical example: the test split's, or else validation's, or else
    the first. The test split is left whole."""
    image_size: int | None = Field(None, ge=1, le=4096)
    """The side, in pixels, of the square to which every image is resized."""
    max_size: int = Field(64, ge=1, le=4096)
    """Without `image_size`, larger images are shrunk to this side. The pretrained space sets it to
    224."""
    resize: Literal["stretch", "crop"] = "stretch"
    """How an image with another aspect ratio is resized: `stretch` keeps all of it, and `crop`
    keeps its centre."""
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None
    """The text encoding of tables and lists, such as `gbk` or `cp1251`. Unicode and Windows-1252
    are detected. `guess` reads any file as one of those, even if that garbles it."""
    image_column: str | None = None
    """The name of a table's image column, if evolve does not recognise it by its name."""
    text_column: str | None = None
    """The name of a table's text column. For pairs of texts, give two names with a comma."""
    label_column: str | None = None
    """The name of a table's label column, if evolve does not recognise it by its name."""
    combined_labels: bool = False
    """Treat a label such as `dent chip` as a class of its own, even if `dent` and `chip` are
    classes too."""
    class_level: int | None = Field(None, ge=1)
    """Which level of folders names the classes: 1 for the outermost, below any `train`. Tables and
    lists are then ignored."""
    unlisted: Literal["train", "valid", "test", "skip"] | None = None
    """The split for images in class folders that no split list names, or `skip` to drop them. If it
    is unset, a list that seems incomplete stops the run."""
    split_by_name: bool | None = None
    """Whether file names such as `test_1.png` decide each file's split. If it is unset, such names
    stop the run."""
    skip_unreadable: bool = False
    """Report and skip image files that cannot be read, instead of stopping the run."""
    cache_gb: float = Field(8.0, ge=0)
    """The most gigabytes of decoded images to cache. A larger set is decoded during training."""
    mirror: str | None = None
    """A URL from which to download a built-in data set's standard files, instead of the usual."""
    reader: Literal[1, 2] = 2
    """The version of the rules for reading files, so that a stored run keeps the same data. Version
    1 skips images without a suffix and lists that it cannot use, and decodes only with Pillow."""

    def share_of(self, examples: int, classes: int = 1) -> float:
        """Give the share of a data set that validates, with `auto` decided."""
        if self.valid_share != "auto":
            return self.valid_share
        return min(_LARGEST_SHARE, max(_ENOUGH_EXAMPLES, _ENOUGH_OF_A_CLASS * classes) / examples)
