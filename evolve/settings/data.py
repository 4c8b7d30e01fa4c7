"""How a data set is read and split."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evolve.core.section import Section
from evolve.files.text import GUESS


def _text_encoding(name: str) -> str:
    try:
        "".encode("utf-8" if name == GUESS else name)
    except LookupError:
        raise ValueError("it is not the name of a text encoding, such as gbk or cp1251") from None
    return name


class DataSettings(Section):
    """The `data` section."""

    valid_share: float = Field(0.2, gt=0, lt=1)
    """The share of each class that is used for validation, if the data has no validation split."""
    folds: int = Field(1, ge=1, le=100)
    """The number of cross-validation folds over which each trial is scored."""
    min_valid: int = Field(0, ge=0)
    """If evolve's own validation split has fewer examples than this, each trial is repeated on
    other splits until this many have scored it. The `screening` strategy sets it to 300."""
    limit: int | None = Field(None, ge=4)
    """Use at most this many examples, with the classes in proportion. A validation split that comes
    with the data gets the same limit."""
    duplicates: Literal["similar", "identical", "ignore"] = "similar"
    """Which examples are kept from lying on both sides of a split. `similar` covers near copies,
    augmented copies and the frames of one clip, as well as `identical` examples. `ignore` looks for
    none, so scores may be too high."""
    drop_duplicates: bool = False
    """Use only one copy of each identical example: the test split's, or else validation's, or else
    the first. The test split is left whole."""
    image_size: int | None = Field(None, ge=1, le=4096)
    """The side of the square to which every image is resized."""
    max_size: int = Field(64, ge=1, le=4096)
    """Without `image_size`, larger images are shrunk to this side. The pretrained space sets it to
    224."""
    resize: Literal["stretch", "crop"] = "stretch"
    """How an image of other proportions gets the network's: `stretch` keeps all of it, and `crop`
    keeps its centre."""
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None
    """The encoding of tables and lists, such as `gbk` or `cp1251`. Unicode and Windows-1252 need
    none. `guess` reads any file as one of those, even if that garbles it."""
    image_column: str | None = None
    """The name of a table's column of images, if it is not a usual one."""
    text_column: str | None = None
    """The name of a table's column of texts. For pairs of texts, two names with a comma."""
    label_column: str | None = None
    """The name of a table's column of labels, if it is not a usual one."""
    combined_labels: bool = False
    """Take a label such as `dent chip` for a class of its own, although `dent` and `chip` are
    classes too."""
    class_level: int | None = Field(None, ge=1)
    """Which level of folders names the classes: 1 for the outermost, below any `train`. Tables and
    lists are then ignored."""
    unlisted: Literal["train", "valid", "test", "skip"] | None = None
    """The split of the images that the lists beside class folders leave out. Without it, a list
    that seems incomplete stops the run."""
    split_by_name: bool | None = None
    """Whether file names such as `test_1.png` give the splits. Without it, such names stop the
    run."""
    skip_unreadable: bool = False
    """Name the image files that cannot be read and go on without them, instead of stopping."""
    cache_gb: float = Field(8.0, ge=0)
    """Images that would take more gigabytes than this once decoded are decoded during training."""
    mirror: str | None = None
    """A URL that serves the standard files of a data set that is given by name."""
    reader: Literal[1, 2] = 2
    """The version of the rules for reading files, by which a stored run keeps its data. Version 1
    passes over images without a suffix and lists that it cannot use, and decodes with Pillow alone.
    """
