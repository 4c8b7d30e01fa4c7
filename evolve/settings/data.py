"""How a data set is read and split."""

from __future__ import annotations

from pydantic import Field

from evolve.core.section import Section


class DataSettings(Section):
    """The `data` section."""

    valid_share: float = Field(0.2, gt=0, lt=1)
    """The share of each class that validates, where the data sets none apart."""
    folds: int = Field(1, ge=1, le=100)
    """Above 1, each trial is scored over this many folds."""
    min_valid: int = Field(0, ge=0)
    """Where `valid_share` gives fewer examples, and the data sets none apart, a trial is repeated
    with other shares until this many have scored it. Under `screening`, 300."""
    limit: int | None = Field(None, ge=4)
    """Use at most this many examples, with the classes in proportion. A validation split that comes
    with the data gets the same limit."""
    image_size: int | None = Field(None, ge=1, le=4096)
    """The side of the square that every image is brought to."""
    max_size: int = Field(64, ge=1, le=4096)
    """Without `image_size`, the largest side that is kept. In the pretrained space, 224."""
    image_column: str | None = None
    """A table's column of images, where its name is not a usual one."""
    text_column: str | None = None
    """The same for texts. For pairs, two names with a comma."""
    label_column: str | None = None
    """The same for labels."""
    class_level: int | None = Field(None, ge=1)
    """Which level of folders names the classes: 1 for the outermost, below any `train`. Tables and
    lists are then ignored."""
    skip_unreadable: bool = False
    """Name unreadable image files and go on without them, in place of stopping."""
    drop_duplicates: bool = False
    """Keep one copy of each image or text: the test split's, or else validation's, or else the
    first. The test split is left whole."""
    cache_gb: float = Field(8.0, ge=0)
    """Images that would take more than this once decoded are streamed."""
    mirror: str | None = None
    """A URL that serves a named data set's standard files."""
